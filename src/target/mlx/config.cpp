#include "target/mlx/config.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "target/experts.h"
#include "target/folder_config.h"
#include "target/mlx/layer_types.h"
#include "target/mlx/rope.h"

namespace bitwright {
namespace {

enum class Biases : std::uint8_t {
  None,
  QueryKeyValue,
  ByFlag,  ///< attention_bias and mlp_bias, each for all the projections of its block
};

// What the class that mlx-lm builds for a model type can express.
struct MlxClass {
  std::string_view model_type;
  Biases biases = Biases::None;
  bool head_dim = false;  // other than hidden / heads
  bool windows = false;
  bool multipliers = false;
  bool scaled_rope = true;
  bool dynamic_rope = false;
};

constexpr std::string_view kHybrid = "granitemoehybrid";

constexpr auto kClasses = std::to_array<MlxClass>({
    {.model_type = "llama",
     .biases = Biases::ByFlag,
     .head_dim = true,
     .windows = true,
     .dynamic_rope = true},
    {.model_type = "mistral",
     .biases = Biases::ByFlag,
     .head_dim = true,
     .windows = true,
     .dynamic_rope = true},
    {.model_type = "qwen2", .biases = Biases::QueryKeyValue, .dynamic_rope = true},
    {.model_type = "qwen3", .head_dim = true, .dynamic_rope = true},
    {.model_type = "granite", .biases = Biases::ByFlag, .multipliers = true, .dynamic_rope = true},
    {.model_type = kHybrid, .biases = Biases::ByFlag, .multipliers = true},
    {.model_type = "granitemoe",
     .biases = Biases::ByFlag,
     .multipliers = true,
     .dynamic_rope = true},
    {.model_type = "mixtral", .scaled_rope = false},
    {.model_type = "qwen3_moe", .head_dim = true, .scaled_rope = false},
    {.model_type = "deepseek_v3", .biases = Biases::ByFlag},
    {.model_type = "glm_moe_dsa", .biases = Biases::ByFlag},
    {.model_type = "gemma3_text", .head_dim = true},
    {.model_type = "gemma4_text", .head_dim = true},
    {.model_type = "ministral3", .head_dim = true, .windows = true},
    {.model_type = "qwen3_5_text", .head_dim = true},
    {.model_type = "qwen3_5_moe_text", .head_dim = true},
    {.model_type = "qwen3_vl_text", .head_dim = true},
});

void set_sizes(const Architecture& model, const MlxClass& mlx, Json& config) {
  if (!mlx.head_dim && model.latent.rank == 0 && model.head_dim != model.hidden / model.heads) {
    refuse_source(
        fmt::format("its {} class ignores head_dim = {}", mlx.model_type, model.head_dim));
  }
  config.update({{"vocab_size", model.vocabulary},
                 {"hidden_size", model.hidden},
                 {"intermediate_size", model.intermediate},
                 {"num_hidden_layers", model.layers},
                 {"num_attention_heads", model.heads},
                 {"num_key_value_heads", model.kv_heads},
                 {"max_position_embeddings", model.context},
                 {"rms_norm_eps", model.norm_epsilon}});
  if (mlx.head_dim) config["head_dim"] = model.head_dim;
  if (!mlx.multipliers) return;
  config.update({{"embedding_multiplier", model.embedding_multiplier},
                 {"residual_multiplier", model.residual_multiplier},
                 {"attention_multiplier", model.attention_scale},
                 {"logits_scaling", model.logits_divisor}});
}

void set_biases(const Source& source, const MlxClass& mlx, Json& config) {
  const bool latent = source.architecture().latent.rank > 0;
  std::set<Kind> biased;
  if (mlx.biases == Biases::QueryKeyValue) biased = {Kind::Query, Kind::Key, Kind::Value};
  if (latent) biased = {Kind::Router, Kind::IndexKeyNorm};
  if (mlx.biases == Biases::ByFlag) {
    const bool attention = source.has(bias_of({0, Kind::Output}));
    const bool mlp = source.has(bias_of({0, Kind::Gate}));
    if (attention && latent) biased.insert({Kind::QueryDown, Kind::LatentDown, Kind::Output});
    if (attention && !latent) biased.insert({Kind::Query, Kind::Key, Kind::Value, Kind::Output});
    if (mlp) biased.insert({Kind::Gate, Kind::Up, Kind::Down});
    config.update({{"attention_bias", attention}, {"mlp_bias", mlp}});
  }
  for (const auto& [role, tensor] : source.tensors()) {
    const bool expected = biased.contains(role.kind);
    if (!role.bias && source.has(bias_of(role)) != expected) {
      refuse_source(fmt::format("its {} class has {} bias beside {}", mlx.model_type,
                                expected ? "a" : "no", tensor.name));
    }
  }
}

void set_rope(const Rope& rope, const MlxClass& mlx, Json& config) {
  if (!mlx.scaled_rope && rope.scaling != Rope::Scaling::None) {
    refuse_source(fmt::format("its {} class ignores rope scaling", mlx.model_type));
  }
  config.erase("rope_parameters");
  config.erase("rope_traditional");
  config["rope_theta"] = rope.theta;
  config["rope_scaling"] = mlx_rope_scaling(rope);
}

// Within the context, a dynamic rope is the plain one.
void set_dynamic_rope(const Source& source, const MlxClass& mlx, Json& config, Progress& progress) {
  const Architecture& model = source.architecture();
  if (mlx.dynamic_rope && source.tower().empty()) {
    config["rope_scaling"] = {{"rope_type", "dynamic"}, {"factor", model.rope.dynamic_factor}};
    return;
  }
  progress.warn(
      fmt::format("this model's dynamic rope is not written for MLX, so it follows the source only "
                  "for the first {} tokens",
                  model.context));
}

// The Llama class takes one window for the layers that layer_types marks, but it fails to load
// unless some layer sees everything. Within the shortest window, full attention is the same thing.
void set_windows(const Architecture& model, const MlxClass& mlx, Json& config, Progress& progress) {
  config.erase("layer_types");
  std::set<std::int64_t> sizes(model.windows.begin(), model.windows.end());
  const bool some_full = sizes.erase(0) > 0;
  if (sizes.empty() || *sizes.begin() >= model.context) return;
  const std::int64_t window = *sizes.begin();
  if (mlx.windows && some_full && sizes.size() == 1) {
    config["sliding_window"] = window;
    for (const std::int64_t size : model.windows) {
      config["layer_types"].push_back(size == 0 ? "full_attention" : "sliding_attention");
    }
    return;
  }
  config["max_position_embeddings"] = window;
  progress.warn(fmt::format(
      "mlx-lm cannot apply this model's sliding window, so it follows the source only for the "
      "first {} tokens; max_position_embeddings now says so, instead of {}",
      window, model.context));
}

// The hybrid class ignores rope scaling. With attention alone, the Granite class is the same model.
void set_hybrid(const Architecture& model, Json& config) {
  if (model.rope.scaling != Rope::Scaling::None) {
    config["model_type"] = "granite";
    config["architectures"] = Json::array({"GraniteForCausalLM"});
    return;
  }
  config["layer_types"] = std::vector<std::string>(model.layers, "attention");
  config["num_local_experts"] = 0;
  config["position_embedding_type"] = "rope";
}

void set_latent(const Architecture& model, Json& config) {
  const Experts& experts = model.experts;
  const Latent& latent = model.latent;
  if (const auto reason = beyond_deepseek(model)) {
    refuse_source(*reason + " needs --runtime transformers");
  }
  if (model.tied || !model.has_head)
    refuse_source("its class cannot tie the head to the embedding");
  if (experts.used == 1 && experts.normalize) {
    refuse_source("it ignores norm_topk_prob when a token has one expert");
  }
  config.update({{"q_lora_rank", latent.query_rank > 0 ? Json(latent.query_rank) : Json()},
                 {"kv_lora_rank", latent.rank},
                 {"qk_nope_head_dim", latent.key_width},
                 {"qk_rope_head_dim", latent.rope_width},
                 {"v_head_dim", latent.value_width}});
  if (experts.shared_width == 0) config["n_shared_experts"] = nullptr;
  if (experts.groups_used == experts.groups) config.update({{"n_group", 1}, {"topk_group", 1}});
}

void set_query_growth(const Architecture& model, Json& config) {
  config.erase("rope_scaling");
  config["rope_parameters"] = mlx_rope_parameters(model.rope);
  config["rope_parameters"].update(
      {{"llama_4_scaling_beta", model.rope.query_growth},
       {"original_max_position_embeddings", model.rope.original_context}});
}

// This class reads rope_parameters alone.
void set_indexer(const Architecture& model, MlxRuntime runtime, Json& config) {
  const Indexer& indexer = model.indexer;
  Json types = Json::array();
  for (int layer = 0; layer < model.layers; ++layer) {
    if (!indexer.in_layer[layer] && runtime == MlxRuntime::Lm) {
      refuse(
          "mlx-lm needs an indexer in every layer, but layer {} shares one; use --runtime mlx-vlm",
          layer);
    }
    types.push_back(indexer.in_layer[layer] ? "full" : "shared");
  }

  config.erase("rope_scaling");
  config.update({{"index_topk", indexer.top_k},
                 {"index_n_heads", indexer.heads},
                 {"index_head_dim", indexer.width},
                 {"indexer_types", types},
                 {"rope_parameters", mlx_rope_parameters(model.rope)}});
}

}  // namespace

Json mlx_config(const Source& source, FloatType type, MlxRuntime runtime, Progress& progress) {
  const Architecture& model = source.architecture();
  if (runtime == MlxRuntime::Vlm && model.indexer.top_k == 0 && source.tower().empty()) {
    refuse(
        "--runtime mlx-vlm is for models with a vision tower or a sparse-attention indexer; use "
        "mlx-lm for {}",
        model.model_type);
  }
  if (model.mtp_layers > 0) {
    refuse("MLX models have no place for multi-token-prediction layers; use --mtp strip");
  }
  if (source.has(kScore)) refuse_source("it has no class for a classifier or a reward model");
  const auto* mlx = std::ranges::find(kClasses, model.model_type, &MlxClass::model_type);
  if (mlx == kClasses.end()) refuse_source(fmt::format("{} has no MLX layout", model.model_type));
  Json config = portable_config(source, type);
  // Every class needs a head. A tied one adds no tensor, and an embedder's caller never runs it.
  if (!model.has_head) config["tie_word_embeddings"] = true;
  set_sizes(model, *mlx, config);
  set_biases(source, *mlx, config);
  set_rope(model.rope, *mlx, config);
  if (model.rope.dynamic_factor != 0) set_dynamic_rope(source, *mlx, config, progress);
  if (model.window_rope) {
    set_gemma(source, config);
  } else {
    set_windows(model, *mlx, config, progress);
  }
  if (model.delta.key_heads > 0) set_delta(source, config);
  if (model.model_type == "ministral3") set_query_growth(model, config);
  if (model.model_type == "qwen3_vl_text" && !source.tower().empty()) {
    config["rope_scaling"] = mlx_rope_parameters(model.rope);
  }
  if (model.model_type == kHybrid) set_hybrid(model, config);
  if (model.latent.rank > 0) set_latent(model, config);
  if (model.indexer.top_k > 0) set_indexer(model, runtime, config);
  return config;
}

}  // namespace bitwright
