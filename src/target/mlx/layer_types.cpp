#include "target/mlx/layer_types.h"

#include <algorithm>
#include <cmath>

#include "base/json.h"
#include "target/layer_pattern.h"
#include "target/mlx/config.h"
#include "target/mlx/rope.h"

namespace bitwright {
namespace {

// These classes find the first full layer from the period, so there must be one.
int required_period(const Architecture& model) {
  const std::optional<int> period = full_attention_period(model);
  if (!period || *period > model.layers)
    refuse_source("it needs full attention in every n-th layer");
  return *period;
}

void set_gemma3(const Architecture& model, const Rope& window_rope, Json& config) {
  if (model.logits_cap > 0) refuse_source("its gemma3 class ignores final_logit_softcapping");
  if (window_rope.scaling != Rope::Scaling::None) refuse_source("it scales no window's rope");
  if (Json& scalar = config["query_pre_attn_scalar"]; scalar.is_null()) {
    scalar = std::llround(1 / std::pow(model.attention_scale, 2));
  }
  config.update({{"rope_global_base_freq", model.rope.theta},
                 {"rope_local_base_freq", window_rope.theta},
                 {"sliding_window_pattern", required_period(model)}});
}

void set_gemma4(const Source& source, const Rope& window_rope, Json& config) {
  const Architecture& model = source.architecture();
  const Heads full = model.heads_in(model.layers - 1);
  const bool keys_as_values = !source.has({model.cache_owner(model.layers - 1), Kind::Value});
  if (full.count != model.kv_heads && !keys_as_values) {
    refuse_source("its full attention has key heads of its own only with attention_k_eq_v");
  }
  for (const char* key : {"per_layer_config", "rope_scaling", "rope_theta"}) config.erase(key);
  config.update(
      {{"global_head_dim", full.width},
       {"num_global_key_value_heads", full.count},
       {"attention_k_eq_v", keys_as_values},
       {"num_kv_shared_layers", model.sharing_layers},
       {"use_double_wide_mlp", model.wide_sharing_mlp},
       {"hidden_size_per_layer_input", model.layer_input},
       {"vocab_size_per_layer_input", model.vocabulary},
       {"final_logit_softcapping", model.logits_cap > 0 ? Json(model.logits_cap) : Json()},
       {"rope_parameters",
        {{"full_attention", mlx_rope_parameters(model.rope)},
         {"sliding_attention", mlx_rope_parameters(window_rope)}}}});
}

}  // namespace

void set_gemma(const Source& source, Json& config) {
  const Architecture& model = source.architecture();
  config["layer_types"] = Json::array();
  for (const std::int64_t window : model.windows) {
    config["layer_types"].push_back(window == 0 ? "full_attention" : "sliding_attention");
    if (window > 0) config["sliding_window"] = window;
  }
  const Rope window_rope = model.window_rope.value_or(model.rope);
  if (model.full_heads) {
    set_gemma4(source, window_rope, config);
  } else {
    set_gemma3(model, window_rope, config);
  }
}

void set_delta(const Source& source, Json& config) {
  const Architecture& model = source.architecture();
  if (source.tower().empty())
    config["model_type"] = model.experts.count > 0 ? "qwen3_5_moe" : "qwen3_5";
  config.erase("rope_scaling");
  config.update({{"full_attention_interval", required_period(model)},
                 {"linear_num_key_heads", model.delta.key_heads},
                 {"linear_num_value_heads", model.delta.value_heads},
                 {"linear_key_head_dim", model.delta.key_width},
                 {"linear_value_head_dim", model.delta.value_width},
                 {"linear_conv_kernel_dim", model.delta.taps},
                 {"rope_parameters", mlx_rope_parameters(model.rope)}});
}

}  // namespace bitwright
