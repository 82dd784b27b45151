#include "target/gguf/presets.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <ranges>

#include "base/error.h"
#include "base/letters.h"
#include "target/gguf/header.h"

namespace bitwright::gguf {
namespace {

constexpr auto kPresets = std::to_array<Preset>({
    {"IQ1_S", 24, "IQ1_S"},
    {"IQ1_M", 31, "IQ1_M"},
    {"IQ2_XXS", 19, "IQ2_XXS"},
    {"IQ2_XS", 20, "IQ2_XS"},
    {"IQ2_S", 28, "IQ2_XS"},
    {"IQ2_M", 29, "IQ2_S"},
    {"Q2_K_S", 21, "Q2_K"},
    {"Q2_K", 10, "Q2_K"},
    {"IQ3_XXS", 23, "IQ3_XXS"},
    {"IQ3_XS", 22, "IQ3_S"},
    {"IQ3_S", 26, "IQ3_S"},
    {"IQ3_M", 27, "IQ3_S"},
    {"Q3_K_S", 11, "Q3_K"},
    {"Q3_K_M", 12, "Q3_K"},
    {"Q3_K_L", 13, "Q3_K"},
    {"IQ4_XS", 30, "IQ4_XS"},
    {"Q4_K_S", 14, "Q4_K"},
    {"Q4_K_M", 15, "Q4_K"},
    {"Q5_K_S", 16, "Q5_K"},
    {"Q5_K_M", 17, "Q5_K"},
    {"Q6_K", 18, "Q6_K"},
    {"Q8_0", 7, "Q8_0", false},
    {"IQ4_NL", 25, "IQ4_NL", false},
    {"Q4_0", 2, "Q4_0", false},
    {"Q4_1", 3, "Q4_1", false},
    {"Q5_0", 8, "Q5_0", false},
    {"Q5_1", 9, "Q5_1", false},
    {"F16", 1, "f16", false},
    {"BF16", 32, "bf16", false},
    {"F32", 0, "f32", false},
    {"MXFP4_MOE", 38, "MXFP4", false},
    {"NVFP4", 39, "NVFP4", false},
    {"Q2_0", 41, "Q2_0", false},
});

/// The matrices that presets tell apart.
enum class Part : std::uint8_t { Head, Embedding, Query, Key, Value, Output, GateUp, Down, Other };

/// One stored tensor.
struct Spot {
  Role role;
  Part part = Part::Other;
  Shape shape;
  int index = 0;  ///< of its layer or, for values, among the layers that have them
  int count = 0;
  int nth = 0;  ///< among the tensors of its part
  int experts = 0;
  bool routed = false;
  bool grouped = false;  ///< four or more heads share their keys and values
};

bool always(const Spot& /*at*/) { return true; }
bool grouped(const Spot& at) { return at.grouped; }
bool grouped_or_routed(const Spot& at) { return at.grouped || at.experts >= 4; }
bool eight_experts(const Spot& at) { return at.experts == 8; }
bool first_two(const Spot& at) { return at.index < 2; }
bool first_four(const Spot& at) { return at.index < 4; }
bool first_sixteenth(const Spot& at) { return at.index < at.count / 16; }
bool first_eighth(const Spot& at) { return at.index < at.count / 8; }
bool first_tensors(const Spot& at) { return at.nth < at.count / 8; }
bool inner(const Spot& at) { return !first_eighth(at) && at.index < 7 * at.count / 8; }
bool favoured(const Spot& at) { return !inner(at) || (at.index - at.count / 8) % 3 == 2; }
bool favoured_of_eight(const Spot& at) { return eight_experts(at) && favoured(at); }

struct Rule {
  Part part;
  std::string_view presets;  ///< starts of names, with a space after each; empty for all
  bool (*applies)(const Spot&);
  std::string_view type;
};

// The first that matches holds.
constexpr auto kRules = std::to_array<Rule>({
    {Part::Head, "IQ1_ IQ2_ IQ3_XXS ", always, "Q5_K"},
    {Part::Head, "", always, "Q6_K"},
    {Part::Embedding, "IQ1_ IQ2_X ", always, "Q2_K"},
    {Part::Embedding, "IQ2_ IQ3_XXS ", always, "IQ3_S"},
    {Part::Query, "IQ3_XXS ", always, "IQ2_S"},
    {Part::Query, "IQ3_XS ", always, "IQ3_XXS"},
    {Part::Key, "IQ1_ IQ2_ ", eight_experts, "Q4_K"},
    {Part::Key, "", eight_experts, "Q8_0"},
    {Part::Key, "IQ3_XXS ", always, "IQ2_S"},
    {Part::Key, "IQ3_XS ", always, "IQ3_XXS"},
    {Part::Value, "IQ1_ IQ2_ ", grouped_or_routed, "Q4_K"},
    {Part::Value, "IQ1_ IQ2_X ", always, "Q2_K"},
    {Part::Value, "IQ2_ ", always, "IQ3_S"},
    {Part::Value, "", eight_experts, "Q8_0"},
    {Part::Value, "Q2_K IQ3_ ", grouped, "Q4_K"},
    {Part::Value, "Q2_K_S ", always, "Q2_K"},
    {Part::Value, "Q2_K ", always, "Q3_K"},
    {Part::Value, "Q3_K_M ", first_two, "Q5_K"},
    {Part::Value, "IQ3_M Q3_K_M ", always, "Q4_K"},
    {Part::Value, "Q3_K_L ", always, "Q5_K"},
    {Part::Value, "IQ4_ ", grouped, "Q5_K"},
    {Part::Value, "Q4_K_S ", first_four, "Q5_K"},
    {Part::Value, "Q4_K_M Q5_K_M ", favoured, "Q6_K"},
    {Part::Output, "Q2_K_S ", always, "Q2_K"},
    {Part::Output, "IQ Q2_K Q3_K_S Q3_K_M Q4_K ", eight_experts, "Q5_K"},
    {Part::Output, "IQ1_ ", always, "IQ2_XXS"},
    {Part::Output, "Q3_K_L ", eight_experts, "Q3_K"},
    {Part::Output, "IQ2_S IQ2_M IQ3_XXS ", always, "IQ3_S"},
    {Part::Output, "Q2_K ", always, "Q3_K"},
    {Part::Output, "IQ3_M Q3_K_M ", always, "Q4_K"},
    {Part::Output, "Q3_K_L ", always, "Q5_K"},
    {Part::GateUp, "IQ3_XS ", inner, "IQ3_XXS"},
    {Part::Down, "IQ1_ IQ2_X ", first_tensors, "Q2_K"},
    {Part::Down, "IQ2_ ", first_tensors, "IQ3_S"},
    {Part::Down, "Q2_K_S IQ3_M ", first_eighth, "Q4_K"},
    {Part::Down, "Q2_K_S ", always, "Q2_K"},
    {Part::Down, "Q2_K ", always, "Q3_K"},
    {Part::Down, "IQ3_M ", favoured_of_eight, "Q4_K"},
    {Part::Down, "Q3_K_M ", first_sixteenth, "Q5_K"},
    {Part::Down, "Q3_K_M ", always, "Q4_K"},
    {Part::Down, "Q3_K_L ", always, "Q5_K"},
    {Part::Down, "Q4_K_S ", first_eighth, "Q5_K"},
    {Part::Down, "Q4_K_M Q5_K_M ", favoured, "Q6_K"},
});

// For rows that 256 does not divide, by the start of a type's name.
constexpr auto kFallbacks =
    std::to_array<std::pair<std::string_view, std::string_view>>({{"IQ", "IQ4_NL"},
                                                                  {"Q2", "Q4_0"},
                                                                  {"Q3", "Q4_0"},
                                                                  {"Q4", "Q5_0"},
                                                                  {"Q5", "Q5_1"},
                                                                  {"", "Q8_0"}});

bool covers(const Rule& rule, const Preset& preset) {
  for (std::string_view rest = rule.presets; !rest.empty();
       rest.remove_prefix(rest.find(' ') + 1)) {
    if (preset.name.starts_with(rest.substr(0, rest.find(' ')))) return true;
  }
  return rule.presets.empty();
}

Part part_of(Role role, const Source& source) {
  switch (role.kind) {
    case Kind::Embedding:
    case Kind::LayerEmbedding: return source.architecture().tied ? Part::Head : Part::Embedding;
    case Kind::Head: return Part::Head;
    case Kind::Query: return source.has({role.layer, Kind::QueryDown}) ? Part::Other : Part::Query;
    case Kind::Key: return Part::Key;
    case Kind::Value:
    case Kind::DeltaInput: return Part::Value;
    case Kind::Output: return Part::Output;
    case Kind::Gate:
    case Kind::Up: return Part::GateUp;
    case Kind::Down: return Part::Down;
    default: return Part::Other;
  }
}

std::vector<Spot> places_of(const Source& source) {
  const Architecture& model = source.architecture();
  std::vector<Spot> places;
  std::map<Part, int> seen;
  for (const auto& [role, tensor] : source.tensors()) {
    if (!is_matrix(role) || role.expert > 0) continue;
    const Part part = part_of(role, source);
    places.push_back(
        {.role = role,
         .part = part,
         .shape = {tensor.shape.rows * (role.expert == 0 ? model.experts.count : 1),
                   tensor.shape.cols},
         .index = role.layer,
         .count = model.layers + model.mtp_layers,
         .nth = seen[part]++,
         .experts = model.experts.count,
         .routed = role.expert == 0,
         .grouped = model.attention_in(0).heads >= 4 * model.attention_in(0).kv_heads});
  }
  for (Spot& place : places) {
    if (place.part != Part::Value) continue;
    place.index = place.nth;
    place.count = seen[Part::Value];
  }
  return places;
}

const Codec& codec_at(const Spot& place, const Preset& preset) {
  const auto fits = [&](const Codec* codec) { return place.shape.cols % codec->block == 0; };
  const Codec* codec = find_ggml_codec(preset.type);
  if (codec->is_mxfp4() && !place.routed) codec = find_ggml_codec("Q8_0");
  if (!preset.mixed) return *(fits(codec) ? codec : find_ggml_codec("f16"));
  const auto* rule = std::ranges::find_if(kRules, [&](const Rule& each) {
    return each.part == place.part && covers(each, preset) && each.applies(place);
  });
  if (place.part == Part::Head && !fits(codec)) {
    codec = find_ggml_codec("Q8_0");
  } else if (rule != kRules.end()) {
    codec = find_ggml_codec(rule->type);
  }
  return fitting_codec(*codec, place.shape.cols);
}

/// The share of the weights that each type has.
std::map<std::string_view, double> shares_of(const Weights& source, const Assignment& assignment) {
  double all = 0;
  for (const auto& [role, codec] : assignment)
    all += static_cast<double>(source.shape(role).size());
  std::map<std::string_view, double> shares;
  for (const auto& [role, codec] : assignment)
    shares[codec.name] += static_cast<double>(source.shape(role).size()) / all;
  return shares;
}

/// Whether most weights lie in rows that could have codes so narrow. Below 4 bits, blocks are of
/// 256.
bool has_rows_for(const Weights& source, const Assignment& assignment, int bits) {
  std::int64_t balance = 0;
  for (const auto& [role, codec] : assignment) {
    const Shape shape = source.shape(role);
    balance += shape.cols % (bits < 4 ? 256 : 32) == 0 ? shape.size() : -shape.size();
  }
  return balance > 0;
}

/// Wherever the length of a row allows it.
bool has_throughout(const Weights& source, const Assignment& assignment, const Preset& preset) {
  const Codec& type = *find_ggml_codec(preset.type);
  return std::ranges::all_of(assignment, [&](const auto& matrix) {
    return matrix.second.name == type.name || source.shape(matrix.first).cols % type.block != 0;
  });
}

}  // namespace

const Preset& find_preset(std::string_view name) {
  const std::string wanted = lowercase(name);
  for (const std::string& spelling : {wanted, wanted + "_m"}) {  // Q4_K stands for Q4_K_M
    for (const Preset& preset : kPresets) {
      if (lowercase(preset.name) == spelling) return preset;
    }
  }
  refuse("--like takes one of llama.cpp's presets, not {:?}: {}", name,
         fmt::join(kPresets | std::views::transform(&Preset::name), ", "));
}

std::int64_t preset_bytes(const Source& source, const Preset& preset) {
  std::int64_t bytes = 0;
  for (const Spot& place : places_of(source))
    bytes += padded(ggml_type(codec_at(place, preset)).bytes(place.shape.size()));
  return bytes;
}

PresetTypes preset_types(const Source& source, const Preset& preset) {
  PresetTypes types;
  for (const Spot& place : places_of(source)) types[place.role] = codec_at(place, preset).name;
  return types;
}

const Preset& nearest_preset(std::int64_t bytes, const PresetBytes& bytes_of) {
  return *std::ranges::min_element(kPresets, {}, [&](const Preset& preset) {
    const bool is_usual = preset.mixed || preset.type == "Q8_0" || preset.type == "bf16";
    return is_usual ? std::abs(bytes_of(preset) - bytes) : INT64_MAX;
  });
}

const Codec& fitting_codec(const Codec& codec, std::int64_t cols) {
  if (cols % codec.block == 0) return *find_ggml_codec(codec.name);
  const Codec* wider = find_ggml_codec(std::ranges::find_if(kFallbacks, [&](const auto& fallback) {
                                         return codec.name.starts_with(fallback.first);
                                       })->second);
  return *(cols % wider->block == 0 ? wider : find_ggml_codec("f16"));
}

const Preset* tag_of(const Weights& source, const Assignment& assignment,
                     const PresetBytes& bytes_of, const Preset* asked) {
  constexpr double kNearlyAll = 0.9;
  auto shares = shares_of(source, assignment);
  if (shares["MXFP4"] > 0.5) return &find_preset("MXFP4_MOE");
  double bits = 0;
  for (const auto& [type, share] : shares) bits += share * find_ggml_codec(type)->bits;
  const auto excess = [&](const Preset& preset) {
    return bits - find_ggml_codec(preset.type)->bits;
  };
  // The presets' own files lie well above their names, but they do hold codes of that width.
  if (asked != nullptr && asked->mixed) {
    const double slack =
        has_rows_for(source, assignment, find_ggml_codec(asked->type)->bits) ? 2 : 1;
    if (std::abs(excess(*asked)) < slack) return asked;
  }

  std::int64_t bytes = 0;
  for (const auto& [role, codec] : assignment)
    bytes += ggml_type(codec).bytes(source.shape(role).size());
  std::vector<const Preset*> near;
  for (const Preset& preset : kPresets) {
    if (excess(preset) < -0.5 || excess(preset) > 0.99) continue;
    if (preset.mixed) {
      near.push_back(&preset);
    } else if (shares[preset.type] > 0 && has_throughout(source, assignment, preset)) {
      return &preset;
    }
  }
  if (near.empty()) return nullptr;
  return std::ranges::min(near, {}, [&](const Preset* preset) {
    return std::pair(shares[preset->type] < kNearlyAll, std::abs(bytes_of(*preset) - bytes));
  });
}

const Preset& commonest_preset(const Weights& source, const Assignment& assignment) {
  auto shares = shares_of(source, assignment);
  return *std::ranges::max_element(kPresets, {},
                                   [&](const Preset& preset) { return shares[preset.type]; });
}

}  // namespace bitwright::gguf
