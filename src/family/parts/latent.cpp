#include "family/parts/latent.h"

#include <bit>
#include <cmath>

namespace bitwright {
namespace {

constexpr std::string_view kHalvedRope = "rope_interleave = false";

Modules indexer_modules() {
  return {{"self_attn.indexer.wq_b", {Kind::IndexQuery}},
          {"self_attn.indexer.wk", {Kind::IndexKey}},
          {"self_attn.indexer.k_norm", {Kind::IndexKeyNorm}, true},
          {"self_attn.indexer.weights_proj", {Kind::IndexWeights}}};
}

const LatentAttention& latent_of(const Architecture& model) {
  return *model.find<LatentAttention>();
}

void describe_deepseek2(gguf::Keys& keys) {
  add_experts(keys);
  add_routing(keys);
  add_rope_base(keys);
  add_rope_scaling(keys, yarn_log_multiplier(keys.model));
}

}  // namespace

LatentAttention read_latent(const Config& config, const LatentDefaults& defaults,
                            Architecture& model) {
  Attention& whole = model.attention;
  LatentAttention latent{
      .heads = whole.heads,
      .rank = config.count("kv_lora_rank").value_or(defaults.rank),
      .query_rank = config.count_or_none("q_lora_rank", defaults.query_rank),
      .key_width = config.count("qk_nope_head_dim").value_or(defaults.key_width),
      .rope_width = config.count("qk_rope_head_dim").value_or(64),
      .value_width = config.count("v_head_dim").value_or(defaults.value_width),
      .rope = whole.rope,
      .interleaved = config.flag("rope_interleave").value_or(!config.mentions("rope_interleave"))};
  if (latent.rope_width % 2 != 0) {
    config.reject(fmt::format("rope needs an even qk_rope_head_dim, not {}", latent.rope_width));
  }
  whole.kv_heads = whole.heads;
  whole.width = latent.key_width + latent.rope_width;
  const double gain = yarn_gain(whole.rope.factor, whole.rope.mscale_all_dim);
  latent.scale = whole.scale = gain * gain / std::sqrt(static_cast<double>(whole.width));
  return latent;
}

Indexer read_indexer(const Config& config, const LatentAttention& latent, std::int64_t heads) {
  if (latent.query_rank == 0) config.reject("the indexer needs a q_lora_rank above 0");
  if (!latent.interleaved) config.reject("rope_interleave must be true in this family");
  return {.top_k = config.count("index_topk").value_or(2048),
          .heads = config.count("index_n_heads").value_or(heads),
          .width = config.count("index_head_dim").value_or(128)};
}

std::vector<bool> read_mlp_layer_types(const Config& config, std::vector<bool> absent) {
  const auto types = config.texts("mlp_layer_types");
  if (!types) return absent;
  return marked_layers(config, "mlp_layer_types", *types, static_cast<int>(absent.size()), "sparse",
                       "dense");
}

Sublayer latent_sublayer(const Config& config, const LatentAttention& latent) {
  const bool biases = has_attention_bias(config);
  Modules modules{{"self_attn.q_proj", {Kind::Query}}};
  if (latent.query_rank > 0) {
    modules = {{"self_attn.q_a_proj", {Kind::QueryDown}, biases},
               {"self_attn.q_a_layernorm", {Kind::QueryDownNorm}},
               {"self_attn.q_b_proj", {Kind::Query}}};
  }
  modules.insert(modules.end(), {{"self_attn.kv_a_proj_with_mqa", {Kind::LatentDown}, biases},
                                 {"self_attn.kv_a_layernorm", {Kind::LatentNorm}},
                                 {"self_attn.kv_b_proj", {Kind::LatentUp}},
                                 {"self_attn.o_proj", {Kind::Output}, biases}});
  return mixer_sublayer(latent, modules);
}

Blueprint latent_decoder(const Config& config, const Architecture& model,
                         const LatentAttention& latent, const std::vector<bool>& sparse,
                         const std::vector<bool>& indexed) {
  Blueprint blueprint = build_decoder(model, [&](int layer) {
    LatentAttention own = latent;
    if (!indexed.empty() && !indexed[layer]) own.indexer.heads = 0;
    Sublayer attention = latent_sublayer(config, own);
    if (own.indexer.heads > 0)
      std::ranges::copy(indexer_modules(), std::back_inserter(attention.modules));
    return Sublayers{attention, sparse_or_dense(model, sparse[layer])};
  });
  add_deepseek_extras(blueprint, latent_sublayer(config, latent));
  if (latent.indexer.heads > 0) blueprint.mtp->optional.push_back(indexer_modules());
  for (int layer = 0; layer < std::ssize(indexed); ++layer) {
    if (!indexed[layer])
      blueprint.unused.push_back(fmt::format("layers.{}.self_attn.indexer.", layer));
  }
  return blueprint;
}

float yarn_log_multiplier(const Architecture& model) {
  const Attention& whole = model.attention;
  if (whole.rope.scaling != Rope::Scaling::Yarn) return 0;
  const double gain = std::sqrt(whole.scale * std::sqrt(static_cast<double>(whole.width)));
  return static_cast<float>((gain / whole.rope.attention_factor - 1) / std::log(whole.rope.factor));
}

void add_later_rope(gguf::Keys& keys) {
  const Rope& rope = keys.model.attention.rope;
  add_rope_base(keys);
  add_rope_scaling(keys, yarn_log_multiplier(keys.model),
                   yarn_gain(rope.factor, rope.mscale_all_dim) / yarn_gain(rope.factor, 1));
}

void add_indexer(gguf::Keys& keys) {
  const Indexer indexer = keys.model.indexer();
  keys.count("attention.indexer.head_count", indexer.heads);
  keys.count("attention.indexer.key_length", indexer.width);
  keys.count("attention.indexer.top_k", indexer.top_k);
}

// The graphs rescale attention for any scaling as if it were yarn.
gguf::Graph latent_graph(std::string_view name, const Architecture& model) {
  gguf::Graph graph{
      .name = name, .describe = describe_deepseek2, .biases = {Kind::Router, Kind::IndexKeyNorm}};
  const Rope& rope = model.attention.rope;
  graph.require(rope.scaling == Rope::Scaling::None ||
                    (rope.scaling == Rope::Scaling::Yarn && rope.factor > 1),
                "this rope scaling");
  graph.require(model.experts.shared_width > 0, "a model without a shared expert");
  graph.require(latent_of(model).interleaved, kHalvedRope);
  graph.require(dense_layers_lead(model), kLateDenseLayer);
  return graph;
}

void require_running_indexer(gguf::Graph& graph, const Architecture& model) {
  const std::int64_t width = model.indexer().width;
  graph.require(std::has_single_bit(static_cast<std::uint64_t>(width)) &&
                    width >= std::max<std::int64_t>(64, latent_of(model).rope_width),
                fmt::format("an index_head_dim of {}", width));
}

gguf::Graph deepseek2_graph(const Architecture& model) {
  gguf::Graph graph = latent_graph("deepseek2", model);
  const bool taken_for_lite = model.layers == 26 || model.layers == 27 ||
                              (model.layers == 48 && model.vocabulary == 128256);
  graph.require(latent_of(model).query_rank == 0 || !taken_for_lite,
                fmt::format("a q_lora_rank in a model of {} layers", model.layers));
  return graph;
}

std::vector<gguf::Graph> deepseek2_graphs(const Source& source) {
  return {deepseek2_graph(source.architecture())};
}

void set_latent_sizes(mlx::Draft& draft) {
  const LatentAttention& latent = latent_of(draft.model);
  set_decoder(draft, {.biases = {Kind::IndexKeyNorm},
                      .attention_biases = {Kind::QueryDown, Kind::LatentDown, Kind::Output},
                      .head_dim = false});
  draft.config.update({{"q_lora_rank", latent.query_rank > 0 ? Json(latent.query_rank) : Json()},
                       {"kv_lora_rank", latent.rank},
                       {"qk_nope_head_dim", latent.key_width},
                       {"qk_rope_head_dim", latent.rope_width},
                       {"v_head_dim", latent.value_width}});
}

void set_deepseek_experts(mlx::Draft& draft) {
  const Experts& experts = draft.model.experts;
  mlx::require(dense_layers_lead(draft.model),
               fmt::format("{} needs --runtime transformers", kLateDenseLayer));
  mlx::require(!draft.model.tied && draft.model.has_head,
               "its class cannot tie the head to the embedding");
  mlx::require(experts.used > 1 || !experts.normalize,
               "it ignores norm_topk_prob when a token has one expert");
  if (experts.shared_width == 0) draft.config["n_shared_experts"] = nullptr;
  if (experts.groups_used == experts.groups)
    draft.config.update({{"n_group", 1}, {"topk_group", 1}});
}

void configure_deepseek(mlx::Draft& draft) {
  set_latent_sizes(draft);
  mlx::require(latent_of(draft.model).interleaved,
               fmt::format("{} needs --runtime transformers", kHalvedRope));
  set_deepseek_experts(draft);
}

void set_indexer(mlx::Draft& draft) {
  const Indexer indexer = draft.model.indexer();
  draft.config.update({{"index_topk", indexer.top_k},
                       {"index_n_heads", indexer.heads},
                       {"index_head_dim", indexer.width}});
}

void serve_deepseek(Serving& serving) {
  const Architecture& model = serving.source.architecture();
  serving.require_of_vllm(latent_of(model).interleaved, kHalvedRope);
  serving.require_of_vllm(dense_layers_lead(model), kLateDenseLayer);
}

}  // namespace bitwright
