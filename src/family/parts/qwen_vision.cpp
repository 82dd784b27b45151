#include "family/parts/qwen_vision.h"

namespace bitwright {
namespace {

// llama.cpp has a convolution for each frame.
gguf::ProjectorTensor frame_of(const gguf::ProjectorTensor& patches, std::int64_t frame) {
  const std::vector<std::int64_t>& shape = patches.shape;
  if (shape.size() != 5 || shape[2] != 2)
    refuse("llama.cpp needs a temporal_patch_size of 2; use --vision strip");
  const std::int64_t area = shape[3] * shape[4];
  gguf::ProjectorTensor part =
      gathered(patches, {shape[0], shape[1], shape[3], shape[4]},
               [=](std::int64_t i) { return (2 * (i / area) + frame) * area + i % area; });
  if (frame == 1) part.name += ".1";
  return part;
}

void describe_with_taps(gguf::Keys& keys) {
  add_experts(keys);
  keys.count("n_deepstack_layers", std::ssize(read_tower_sizes(keys.source).tapped_layers));
  add_rope(keys);
}

}  // namespace

TowerSizes qwen_tower(std::string name, std::vector<std::int64_t> tapped_layers) {
  TowerSizes sizes{std::move(name), 1152, 4304, 27, 16, 0, 16, 2};
  sizes.tapped_layers = std::move(tapped_layers);
  return sizes;
}

void finish_qwen_projector(gguf::ProjectorDraft& draft) {
  draft.type = "qwen3vl_merger";
  draft.replace("v.patch_embd.weight", [](const gguf::ProjectorTensor& patches) {
    return std::vector{frame_of(patches, 0), frame_of(patches, 1)};
  });
}

void configure_qwen_tower(mlx::Draft& draft) {
  const TowerSizes sizes = read_tower_sizes(draft.source);
  draft.config["vision_config"].update({{"hidden_size", sizes.hidden},
                                        {"intermediate_size", sizes.intermediate},
                                        {"patch_size", sizes.patch},
                                        {"depth", sizes.layers},
                                        {"num_heads", sizes.heads},
                                        {"deepstack_visual_indexes", sizes.tapped_layers}});
}

std::vector<gguf::Graph> qwen3_vl_graphs(const Source& source) {
  gguf::Graph graph = qwen3_graph(source);
  graph.rotates = false;
  graph.aliases = {source.architecture().experts.count == 0 ? "qwen3vl" : "qwen3vlmoe"};
  if (source.tower().empty()) return {graph};
  std::swap(graph.name, graph.aliases.front());
  graph.describe = describe_with_taps;
  graph.biases = {};
  return {graph};
}

void drop_picture_positions(const Architecture& model, Json& config) {
  const Rope& rope = model.attention.rope;
  config.update({{"vocab_size", model.vocabulary},
                 {"intermediate_size", model.mlp.width},
                 {"num_key_value_heads", model.attention.kv_heads},
                 {"head_dim", model.attention.width},
                 {"max_position_embeddings", model.context},
                 {"rope_theta", rope.theta}});
  for (const char* key : {"rope_scaling", "rope_parameters"}) {
    if (rope.scaling == Rope::Scaling::None && rope.dynamic_factor == 0) config.erase(key);
    if (!config.value(key, Json()).is_object()) continue;
    config[key].erase("mrope_section");
    config[key].erase("mrope_interleaved");
  }
}

}  // namespace bitwright
