// Mistral, with fused projections and LongRoPE.

#include <cmath>

#include "family/parts/llama.h"
#include "family/parts/rope.h"

namespace bitwright {
namespace {

// transformers takes "su" and "yarn" for LongRoPE here, and the original context from the top
// level.
Architecture read_with_long_rope(const Config& config) {
  const std::optional<Config> scaling = rope_settings(config);
  const std::string type =
      scaling ? scaling->text("rope_type").value_or(scaling->text("type").value_or("default"))
              : "default";
  Json plain = config.json();
  for (const char* key : {"rope_scaling", "rope_parameters"}) {
    if (config.object(key)) plain[key]["rope_type"] = "default";
  }
  Architecture model = read_decoder(config.view(plain), {.vocabulary = 32064,
                                                         .intermediate = 8192,
                                                         .context = 4096,
                                                         .hidden = 3072,
                                                         .norm_epsilon = 1e-5,
                                                         .rope_share = 1});
  if (type == "default") return model;
  if (type != "longrope" && type != "su" && type != "yarn")
    scaling->reject(fmt::format("rope of type {:?} is not supported; longrope is", type));
  expect_absent(*scaling, {"short_mscale", "long_mscale"});
  read_long_rope(*scaling, model.context,
                 config.count("original_max_position_embeddings", 2).value_or(4096),
                 model.attention.width, model.attention.rope);
  return model;
}

Blueprint read(const Config& config) {
  Architecture model = read_with_long_rope(config);
  model.attention.window = config.count("sliding_window").value_or(0);
  Sublayers layer{attention_sublayer(model.attention)
                      .fuse({Kind::Query, Kind::Key, Kind::Value}, "self_attn.qkv_proj"),
                  mlp_sublayer(model.mlp).fuse({Kind::Gate, Kind::Up}, "mlp.gate_up_proj")};
  return build_decoder(model, [&](int /*layer*/) { return layer; });
}

void place_fused_mlp(const Source& /*source*/, Role role, Place& place) {
  if (role.kind == Kind::Gate) place.name = "ffn_up.weight";
}

// llama.cpp's converter fuses attention too, which would tie the three to one type.
void place_all_fused(const Source& source, Role role, Place& place) {
  place_fused_mlp(source, role, place);
  if (role.kind == Kind::Query || role.kind == Kind::Key || role.kind == Kind::Value)
    place.name = "attn_qkv.weight";
}

std::vector<gguf::Graph> graphs(const Source& source) {
  const Rope& rope = source.architecture().attention.rope;
  gguf::Graph own{.name = "phi3", .describe = describe_plain, .place = place_fused_mlp};
  require_usual_heads(own, source.architecture());
  if (rope.scaling == Rope::Scaling::Long) {
    own.constants = {{"rope_factors_long.weight", rope.long_factors},
                     {"rope_factors_short.weight", rope.short_factors}};
  }
  gguf::Graph converted = own;
  converted.place = place_all_fused;
  return {own, converted};
}

void configure(mlx::Draft& draft) {
  const Rope& rope = draft.model.attention.rope;
  set_decoder(draft, {.head_dim = false});
  draft.config["partial_rotary_factor"] = rope.share;
  if (rope.scaling != Rope::Scaling::Long) return;
  // The class finds the magnitude from these two lengths alone.
  const double stretch =
      static_cast<double>(draft.model.context) / static_cast<double>(rope.original_context);
  mlx::require(
      std::abs(rope.attention_factor - long_rope_gain(stretch, rope.original_context)) < 1e-6,
      "its LongRoPE ignores factor and attention_factor");
  draft.config["max_position_embeddings"] = draft.model.context;
  draft.config["original_max_position_embeddings"] = rope.original_context;
  draft.progress.warn(fmt::format(
      "mlx-lm cannot switch between LongRoPE's two sets of factors, so it has the short ones, and "
      "follows the source only for the first {} tokens",
      rope.original_context));
}

constexpr Formats kFormats{.gguf = graphs, .mlx = {configure}};

}  // namespace

extern constexpr Family kPhi3{"Phi-3, Phi-3.5, Phi-4", "phi3", read, nullptr, &kFormats};

}  // namespace bitwright
