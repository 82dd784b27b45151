#include "family/latent_decoder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "family/experts.h"
#include "family/rope.h"

namespace bitwright {
namespace {

void read_latent(const Config& config, const LatentDefaults& defaults, Architecture& model) {
  Latent& latent = model.latent;
  latent.rank = config.count("kv_lora_rank").value_or(512);
  latent.query_rank = config.count_or_none("q_lora_rank", defaults.query_rank);
  latent.key_width = config.count("qk_nope_head_dim").value_or(defaults.key_width);
  latent.rope_width = config.count("qk_rope_head_dim").value_or(64);
  latent.value_width = config.count("v_head_dim").value_or(defaults.value_width);
  latent.interleaved = config.flag("rope_interleave").value_or(!config.mentions("rope_interleave"));
  if (latent.rope_width % 2 != 0) {
    config.reject(fmt::format("rope needs an even qk_rope_head_dim, not {}", latent.rope_width));
  }
  model.kv_heads = model.heads;
  model.head_dim = latent.key_width + latent.rope_width;
  const double gain = yarn_gain(model.rope.factor, model.rope.mscale_all_dim);
  model.attention_scale = gain * gain / std::sqrt(static_cast<double>(model.head_dim));
}

// transformers ignores these keys and other runtimes obey them, so only one value is safe for each.
void check_routing(const Config& config) {
  for (const auto& [key, wanted] :
       {std::pair{"scoring_func", "sigmoid"}, std::pair{"topk_method", "noaux_tc"}}) {
    if (const auto given = config.text(key); given && *given != wanted) {
      config.reject(fmt::format("{} {:?} is not supported; {} is", key, *given, wanted));
    }
  }
  if (config.count("moe_layer_freq").value_or(1) != 1) {
    config.reject("a moe_layer_freq other than 1 is not supported");
  }
}

void read_groups(const Config& config, const LatentDefaults& defaults, Experts& experts) {
  const std::int64_t groups = config.count_or_none("n_group", defaults.groups);
  if (groups <= 1) return;
  const std::int64_t used = config.count("topk_group").value_or(defaults.groups_used);
  const std::int64_t size = experts.count / groups;
  if (size < 2 || experts.count % groups != 0) {
    config.reject(fmt::format("n_group ({}) must divide the {} experts into groups of two or more",
                              groups, experts.count));
  }
  if (used > groups || used * size < experts.used) {
    config.reject(
        fmt::format("topk_group ({}) must be at most n_group ({}), and leave {} experts to choose",
                    used, groups, experts.used));
  }
  experts.groups = static_cast<int>(groups);
  experts.groups_used = static_cast<int>(used);
}

Experts read_routing(const Config& config, const LatentDefaults& defaults, int layers) {
  check_routing(config);
  const std::int64_t width = config.count("moe_intermediate_size").value_or(2048);
  Experts experts = read_experts(config, layers, width, {.count = 256, .used = 8});
  experts.shared_width = width * config.count_or_none("n_shared_experts", 1);
  experts.scoring = Experts::Scoring::Sigmoid;
  experts.normalize = config.flag("norm_topk_prob").value_or(!config.mentions("norm_topk_prob"));
  experts.multiplier = config.positive("routed_scaling_factor").value_or(2.5);
  const std::int64_t dense = config.count_or_none("first_k_dense_replace", 3);
  std::fill_n(experts.in_layer.begin(), std::min<std::int64_t>(dense, layers), false);
  read_groups(config, defaults, experts);
  return experts;
}

Modules latent_modules(const Latent& latent, bool biases) {
  const Modules plain_query{{"self_attn.q_proj", {Kind::Query}}};
  const Modules ranked_query{{"self_attn.q_a_proj", {Kind::QueryDown}, biases},
                             {"self_attn.q_a_layernorm", {Kind::QueryDownNorm}},
                             {"self_attn.q_b_proj", {Kind::Query}}};
  const Modules rest{{"input_layernorm", {Kind::AttentionNorm}},
                     {"self_attn.kv_a_proj_with_mqa", {Kind::LatentDown}, biases},
                     {"self_attn.kv_a_layernorm", {Kind::LatentNorm}},
                     {"self_attn.kv_b_proj", {Kind::LatentUp}},
                     {"self_attn.o_proj", {Kind::Output}, biases}};
  return joined({latent.query_rank > 0 ? ranked_query : plain_query, rest});
}

Modules indexer_modules() {
  return {{"self_attn.indexer.wq_b", {Kind::IndexQuery}},
          {"self_attn.indexer.wk", {Kind::IndexKey}},
          {"self_attn.indexer.k_norm", {Kind::IndexKeyNorm}, true},
          {"self_attn.indexer.weights_proj", {Kind::IndexWeights}}};
}

MtpLayer mtp_layer(const Architecture& model, const Modules& attention) {
  const Modules own{{"eh_proj", {Kind::MtpProjection}},
                    {"enorm", {Kind::MtpEmbeddingNorm}},
                    {"hnorm", {Kind::MtpHiddenNorm}},
                    {"shared_head.norm", {Kind::MtpHeadNorm}}};
  MtpLayer layer{.modules = joined({own, attention, sparse_mlp_modules(model, model.layers - 1)}),
                 .optional = {Modules{{"embed_tokens", {Kind::MtpEmbedding}}},
                              Modules{{"shared_head.head", {Kind::MtpHead}}}}};
  if (model.indexer.top_k > 0) layer.optional.push_back(indexer_modules());
  return layer;
}

}  // namespace

Architecture read_latent_decoder(const Config& config, const LatentDefaults& defaults) {
  Architecture model = read_decoder(config, defaults.decoder);
  read_latent(config, defaults, model);
  model.experts = read_routing(config, defaults, model.layers);
  return model;
}

Blueprint latent_decoder(const Config& config, const Architecture& model) {
  const Modules attention =
      latent_modules(model.latent, config.flag("attention_bias").value_or(false));
  Blueprint blueprint = layered_decoder(model, [&](int layer) {
    const bool indexed = model.indexer.top_k > 0 && model.indexer.in_layer[layer];
    return joined(
        {attention, indexed ? indexer_modules() : Modules{}, sparse_mlp_modules(model, layer)});
  });
  blueprint.expert_layouts = {kListedExperts, kStackedExperts};
  blueprint.selection_bias = "mlp.gate.e_score_correction_bias";
  blueprint.mtp = mtp_layer(model, attention);
  for (int layer = 0; layer < std::ssize(model.indexer.in_layer); ++layer) {
    if (model.indexer.in_layer[layer]) continue;
    blueprint.unused.push_back(fmt::format("layers.{}.self_attn.indexer.", layer));
  }
  return blueprint;
}

}  // namespace bitwright
