#include "target/mlx/config.h"

#include "target/folder_config.h"
#include "target/formats.h"
#include "target/mlx/rope.h"

namespace bitwright::mlx {
namespace {

void set_sizes(Draft& draft, const Abilities& abilities) {
  const Architecture& model = draft.model;
  const Attention& attention = model.attention;
  require(abilities.head_dim || model.find<Attention>() == nullptr ||
              attention.width == model.hidden / attention.heads,
          fmt::format("its {} class ignores head_dim = {}", draft.source.family().name,
                      attention.width));
  draft.config.update({{"vocab_size", model.vocabulary},
                       {"hidden_size", model.hidden},
                       {"intermediate_size", model.mlp.width},
                       {"num_hidden_layers", model.layers},
                       {"num_attention_heads", attention.heads},
                       {"num_key_value_heads", attention.kv_heads},
                       {"max_position_embeddings", model.context},
                       {"rms_norm_eps", model.norm_epsilon}});
  if (abilities.head_dim) draft.config["head_dim"] = attention.width;
}

void set_biases(Draft& draft, const Abilities& abilities) {
  const Source& source = draft.source;
  std::set<Kind> biased = abilities.biases;
  if (!source.blueprint().router_biases.empty()) biased.insert(Kind::Router);
  if (const std::set<Kind>& flagged = abilities.attention_biases; !flagged.empty()) {
    const bool attention = source.has_any(*flagged.rbegin(), /*bias=*/true);
    const bool mlp = source.has_any(Kind::Gate, /*bias=*/true);
    if (attention) biased.insert(flagged.begin(), flagged.end());
    if (mlp) biased.insert({Kind::Gate, Kind::Up, Kind::Down});
    draft.config.update({{"attention_bias", attention}, {"mlp_bias", mlp}});
  }
  for (const auto& [role, tensor] : source.tensors()) {
    const bool expected = biased.contains(role.kind);
    if (role.bias || is_convolution(role) || source.has(bias_of(role)) == expected) continue;
    require(false, fmt::format("its {} class has {} bias beside {}", source.family().name,
                               expected ? "a" : "no", tensor.name));
  }
}

// Within the context, a dynamic rope is the plain one.
void set_rope(Draft& draft, const Abilities& abilities) {
  Rope rope = draft.model.attention.rope;
  if (!rope.truncate && abilities.rounds_ramp) {
    rope.truncate = true;
    draft.progress.warn(
        "mlx-lm rounds the ends of this model's YaRN ramp, as with any copy of it, so a few of its "
        "slow pairs turn faster than the source's");
  }
  require(abilities.scaled_rope || rope.scaling == Rope::Scaling::None,
          fmt::format("its {} class ignores rope scaling", draft.source.family().name));
  draft.config.erase("rope_parameters");
  draft.config.erase("rope_traditional");
  draft.config["rope_theta"] = rope.theta;
  draft.config["rope_scaling"] = rope_scaling(rope);
  if (rope.dynamic_factor == 0) return;
  if (abilities.dynamic_rope && draft.source.tower().empty()) {
    draft.config["rope_scaling"] = {{"rope_type", "dynamic"}, {"factor", rope.dynamic_factor}};
    return;
  }
  draft.progress.warn(
      fmt::format("this model's dynamic rope is not written for MLX, so it follows the source only "
                  "for the first {} tokens",
                  draft.model.context));
}

// Within the shortest window, full attention is the same thing.
void set_windows(Draft& draft, const Abilities& abilities) {
  draft.config.erase("layer_types");
  const std::vector<std::int64_t> windows = draft.model.windows();
  std::set<std::int64_t> sizes(windows.begin(), windows.end());
  const bool some_full = sizes.erase(0) > 0;
  if (sizes.empty() || *sizes.begin() >= draft.model.context) return;
  if (abilities.windows == Abilities::Windows::AmongFull && some_full && sizes.size() == 1)
    return set_layer_windows(draft);
  std::string warning = fmt::format(
      "mlx-lm cannot apply this model's sliding window, so it follows the source only for the "
      "first {} tokens",
      *sizes.begin());
  if (draft.model.attention.rope.scaling != Rope::Scaling::Long) {  // whose magnitude it sets
    draft.config["max_position_embeddings"] = *sizes.begin();
    warning +=
        fmt::format("; max_position_embeddings now says so, instead of {}", draft.model.context);
  }
  draft.progress.warn(warning);
}

}  // namespace

void require(bool holds, const std::string& reason) {
  if (!holds) refuse("mlx-lm cannot run this model: {}. Try --format compressed-tensors", reason);
}

void set_decoder(Draft& draft, const Abilities& abilities) {
  set_sizes(draft, abilities);
  set_biases(draft, abilities);
  set_rope(draft, abilities);
  if (abilities.windows != Abilities::Windows::Own) set_windows(draft, abilities);
}

void set_layer_windows(Draft& draft) {
  Json& types = draft.config["layer_types"] = Json::array();
  for (const std::int64_t window : draft.model.windows()) {
    types.push_back(window == 0 ? "full_attention" : "sliding_attention");
    if (window > 0) draft.config["sliding_window"] = window;
  }
}

Json decoder_config(const Source& source, FloatType type, Runtime runtime, Progress& progress) {
  const Architecture& model = source.architecture();
  if (model.mtp_layers > 0) {
    refuse("MLX models have no place for multi-token-prediction layers; use --mtp strip");
  }
  require(!source.has(kScore), "it has no class for a classifier or a reward model");
  Draft draft{source, model, runtime, progress, portable_config(source, type)};
  // Every class needs a head. A tied one adds no tensor, and an embedder's caller never runs it.
  if (!model.has_head) draft.config["tie_word_embeddings"] = true;
  formats_of(source).mlx.configure(draft);
  if (runtime == Runtime::Vlm && !draft.vlm_runs_alone && !formats_of(source).mlx.needs_vlm &&
      source.tower().empty()) {
    refuse(
        "--runtime mlx-vlm is for models with a vision tower or a sparse-attention indexer; use "
        "mlx-lm for {}",
        source.family().name);
  }
  return std::move(draft.config);
}

}  // namespace bitwright::mlx
