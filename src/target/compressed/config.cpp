#include "target/compressed/config.h"

#include <fmt/ranges.h>

#include <set>

#include "base/json.h"
#include "codec/compressed.h"
#include "codec/compressed_pack.h"
#include "target/experts.h"

namespace bitwright {
namespace {

constexpr std::string_view kExpertGroup = "experts_";

// Modules, as patterns that are short for any number of layers. They fit any prefix, since that
// differs between a causal model, an encoder and vLLM's wrappers.
class ModulePatterns {
 public:
  void add(Role role, std::string name) {
    if (role.layer >= 0) name.erase(0, name.find('.', name.find("layers.") + 7) + 1);
    std::string escaped;
    for (const char c : name) escaped += c == '.' ? "\\." : std::string(1, c);
    layers_[escaped].insert(role.layer);
  }

  // All of a layer's routed experts, by whatever names a runtime asks for their projections.
  void add_experts(int layer, const Architecture& model) {
    layers_[fmt::format(R"({}\.experts\.\d+\.\w+)", expert_names(model).block)].insert(layer);
  }

  [[nodiscard]] Json to_json(int all_layers) const {
    Json patterns = Json::array();
    for (const auto& [name, layers] : layers_) {
      std::string layer = fmt::format(R"(layers\.({})\.)", fmt::join(layers, "|"));
      if (std::ssize(layers) == all_layers) layer = R"(layers\.\d+\.)";
      if (layers.contains(-1)) layer.clear();
      patterns.push_back(fmt::format(R"(re:(.*\.)?{}{}$)", layer, name));
    }
    return patterns;
  }

 private:
  std::map<std::string, std::set<int>> layers_;  // by the name within a layer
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
  if (codec.scale == ScaleKind::E4m3) return nvfp4_arguments(false);
  const char* type = codec.levels.kind == Levels::Kind::Integer ? "int" : "float";
  if (codec.group_rows > 1) {
    Json result = arguments(codec.bits, type, "block", 0, false);
    result["block_structure"] = {codec.group_rows, codec.group};
    return result;
  }
  Json result =
      arguments(codec.bits, type, codec.group == 0 ? "channel" : "group", codec.group, false);
  result["symmetric"] = codec.offset == OffsetKind::None;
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
void let_float_experts_load(const Architecture& model, Json& groups) {
  if (model.experts.count == 0 || expert_names(model).stacked) return;
  if (!groups.empty() && groups.begin().key().starts_with(kExpertGroup)) return;
  groups[fmt::format("{}none", kExpertGroup)] = group_of(
      fp8_codec(0, 1, FloatType::BF16, InputKind::Fp8PerToken), Json::array({"re:no_experts$"}));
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
    case InputKind::Float: break;
    case InputKind::Int8PerToken: return arguments(8, "int", "token", 0, true);
    case InputKind::Fp8PerToken: return arguments(8, "float", "token", 0, true);
    case InputKind::Fp8PerGroup: return arguments(8, "float", "group", kFp8Block, true);
    case InputKind::Nvfp4: return nvfp4_arguments("local");
  }
  return nullptr;
}

Json quantization_config(const Assignment& assignment, const Places& places,
                         const Architecture& architecture, bool fp8_cache) {
  std::map<std::string, std::pair<Codec, ModulePatterns>> schemes;
  ModulePatterns ignored;
  if (architecture.has_head && architecture.tied) ignored.add(kHead, "lm_head");
  for (const auto& [role, place] : places) {
    if (is_vector(role) || role.kind == Kind::Embedding || role.expert > 0) continue;
    ModulePatterns* modules = &ignored;
    if (is_matrix(role) && !assignment.at(role).plain) {
      auto& scheme = schemes[group_name(role, assignment.at(role))];
      scheme.first = assignment.at(role);
      modules = &scheme.second;
    }
    if (role.expert == 0) {
      modules->add_experts(role.layer, architecture);
    } else {
      modules->add(role, place.module());
    }
  }
  if (schemes.empty() && !fp8_cache) return nullptr;

  const int layers = architecture.layers + architecture.mtp_layers;
  Json groups = Json::object();
  for (const auto& [name, scheme] : schemes) {
    const auto& [codec, modules] = scheme;
    groups[name] = group_of(codec, modules.to_json(layers));
  }
  let_float_experts_load(architecture, groups);
  return {{"quant_method", "compressed-tensors"},
          {"quantization_status", "compressed"},
          {"format", overall_format(groups)},
          {"config_groups", groups},
          {"ignore", ignored.to_json(layers)},
          {"kv_cache_scheme", fp8_cache ? arguments(8, "float", "tensor", 0, false) : Json()}};
}

}  // namespace bitwright
