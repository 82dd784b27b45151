// On text, this is Qwen2. Most layers of its tower attend within windows.

#include "family/parts/qwen_vision.h"
#include "family/parts/rope.h"

namespace bitwright {
namespace {

Blueprint read(const Config& config) {
  Architecture model = read_decoder(config, {.vocabulary = 152064,
                                             .intermediate = 29568,
                                             .context = 32768,
                                             .kv_heads = 8,
                                             .hidden = 8192,
                                             .layers = 80,
                                             .heads = 64,
                                             .norm_epsilon = 1e-5,
                                             .rope_theta = 1e6});
  model.attention.rope.sections = read_rope_sections(config, {16, 24, 24});
  return plain_decoder(model, {.query_key_value = true},
                       read_qwen_windows(config, model.layers, /*first_sliding=*/80));
}

std::vector<gguf::Graph> graphs(const Source& source) {
  gguf::Graph graph = qwen2_graphs(source).front();
  graph.aliases = {"qwen2vl"};
  if (!source.tower().empty()) std::swap(graph.name, graph.aliases.front());
  return {graph};
}

void configure(mlx::Draft& draft) {
  configure_qwen2(draft);
  if (draft.source.tower().empty()) return;
  const Rope& rope = draft.model.attention.rope;
  mlx::require(rope.scaling == Rope::Scaling::None, "its qwen2_5_vl class has no rope scaling");
  draft.config["rope_scaling"] = {{"type", "mrope"}, {"mrope_section", rope.sections}};
}

void become_qwen2(const Architecture& model, Json& config) {
  drop_picture_positions(model, config);
  config.update({{"hidden_size", model.hidden},
                 {"num_hidden_layers", model.layers},
                 {"num_attention_heads", model.attention.heads},
                 {"rms_norm_eps", model.norm_epsilon}});
  config.emplace("max_window_layers", 80);
}

TowerSizes tower_defaults() { return {"qwen2_5_vl", 3584, 3420, 32, 16, 560, 14, 2, 1e-6, "silu"}; }

// llama.cpp has windows of one size, and full attention in every n-th layer. Gives that n.
std::int64_t full_layer_period(const Source& source, const TowerSizes& sizes) {
  std::vector<std::string> warnings;
  const Config whole(source.whole_config(), "config.json", warnings);
  const Config tower = whole.object("vision_config").value_or(whole);
  const auto full =
      tower.counts("fullatt_block_indexes").value_or(std::vector<std::int64_t>{7, 15, 23, 31});
  const std::int64_t period = full.empty() ? sizes.layers + 1 : full.front() + 1;
  bool fits = tower.count("window_size").value_or(112) == 112 && sizes.merge == 2;
  for (std::int64_t layer = 0; layer < sizes.layers; ++layer)
    fits = fits && (std::ranges::count(full, layer) > 0) == ((layer + 1) % period == 0);
  if (!fits) {
    refuse(
        "llama.cpp does not support this tower's window_size, spatial_merge_size or "
        "fullatt_block_indexes; use --vision strip");
  }
  return period;
}

std::vector<gguf::ProjectorTensor> in_thirds(const gguf::ProjectorTensor& fused) {
  std::vector<std::int64_t> shape = fused.shape;
  shape.front() /= 3;
  std::vector<gguf::ProjectorTensor> parts;
  for (const char* name : {"q", "k", "v"}) {
    const std::int64_t first = std::ssize(parts) * fused.origin->stored->elements() / 3;
    parts.push_back(gathered(fused, shape, [first](std::int64_t i) { return first + i; }));
    parts.back().name.replace(fused.name.rfind("qkv"), 3, name);
  }
  return parts;
}

void finish_projector(gguf::ProjectorDraft& draft) {
  finish_qwen_projector(draft);
  gguf::refuse_square_mlp(draft.sizes);
  draft.type = "qwen2.5vl_merger";
  draft.rename("v.merger.ln_q", "v.post_ln");
  draft.rename("v.merger.mlp", "mm");
  for (const char* ending : {"attn_qkv.weight", "attn_qkv.bias"}) draft.replace(ending, in_thirds);
  draft.describe = [period = full_layer_period(draft.source, draft.sizes)](
                       gguf::Metadata& metadata, const Config& /*processor*/) {
    metadata.add_count("clip.vision.n_wa_pattern", period);
  };
}

// mlx-vlm reads the decoder's keys from the top level.
void configure_tower(mlx::Draft& draft) {
  configure_qwen_tower(draft);
  Json decoder = draft.config["text_config"];
  decoder.erase("model_type");
  decoder.erase("architectures");
  draft.config.update(decoder);
}

constexpr Wrapper kWrapper{.name = "qwen2_5_vl",
                           .decoder_type = "qwen2_5_vl_text",
                           .modules = {"visual"},
                           .tower_defaults = tower_defaults,
                           .may_be_flat = true};

constexpr Formats kFormats{
    .tokenizer = kQwen2Tokenizer,
    .gguf = graphs,
    .mlx = {configure},
    .alone = {"Qwen2ForCausalLM", "qwen2", become_qwen2},
    .tower = {
        .gguf = finish_projector, .mlx = configure_tower, .mlx_prefix = kQwenTower.mlx_prefix}};

}  // namespace

extern constexpr Family kQwen25Vl{"Qwen2.5-VL", "qwen2_5_vl_text", read, &kWrapper, &kFormats};

}  // namespace bitwright
