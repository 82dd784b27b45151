#include "target/compressed/config.h"

#include <fmt/ranges.h>

#include <regex>
#include <set>

#include "base/json.h"
#include "codec/compressed.h"
#include "codec/compressed_pack.h"
#include "target/formats.h"

namespace bitwright {
namespace {

constexpr std::string_view kExpertGroup = "experts_";

std::string escaped(std::string_view name) {
  std::string text;
  for (const char c : name) text += c == '.' ? "\\." : std::string(1, c);
  return text;
}

// A tower's layers can have the names of the decoder's.
std::string outside_tower(const Source& source) {
  if (source.tower().empty()) return "";
  std::vector modules(source.wrapper()->modules.begin(), source.wrapper()->modules.end());
  std::erase(modules, "");
  return fmt::format(R"((?!(.*\.)?({})\.))", fmt::join(modules, "|"));
}

// Modules, as patterns that are short for any number of layers. They fit any prefix, since that
// differs between a causal model, an encoder and vLLM's wrappers.
class ModulePatterns {
 public:
  void add(Role role, std::string_view name,
           std::pair<std::string_view, std::string_view> alias = {}) {
    name = base_name(name);
    if (role.layer >= 0) name.remove_prefix(name.find('.', name.find("layers.") + 7) + 1);
    std::string pattern = escaped(name);
    const std::string part = escaped(alias.first);
    if (const std::size_t at = pattern.find(part); at != std::string::npos)
      pattern.replace(at, part.size(), alias.second);
    layers_[pattern].insert(role.layer);
  }

  // Runtimes differ in the middle of a tower's names, up to a layer's number.
  void add_tower(const TowerTensor& tensor) {
    static const std::regex kMiddle(R"(\\\..*\\\.\d+\\\.|\\\.vision_model\\\.)");
    const std::string module = escaped(tensor.name.substr(0, tensor.name.rfind('.')));
    const bool numbered = std::regex_search(module, std::regex(R"(\.\d)"));
    whole_.insert(
        std::regex_replace(module, kMiddle, numbered ? R"(\..*\.\d+\.)" : R"(\.(.*\.)?)"));
  }

  void add_all_under(std::string_view prefix) { whole_.insert(escaped(prefix) + ".*"); }

  // All of a layer's routed experts, by whatever names a runtime asks for their projections.
  void add_experts(int layer, const ExpertLayout& layout) {
    // The module that holds them: what precedes "experts.", or else the name's first part.
    const std::size_t named = layout.down.find("experts.");
    const std::string_view block =
        layout.down.substr(0, named != std::string_view::npos ? named : layout.down.find('.') + 1);
    layers_[fmt::format(R"({}experts\.\d+\.\w+)", escaped(block))].insert(layer);
  }

  [[nodiscard]] Json to_json(const Source& source) const {
    const int all_layers = source.architecture().layers + source.architecture().mtp_layers;
    Json patterns = Json::array();
    for (const std::string& name : whole_)
      patterns.push_back(fmt::format(R"(re:(.*\.)?{}$)", name));
    for (const auto& [name, layers] : layers_) {
      std::string layer = fmt::format(R"(layers\.({})\.)", fmt::join(layers, "|"));
      if (std::ssize(layers) == all_layers) layer = R"(layers\.\d+\.)";
      if (layers.contains(-1)) layer.clear();
      patterns.push_back(fmt::format(R"(re:{}(.*\.)?{}{}$)", outside_tower(source), layer, name));
    }
    return patterns;
  }

 private:
  std::map<std::string, std::set<int>> layers_;  // by the name within a layer
  std::set<std::string> whole_;
};

Json arguments(int bits, const char* type, const char* strategy, int group, Json dynamic) {
  Json result{{"num_bits", bits},
              {"type", type},
              {"symmetric", true},
              {"strategy", strategy},
              {"dynamic", std::move(dynamic)}};
  if (group != 0) result["group_size"] = group;
  return result;
}

Json nvfp4_arguments(Json dynamic) {
  Json result = arguments(4, "float", "tensor_group", kNvfp4Group, std::move(dynamic));
  result["scale_dtype"] = "torch.float8_e4m3fn";
  return result;
}

Json weight_arguments(const Codec& codec) {
  if (codec.has_global_scale()) return nvfp4_arguments(false);
  const char* type = codec.levels.kind == Levels::Kind::Integer ? "int" : "float";
  if (codec.group_rows > 1) {
    Json result = arguments(codec.bits, type, "block", 0, false);
    result["block_structure"] = {codec.group_rows, codec.group};
    return result;
  }
  Json result =
      arguments(codec.bits, type, codec.group == 0 ? "channel" : "group", codec.group, false);
  result["symmetric"] = !codec.has_offsets();
  return result;
}

const char* format_name(const Codec& codec) {
  static const std::map<Packing, const char*> kFormats{{Packing::Words, "pack-quantized"},
                                                       {Packing::Int8, "int-quantized"},
                                                       {Packing::Fp8, "float-quantized"},
                                                       {Packing::Nibbles, "nvfp4-pack-quantized"}};
  return kFormats.at(usual_packing(codec));
}

// transformers decodes routed experts by the first group with "experts" in a pattern, which shared
// experts have too. Groups are written in alphabetical order, and this one precedes every codec.
std::string group_name(Role role, const Codec& codec) {
  return role.expert < 0 ? codec.name : std::string(kExpertGroup) + codec.name;
}

Json group_of(const Codec& codec, Json targets) {
  return {{"targets", std::move(targets)},
          {"weights", weight_arguments(codec)},
          {"input_activations", input_arguments(codec.inputs)},
          {"format", format_name(codec)}};
}

// transformers decodes float experts too, by whatever group it finds, and only its FP8 decoder lets
// them through. So a model whose experts all stay float gets an FP8 group that matches no module.
void let_float_experts_load(const Source& source, Json& groups) {
  if (source.architecture().experts.count == 0 || has_stacked_experts(source)) return;
  if (!groups.empty() && groups.begin().key().starts_with(kExpertGroup)) return;
  groups[fmt::format("{}none", kExpertGroup)] = group_of(
      fp8_codec(0, 1, FloatType::BF16, InputKind::Fp8PerToken), Json::array({"re:no_experts$"}));
}

// The modules of each group, and those that stay float.
struct Schemes {
  std::map<std::string, std::pair<Codec, ModulePatterns>> groups;
  ModulePatterns ignored;

  ModulePatterns& modules_of(Role role, const Codec* codec) {
    if (codec == nullptr || codec->plain) return ignored;
    auto& [own, modules] = groups[group_name(role, *codec)];
    own = *codec;
    return modules;
  }
};

// vLLM asks for all three parts of qkv_proj, also where a layer has no keys or values of its own.
void add_absent_parts(const Source& source, Role query, const std::string& module,
                      ModulePatterns& modules) {
  const std::string attention = module.substr(0, module.rfind('.'));
  if (!source.has({query.layer, Kind::Key})) modules.add(query, attention + ".k_proj");
  if (!source.has({query.layer, Kind::Value})) modules.add(query, attention + ".v_proj");
}

void add_decoder(const FolderTarget& target, const Assignment& assignment, Schemes& schemes) {
  const Architecture& model = target.source().architecture();
  if (model.has_head && model.tied) schemes.ignored.add(kHead, "lm_head");
  for (const auto& [role, place] : target.places()) {
    if (is_vector(role) || (is_table(role) && role.layer < 0) || place.unit_axis > 0 ||
        role.expert > 0 || role.part > 0)
      continue;
    ModulePatterns& modules =
        schemes.modules_of(role, is_matrix(role) ? &assignment.at(role) : nullptr);
    if (is_under_mtp_root(place.name, target.source())) {
      modules.add_all_under(target.source().blueprint().mtp->root);
    } else if (role.expert == 0) {
      modules.add_experts(role.layer, written_layout(target.source()));
    } else {
      modules.add(role, place.module(), formats_of(target.source()).module_alias);
    }
    if (role.kind == Kind::Query && model.find<Attention>(role.layer) != nullptr) {
      add_absent_parts(target.source(), role, place.module(), modules);
    }
  }
}

void add_tower(const FolderTarget& target, Schemes& schemes) {
  for (const TowerPlace& entry : target.tower_places()) {
    if (entry.axes().size() != 2 || !entry.place.name.ends_with(".weight")) continue;
    schemes.modules_of({}, entry.codec ? &*entry.codec : nullptr).add_tower(*entry.tensor);
  }
}

std::string overall_format(const Json& groups) {
  std::set<std::string> formats;
  for (const Json& group : groups) formats.insert(group["format"].get<std::string>());
  if (formats.empty()) return "dense";
  return formats.size() == 1 ? *formats.begin() : "mixed-precision";
}

}  // namespace

Json input_arguments(InputKind inputs) {
  switch (inputs) {
    case InputKind::Float:
    case InputKind::Int8In32:  // llama.cpp's, which no codec of this format has
    case InputKind::Int8In256: break;
    case InputKind::Int8PerToken: return arguments(8, "int", "token", 0, true);
    case InputKind::Fp8PerToken: return arguments(8, "float", "token", 0, true);
    case InputKind::Fp8PerGroup: return arguments(8, "float", "group", kFp8Block, true);
    case InputKind::Nvfp4: return nvfp4_arguments("local");
  }
  return nullptr;
}

Json quantization_config(const FolderTarget& target, const Assignment& assignment, bool fp8_cache) {
  Schemes schemes;
  add_decoder(target, assignment, schemes);
  add_tower(target, schemes);
  if (schemes.groups.empty() && !fp8_cache) return nullptr;

  Json groups = Json::object();
  for (const auto& [name, scheme] : schemes.groups) {
    const auto& [codec, modules] = scheme;
    groups[name] = group_of(codec, modules.to_json(target.source()));
  }
  let_float_experts_load(target.source(), groups);
  return {{"quant_method", "compressed-tensors"},
          {"quantization_status", "compressed"},
          {"format", overall_format(groups)},
          {"config_groups", groups},
          {"ignore", schemes.ignored.to_json(target.source())},
          {"kv_cache_scheme", fp8_cache ? arguments(8, "float", "tensor", 0, false) : Json()}};
}

}  // namespace bitwright
