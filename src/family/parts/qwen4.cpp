#include "family/parts/qwen4.h"

#include "family/parts/ngram.h"
#include "family/parts/rope.h"
#include "target/mlx/rope.h"

namespace bitwright {
namespace {

constexpr std::int64_t kMaxStreams = 64;

// The mix of the streams takes the place of a norm.
Modules mix_modules(std::string_view parent, Kind norm) {
  const StreamMix mix = stream_mix_of(norm);
  Modules modules{{fmt::format("{}.input_mix_weight_down", parent), {mix.down}},
                  {fmt::format("{}.input_mix_weight_up", parent), {mix.up}}};
  if (mix.inject) modules.push_back({fmt::format("{}.block_inject_weight", parent), {*mix.inject}});
  return modules;
}

Sublayer on_streams(Sublayer sublayer, std::string_view parent) {
  const Kind norm = sublayer.block.paths.front().norm->kind;
  sublayer.rename(norm, fmt::format("{}.hc_norm", parent));
  std::ranges::copy(mix_modules(parent, norm), std::back_inserter(sublayer.modules));
  return sublayer;
}

Indexer read_block_indexer(const Config& config, const Qwen4Defaults& defaults) {
  const Indexer indexer{.top_k = config.count("indexer_budget").value_or(2048),
                        .heads = config.count("indexer_n_heads").value_or(defaults.index_heads),
                        .width = config.count("indexer_head_dim").value_or(defaults.index_width),
                        .block = config.count("indexer_compress_ratio").value_or(4)};
  if (config.count("indexer_kv_heads").value_or(1) != 1)
    config.reject("an indexer_kv_heads other than 1 is not supported");
  if (indexer.top_k % indexer.block != 0)
    config.reject("indexer_compress_ratio must divide indexer_budget");
  return indexer;
}

Architecture read_model(const Config& config, const Qwen4Defaults& defaults) {
  Architecture model = read_delta_decoder(
      config,
      {.intermediate = 12288, .kv_heads = 2, .hidden = 2048, .layers = 40, .rope_share = 1});
  model.streams = config.count("hc_count", 2).value_or(4);
  if (model.streams > kMaxStreams)
    config.reject(fmt::format("hc_count is {}, and the limit is {}", model.streams, kMaxStreams));
  model.mix_rank = config.count("hc_lowrank").value_or(320);
  model.attention.indexer = read_block_indexer(config, defaults);
  if (!defaults.experts) return model;
  model.experts = read_gated_experts(config, {.count = 512, .used = 10});
  model.experts.normalize = config.flag("norm_topk_prob").value_or(true);
  model.mlp.width = model.experts.shared_width;
  return model;
}

DeltaRule read_gated_rule(const Config& config) {
  DeltaRule delta = read_delta_rule(config);
  delta.sigmoid_gate = config.text("output_gate_type") == "sigmoid";
  if (!delta.sigmoid_gate) expect_text(config, "output_gate_type", "silu");
  return delta;
}

// Attention has three names in layer_types.
std::vector<bool> read_linear_layers(const Config& config, int layers) {
  Json settings = config.json();
  if (auto types = config.texts("layer_types")) {
    for (const char* name : {"indexed_attention", "qwen_sparse_attention"})
      std::ranges::replace(*types, std::string(name), "full_attention");
    settings["layer_types"] = *types;
  }
  return read_layer_pattern(config.view(settings), layers, "linear_attention",
                            config.count("full_attention_interval").value_or(4));
}

std::vector<int> layers_with_memory(const Architecture& model) {
  std::vector<int> layers;
  for (int layer = 0; layer < model.layers; ++layer) {
    if (model.memory_in(layer) != nullptr) layers.push_back(layer);
  }
  return layers;
}

void add_memory_keys(gguf::Keys& keys, int layer) {
  const NgramMemory& memory = *keys.model.memory_in(layer);
  keys.metadata.add_list(keys.name("ple.layers"), std::vector<std::int32_t>{layer});
  keys.count("ple.ngram_size", memory.order());
  keys.count("ple.heads_per_ngram", memory.hashes() / (memory.order() - 1));
  keys.count("ple.conv_kernel", memory.taps);
  keys.count("ple.eos_token_id", memory.end_of_text);
  keys.count("embedding_length_per_layer_input", memory.width);
  keys.metadata.add_wide_list(keys.name("ple.layer_multipliers"), memory.multipliers);
  keys.metadata.add_wide_list(keys.name("ple.head_offsets"), memory.offsets);
  keys.metadata.add_wide_list(keys.name("ple.head_vocab_sizes"), memory.sizes);
  std::vector<std::string> warnings;
  const Config whole(keys.source.whole_config(), "config.json", warnings);
  if (!keys.source.tower().empty())
    keys.count("ple.image_token_id", whole.count("image_token_id", 0).value_or(248056));
}

void describe(gguf::Keys& keys) {
  const Architecture& model = keys.model;
  const Indexer indexer = model.indexer();
  describe_delta(keys);
  std::vector<bool> recurrent;
  std::vector<std::int32_t> blocks;
  for (int layer = 0; layer < model.layers; ++layer) {
    recurrent.push_back(model.find<DeltaRule>(layer) != nullptr);
    blocks.push_back(recurrent.back() ? 0 : static_cast<std::int32_t>(indexer.block));
  }
  keys.flags("attention.recurrent_layers", recurrent);
  keys.metadata.add_list(keys.name("attention.compress_ratios"), blocks);
  keys.count("hyper_connection.count", model.streams);
  keys.count("hyper_connection.low_rank", model.mix_rank);
  keys.count("attention.indexer.head_count", indexer.heads);
  keys.count("attention.indexer.key_length", indexer.width);
  keys.count("attention.indexer.top_k", indexer.top_k);
  for (const int layer : layers_with_memory(model)) add_memory_keys(keys, layer);
}

void place_in_gguf(const Source& /*source*/, Role role, Place& place) {
  static const std::map<Kind, const char*> kNames{{Kind::AttentionNorm, "hc_attn_norm.weight"},
                                                  {Kind::MlpNorm, "hc_ffn_norm.weight"},
                                                  {Kind::FinalNorm, "output_hc_norm.weight"},
                                                  {Kind::IndexQuery, "indexer.q_proj.weight"},
                                                  {Kind::IndexKey, "indexer.k_proj.weight"}};
  if (kNames.contains(role.kind)) place.name = kNames.at(role.kind);
}

// mlx-vlm cuts each table into one number of parts that differ by a row at most, the longer ones
// first. Stored parts that are not so are joined.
std::size_t table_parts(const Source& source) {
  std::map<int, std::vector<std::int64_t>> rows;
  for (const auto& [role, tensor] : source.tensors()) {
    if (role.kind == Kind::NgramTable) rows[role.layer].push_back(tensor.shape.rows);
  }
  const bool even = std::ranges::all_of(rows, [&](const auto& layer) {
    const std::vector<std::int64_t>& parts = layer.second;
    return parts.size() == rows.begin()->second.size() && parts.front() - parts.back() <= 1 &&
           std::ranges::is_sorted(parts, std::greater());
  });
  return even && !rows.empty() ? rows.begin()->second.size() : 1;
}

}  // namespace

Blueprint read_qwen4(const Config& config, const Qwen4Defaults& defaults) {
  const Architecture model = read_model(config, defaults);
  const Sublayer delta =
      on_streams(delta_sublayer(read_gated_rule(config)), "attn_hyper_connection");
  Sublayer attention =
      on_streams(attention_sublayer(model.attention, read_biases(config)), "attn_hyper_connection");
  attention.modules.insert(attention.modules.end(),
                           {{"self_attn.indexer.index_qk_proj", {Kind::IndexQuery, Kind::IndexKey}},
                            {"self_attn.indexer.q_layernorm", {Kind::IndexQueryNorm}},
                            {"self_attn.indexer.k_layernorm", {Kind::IndexKeyNorm}}});
  const Sublayer mlp =
      on_streams(defaults.experts ? gated_expert_sublayer(model.experts) : mlp_sublayer(model.mlp),
                 "mlp_hyper_connection");
  const std::vector<bool> linear = read_linear_layers(config, model.layers);
  Blueprint blueprint = build_decoder(
      model, [&](int layer) { return Sublayers{linear[layer] ? delta : attention, mlp}; });
  blueprint.outside_layers = mix_modules("hyper_connection_mixer", Kind::FinalNorm);
  blueprint.final_norm = "hyper_connection_mixer.hc_norm";
  blueprint.expert_layouts = {kListedExperts, kStackedExperts};
  blueprint.dropped = "mtp.";
  blueprint.centred_norms = true;
  if (defaults.experts) add_ngram_memories(config, blueprint);
  return blueprint;
}

std::vector<gguf::Graph> qwen4_graphs(const Source& source) {
  const Architecture& model = source.architecture();
  const auto* delta = model.find<DeltaRule>();
  gguf::Graph graph{.name = "qwen4exp",
                    .since = gguf::Release::Newer,
                    .describe = describe,
                    .place = place_in_gguf,
                    .tiles_value_heads = true};
  require_plain_experts(graph, model);
  graph.require(delta != nullptr && delta->key_width == delta->value_width,
                "this linear attention");
  graph.require(delta != nullptr && delta->sigmoid_gate, "an output_gate_type other than sigmoid");
  graph.require(model.indexer().block > 1, "an indexer_compress_ratio of 1");
  const std::vector<int> layers = layers_with_memory(model);
  graph.require(layers.size() <= 1, "several ple_layer_ids");
  for (const int layer : layers) {
    const NgramMemory& memory = *model.memory_in(layer);
    graph.require(memory.hashes() * memory.width == model.hidden,
                  "a ple_embed_dim other than hidden_size");
    graph.require(memory.hashes() <= 64 && memory.rows < std::int64_t{1} << 31,
                  "so large an n-gram table");
  }
  return {graph};
}

void set_qwen4(mlx::Draft& draft, std::string_view alone) {
  const Architecture& model = draft.model;
  const Rope& rope = model.attention.rope;
  set_decoder(draft, {.attention_biases = mlx::kAttentionBiases});
  set_delta_rule(draft);
  if (model.first_memory() != nullptr)
    draft.config["split_ngram_parts"] = table_parts(draft.source);
  mlx::require(rope.scaling == Rope::Scaling::None || rope.scaling == Rope::Scaling::Yarn,
               "its class has no such rope scaling");
  if (draft.source.tower().empty()) draft.config["model_type"] = alone;
  draft.config.erase("rope_scaling");
  draft.config["rope_parameters"] = mlx::rope_parameters(rope);
  for (int layer = 0; layer < model.layers; ++layer)
    draft.config["layer_types"].push_back(
        model.find<DeltaRule>(layer) != nullptr ? "linear_attention" : "full_attention");
}

void place_qwen4(const Source& source, Role role, Place& place) {
  if (role.kind != Kind::NgramTable) return;
  place.name = fmt::format("{}.shards.{}.weight", source.blueprint().ngram_table,
                           table_parts(source) > 1 ? role.part : 0);
}

void spell_out_qwen4(const Architecture& model, Json& config) {
  const Indexer indexer = model.indexer();
  const auto* delta = model.find<DeltaRule>();
  if (model.experts.count > 0) spell_out_gated_experts(model, config);
  for (const char* key : {"mtp_num_hidden_layers", "num_mtp_layers"}) {
    if (config.contains(key)) config[key] = 0;
  }
  config.erase("mtp_layer_types");
  if (const NgramMemory* memory = model.first_memory())
    config["eos_token_id"] = memory->end_of_text;
  config.update(
      {{"indexer_n_heads", indexer.heads},
       {"indexer_kv_heads", 1},
       {"indexer_head_dim", indexer.width},
       {"indexer_budget", indexer.top_k},
       {"indexer_compress_ratio", indexer.block},
       {"output_gate_type", delta != nullptr && delta->sigmoid_gate ? "sigmoid" : "silu"}});
}

}  // namespace bitwright
