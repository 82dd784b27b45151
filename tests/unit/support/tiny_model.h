#pragma once

// Seeded random checkpoints, laid out as transformers saves them. Names and shapes are spelled out
// here, apart from src/family, so that they test it.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <numeric>
#include <string>
#include <vector>

#include "base/json.h"
#include "base/random.h"
#include "checkpoint/safetensors_writer.h"
#include "support/temp_dir.h"
#include "support/tiny_tokenizer.h"

namespace bitwright {

struct TinyTensor {
  std::vector<std::int64_t> shape;
  std::vector<float> values;  ///< rounded to `type` when written
  FloatType type = FloatType::F32;
  bool fp8 = false;  ///< written as E4M3, whatever `type` says
};

struct TinyModel {
  Json config;
  std::map<std::string, TinyTensor> tensors;
};

struct TinyOptions {
  /// llama, mistral, qwen2, qwen3, granite or granitemoehybrid; or, with experts, granitemoe,
  /// mixtral, qwen3_moe, deepseek_v3 or glm_moe_dsa. The last two start with one dense layer.
  std::string model_type = "llama";
  int layers = 2;
  std::int64_t vocabulary = 288;  ///< the tokenizer has kTinyTokens; the other rows are padding
  std::int64_t hidden = 64;
  std::int64_t intermediate = 128;
  std::int64_t heads = 4;
  std::int64_t kv_heads = 2;
  std::int64_t head_dim = 0;       ///< 0 for hidden / heads
  int experts = 4;                 ///< two are used for each token
  std::int64_t expert_width = 64;  ///< granitemoe and mixtral use `intermediate` instead
  std::int64_t query_rank = 64;    ///< 0 for none, in deepseek_v3
  std::int64_t latent_rank = 128;
  std::int64_t key_width = 64;
  std::int64_t rope_width = 16;
  std::int64_t value_width = 32;
  bool shared_indexers = false;  ///< odd layers have no indexer of their own
  int mtp_layers = 0;
  FloatType dtype = FloatType::F32;
  bool tied = false;
  bool biases = false;       ///< wherever the family allows them; qwen2 always has its three
  bool random_norms = true;  ///< otherwise all ones
  int shards = 1;
  std::uint64_t seed = 0;
  std::function<void(TinyModel&)> edit;  ///< runs just before the model is written
};

namespace tiny {

inline std::int64_t head_dim(const TinyOptions& options) {
  return options.head_dim != 0 ? options.head_dim : options.hidden / options.heads;
}

inline constexpr std::int64_t kIndexHeads = 2;
inline constexpr std::int64_t kIndexWidth = 32;

inline bool is_latent(const TinyOptions& options) {
  return options.model_type == "deepseek_v3" || options.model_type == "glm_moe_dsa";
}

inline bool has_indexer(const TinyOptions& options, int layer) {
  const bool shared = options.shared_indexers && layer % 2 == 1 && layer < options.layers;
  return options.model_type == "glm_moe_dsa" && !shared;
}

inline bool has_mlp_bias(const TinyOptions& options) {
  return options.biases && (options.model_type == "llama" || options.model_type == "granite");
}

inline bool has_attention_bias(const TinyOptions& options) {
  return options.biases && options.model_type != "mistral" && options.model_type != "mixtral" &&
         options.model_type != "qwen2";
}

inline Json latent_config(const TinyOptions& options) {
  return {{"num_key_value_heads", options.heads},
          {"head_dim", options.rope_width},
          {"q_lora_rank", options.query_rank != 0 ? Json(options.query_rank) : Json()},
          {"kv_lora_rank", options.latent_rank},
          {"qk_nope_head_dim", options.key_width},
          {"qk_rope_head_dim", options.rope_width},
          {"v_head_dim", options.value_width},
          {"first_k_dense_replace", 1},
          {"n_routed_experts", options.experts},
          {"n_shared_experts", 1},
          {"n_group", 1},
          {"topk_group", 1},
          {"routed_scaling_factor", 1.5},
          {"num_nextn_predict_layers", options.mtp_layers}};
}

inline Json indexer_config(const TinyOptions& options) {
  std::vector<std::string> types(options.layers);
  for (int layer = 0; layer < options.layers; ++layer) {
    types[layer] = has_indexer(options, layer) ? "full" : "shared";
  }
  return {{"index_n_heads", kIndexHeads},
          {"index_head_dim", kIndexWidth},
          {"index_topk", 256},
          {"indexer_types", types}};
}

inline Json expert_config(const TinyOptions& options) {
  Json config = Json::object();
  if (options.model_type == "granitemoe" || options.model_type == "mixtral") {
    config["num_local_experts"] = options.experts;
  } else if (options.model_type == "qwen3_moe" || is_latent(options)) {
    config = is_latent(options) ? latent_config(options) : Json{{"num_experts", options.experts}};
    config.update({{"moe_intermediate_size", options.expert_width}, {"norm_topk_prob", true}});
  }
  if (options.model_type == "glm_moe_dsa") config.update(indexer_config(options));
  if (!config.empty()) config["num_experts_per_tok"] = 2;
  return config;
}

inline Json config(const TinyOptions& options) {
  const std::map<std::string, std::string> classes{
      {"llama", "Llama"},           {"mistral", "Mistral"},
      {"qwen2", "Qwen2"},           {"qwen3", "Qwen3"},
      {"granite", "Granite"},       {"granitemoehybrid", "GraniteMoeHybrid"},
      {"granitemoe", "GraniteMoe"}, {"mixtral", "Mixtral"},
      {"qwen3_moe", "Qwen3Moe"},    {"deepseek_v3", "DeepseekV3"},
      {"glm_moe_dsa", "GlmMoeDsa"}};
  const std::map<FloatType, std::string> dtypes{
      {FloatType::F32, "float32"}, {FloatType::F16, "float16"}, {FloatType::BF16, "bfloat16"}};
  Json config = {{"architectures", Json::array({classes.at(options.model_type) + "ForCausalLM"})},
                 {"model_type", options.model_type},
                 {"num_hidden_layers", options.layers},
                 {"vocab_size", options.vocabulary},
                 {"hidden_size", options.hidden},
                 {"intermediate_size", options.intermediate},
                 {"num_attention_heads", options.heads},
                 {"num_key_value_heads", options.kv_heads},
                 {"head_dim", head_dim(options)},
                 {"hidden_act", "silu"},
                 {"max_position_embeddings", 2048},
                 {"rms_norm_eps", 1e-5},
                 {"rope_theta", 50000.0},
                 {"attention_bias", has_attention_bias(options)},
                 {"mlp_bias", has_mlp_bias(options)},
                 {"tie_word_embeddings", options.tied},
                 {"bos_token_id", kTinyEndOfText},
                 {"eos_token_id", kTinyEndOfTurn},
                 {"torch_dtype", dtypes.at(options.dtype)}};
  if (options.model_type == "mistral") config["sliding_window"] = nullptr;
  if (options.model_type.starts_with("granite")) {
    config.update({{"embedding_multiplier", 3.0},
                   {"residual_multiplier", 0.5},
                   {"attention_multiplier", 0.125},
                   {"logits_scaling", 2.0}});
  }
  if (options.model_type == "granitemoehybrid") {
    config.update({{"layer_types", std::vector<std::string>(options.layers, "attention")},
                   {"num_local_experts", 0},
                   {"num_experts_per_tok", 0},
                   {"shared_intermediate_size", options.intermediate},
                   {"position_embedding_type", "rope"}});
  }
  config.update(expert_config(options));
  return config;
}

class Builder {
 public:
  explicit Builder(const TinyOptions& options) : options_(options) {}

  void norm(const std::string& name, std::int64_t size) {
    add(name + ".weight", {size}, 1, options_.random_norms ? 0.15 : 0);
  }

  void linear(const std::string& name, std::int64_t rows, std::int64_t cols, bool bias = false) {
    add(name + ".weight", {rows, cols}, 0, 1 / std::sqrt(static_cast<double>(cols)));
    if (bias) add(name + ".bias", {rows}, 0, 0.1);
  }

  void attention(const std::string& layer) {
    const std::int64_t hidden = options_.hidden;
    const std::int64_t width = head_dim(options_);
    const bool bias = has_attention_bias(options_);
    const bool input_bias = bias || options_.model_type == "qwen2";
    norm(layer + "input_layernorm", hidden);
    linear(layer + "self_attn.q_proj", options_.heads * width, hidden, input_bias);
    linear(layer + "self_attn.k_proj", options_.kv_heads * width, hidden, input_bias);
    linear(layer + "self_attn.v_proj", options_.kv_heads * width, hidden, input_bias);
    linear(layer + "self_attn.o_proj", hidden, options_.heads * width, bias);
    if (options_.model_type.starts_with("qwen3")) {
      norm(layer + "self_attn.q_norm", width);
      norm(layer + "self_attn.k_norm", width);
    }
  }

  void latent_attention(const std::string& layer) {
    const std::string own = layer + "self_attn.";
    const std::int64_t hidden = options_.hidden;
    const std::int64_t heads = options_.heads;
    const std::int64_t rank = options_.latent_rank;
    const std::int64_t queries = heads * (options_.key_width + options_.rope_width);
    norm(layer + "input_layernorm", hidden);
    if (options_.query_rank == 0) {
      linear(own + "q_proj", queries, hidden);
    } else {
      linear(own + "q_a_proj", options_.query_rank, hidden, options_.biases);
      norm(own + "q_a_layernorm", options_.query_rank);
      linear(own + "q_b_proj", queries, options_.query_rank);
    }
    linear(own + "kv_a_proj_with_mqa", rank + options_.rope_width, hidden, options_.biases);
    norm(own + "kv_a_layernorm", rank);
    linear(own + "kv_b_proj", heads * (options_.key_width + options_.value_width), rank);
    linear(own + "o_proj", hidden, heads * options_.value_width, options_.biases);
  }

  void indexer(const std::string& own) {
    linear(own + "wq_b", kIndexHeads * kIndexWidth, options_.query_rank);
    linear(own + "wk", kIndexWidth, options_.hidden);
    norm(own + "k_norm", kIndexWidth);
    add(own + "k_norm.bias", {kIndexWidth}, 0, 0.1);
    linear(own + "weights_proj", kIndexHeads, options_.hidden);
  }

  void gated(const std::string& own, std::int64_t inner) {
    const bool numbered = options_.model_type == "mixtral";
    const bool bias = has_mlp_bias(options_);
    linear(own + (numbered ? "w1" : "gate_proj"), inner, options_.hidden, bias);
    linear(own + (numbered ? "w3" : "up_proj"), inner, options_.hidden, bias);
    linear(own + (numbered ? "w2" : "down_proj"), options_.hidden, inner, bias);
  }

  void routed(const std::string& own, std::int64_t inner) {
    linear(own + "gate", options_.experts, options_.hidden);
    for (int expert = 0; expert < options_.experts; ++expert) {
      gated(fmt::format("{}experts.{}.", own, expert), inner);
    }
  }

  void stack(const std::string& name, std::int64_t rows, std::int64_t cols) {
    linear(name, options_.experts * rows, cols);
    tensors_[name + ".weight"].shape = {options_.experts, rows, cols};
  }

  void mlp(const std::string& layer, bool first) {
    const std::string& type = options_.model_type;
    const std::int64_t hidden = options_.hidden;
    const std::int64_t inner = options_.intermediate;
    norm(layer + "post_attention_layernorm", hidden);
    if (type == "granitemoehybrid") {
      linear(layer + "shared_mlp.input_linear", 2 * inner, hidden);
      linear(layer + "shared_mlp.output_linear", hidden, inner);
    } else if (type == "granitemoe") {
      linear(layer + "block_sparse_moe.router.layer", options_.experts, hidden);
      stack(layer + "block_sparse_moe.input_linear", 2 * inner, hidden);
      stack(layer + "block_sparse_moe.output_linear", hidden, inner);
    } else if (type == "mixtral") {
      routed(layer + "block_sparse_moe.", inner);
    } else if (type == "qwen3_moe") {
      routed(layer + "mlp.", options_.expert_width);
    } else if (is_latent(options_) && !first) {
      routed(layer + "mlp.", options_.expert_width);
      add(layer + "mlp.gate.e_score_correction_bias", {options_.experts}, 0, 0.1);
      gated(layer + "mlp.shared_experts.", options_.expert_width);
    } else {
      gated(layer + "mlp.", inner);
    }
  }

  void layer(int number) {
    const std::string layer = fmt::format("model.layers.{}.", number);
    is_latent(options_) ? latent_attention(layer) : attention(layer);
    if (has_indexer(options_, number)) indexer(layer + "self_attn.indexer.");
    mlp(layer, number == 0);
    if (number < options_.layers) return;
    for (const char* name : {"enorm", "hnorm", "shared_head.norm"})
      norm(layer + name, options_.hidden);
    linear(layer + "eh_proj", options_.hidden, 2 * options_.hidden);
    if (options_.model_type != "deepseek_v3") return;
    linear(layer + "embed_tokens", options_.vocabulary, options_.hidden);
    linear(layer + "shared_head.head", options_.vocabulary, options_.hidden);
  }

  std::map<std::string, TinyTensor> take() { return std::move(tensors_); }

 private:
  // Bell-shaped: the sum of three uniform draws has a deviation of one half.
  void add(const std::string& name, std::vector<std::int64_t> shape, double mean,
           double deviation) {
    const std::uint64_t number = tensors_.size();
    std::vector<float> values(
        std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies()));
    for (std::uint64_t i = 0; i < values.size(); ++i) {
      double sum = -1.5;
      for (std::uint64_t draw = 0; draw < 3; ++draw) {
        sum += keyed_uniform({options_.seed, number, i, draw});
      }
      values[i] = round_to(options_.dtype, static_cast<float>(mean + 2 * deviation * sum));
    }
    tensors_[name] = {std::move(shape), std::move(values), options_.dtype};
  }

  const TinyOptions& options_;
  std::map<std::string, TinyTensor> tensors_;
};

inline void write_shard(const fs::path& path, const TinyModel& model,
                        const std::vector<TensorLayout>& layouts) {
  SafetensorsWriter writer(path, layouts, {{"format", "pt"}});
  for (const TensorLayout& layout : layouts) {
    const TinyTensor& tensor = model.tensors.at(layout.name);
    std::vector<std::byte> bytes(tensor.values.size() * byte_width(layout.dtype));
    if (tensor.fp8) {
      std::ranges::transform(tensor.values, bytes.begin(),
                             [](float value) { return std::byte{to_e4m3(value)}; });
    } else {
      store_floats(tensor.type, tensor.values, bytes);
    }
    writer.write(layout.name, 0, bytes);
  }
  writer.finish();
}

inline void write_weights(const fs::path& folder, const TinyModel& model, int shards) {
  std::map<std::string, std::vector<TensorLayout>> files;
  Json weight_map = Json::object();
  for (const auto& [name, tensor] : model.tensors) {
    const std::size_t shard = weight_map.size() * shards / model.tensors.size();
    const std::string file =
        shards == 1 ? "model.safetensors"
                    : fmt::format("model-{:05}-of-{:05}.safetensors", shard + 1, shards);
    files[file].push_back(
        {name, tensor.fp8 ? Dtype::F8_E4M3 : to_dtype(tensor.type), tensor.shape});
    weight_map[name] = file;
  }
  for (const auto& [file, layouts] : files) write_shard(folder / file, model, layouts);
  if (shards == 1) return;
  write_json(folder / "model.safetensors.index.json",
             {{"metadata", Json::object()}, {"weight_map", weight_map}});
}

}  // namespace tiny

/// The model that write_tiny_model writes, in memory.
inline TinyModel make_tiny_model(const TinyOptions& options = {}) {
  tiny::Builder builder(options);
  builder.linear("model.embed_tokens", options.vocabulary, options.hidden);
  for (int layer = 0; layer < options.layers + options.mtp_layers; ++layer) builder.layer(layer);
  builder.norm("model.norm", options.hidden);
  if (!options.tied) builder.linear("lm_head", options.vocabulary, options.hidden);
  TinyModel model{tiny::config(options), builder.take()};
  if (options.edit) options.edit(model);
  return model;
}

/// Writes config, weights and tokenizer into `folder`, which it creates, and returns what it wrote.
inline TinyModel write_tiny_model(const fs::path& folder, const TinyOptions& options = {}) {
  TinyModel model = make_tiny_model(options);
  fs::create_directories(folder);
  write_json(folder / "config.json", model.config);
  tiny::write_weights(folder, model, options.shards);
  write_tiny_tokenizer(folder);
  return model;
}

}  // namespace bitwright
