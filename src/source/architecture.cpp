#include "source/architecture.h"

namespace bitwright {
namespace {

std::optional<Shape> shape_in(const Path& path, Role role, std::int64_t hidden) {
  if (role.expert >= 0)
    return path.experts ? path.experts->each.shape(role.kind, hidden) : std::nullopt;
  if (path.experts && role.kind == Kind::Router) return Shape{path.experts->count, hidden};
  if (path.experts && role.kind == Kind::ExpertScales) return Shape{1, path.experts->count};
  if (!path.mixer) return std::nullopt;
  return std::visit([&](const auto& mixer) { return mixer.shape(role.kind, hidden); }, *path.mixer);
}

Shape memory_shape(Kind kind, const NgramMemory& memory, const Architecture& model) {
  const std::int64_t recalled = memory.hashes() * memory.width;
  if (kind == Kind::NgramTable) return {memory.rows, memory.width};
  if (kind == Kind::NgramValue) return {model.hidden, recalled};
  return {model.stream_width(), kind == Kind::NgramKey ? recalled : memory.taps};
}

Shape weight_shape(Role role, const Architecture& model) {
  switch (role.kind) {
    case Kind::AttentionNorm:
    case Kind::MlpNorm:
    case Kind::FinalNorm:
    case Kind::NgramKeyNorm:
    case Kind::NgramQueryNorm:
    case Kind::NgramOutputNorm: return {1, model.stream_width()};
    case Kind::AttentionMixDown:
    case Kind::MlpMixDown:
    case Kind::FinalMixDown: return {model.mix_rank, model.stream_width()};
    case Kind::AttentionMixUp:
    case Kind::MlpMixUp:
    case Kind::FinalMixUp: return {model.stream_width(), model.mix_rank};
    case Kind::AttentionInject:
    case Kind::MlpInject: return {model.streams, model.stream_width()};
    case Kind::NgramTable:
    case Kind::NgramKey:
    case Kind::NgramValue:
    case Kind::NgramConvolution:
      return memory_shape(role.kind, *model.memory_in(role.layer), model);
    case Kind::Embedding:
    case Kind::MtpEmbedding:
    case Kind::MtpHead:
    case Kind::Head: return {model.vocabulary, model.hidden};
    case Kind::ScoreHidden: return {model.hidden, model.hidden};
    case Kind::Score: return {std::ssize(model.classifier.labels), model.hidden};
    case Kind::LayerEmbedding: return {model.vocabulary, model.layers * model.layer_input};
    case Kind::LayerInputProjection: return {model.layers * model.layer_input, model.hidden};
    case Kind::LayerInputNorm: return {1, model.layer_input};
    case Kind::LayerScale: return {1, 1};
    case Kind::MtpProjection: return {model.hidden, 2 * model.hidden};
    default: break;
  }
  if (role.layer < 0) return {1, model.hidden};
  for (const Block& block : model.stack.at(role.layer)) {
    for (const Path& path : block.paths) {
      if (const auto shape = shape_in(path, role, model.hidden)) return *shape;
    }
  }
  return {1, model.hidden};  // a norm of the stream
}

/// llama.cpp keeps a batch of 512 tokens beyond a window, and allots them 256 at a time.
std::int64_t tokens_for(std::int64_t window) { return (window + 512 + 255) / 256 * 256; }

}  // namespace

void Architecture::add_layer(Layer layer) {
  const int number = static_cast<int>(stack.size());
  const auto stamp = [&](std::optional<Role>& role) {
    if (role) role->layer = number;
  };
  for (Block& block : layer) {
    stamp(block.post_norm);
    stamp(block.scale);
    for (Path& path : block.paths) {
      path.layer = number;
      stamp(path.norm);
      stamp(path.router_norm);
      stamp(path.post_norm);
    }
  }
  stack.push_back(std::move(layer));
}

std::vector<Block> Architecture::blocks() const {
  std::vector<Block> all;
  for (int layer = 0; layer < layers; ++layer)
    all.insert(all.end(), stack[layer].begin(), stack[layer].end());
  return all;
}

const NgramMemory* Architecture::first_memory() const {
  for (int layer = 0; layer < layers; ++layer) {
    if (const NgramMemory* memory = memory_in(layer)) return memory;
  }
  return nullptr;
}

const NgramMemory* Architecture::memory_in(int layer) const {
  for (const Block& block : stack.at(layer)) {
    if (block.memory) return &*block.memory;
  }
  return nullptr;
}

bool Architecture::has_experts(int layer) const {
  return std::ranges::any_of(stack.at(layer), [](const Block& block) {
    return std::ranges::any_of(block.paths,
                               [](const Path& path) { return path.experts.has_value(); });
  });
}

bool Architecture::is_shared_expert(Role role) const {
  const bool in_mlp = role.kind == Kind::Gate || role.kind == Kind::Up || role.kind == Kind::Down;
  return in_mlp && role.expert < 0 && find<Mlp>(role.layer) == nullptr;
}

std::vector<int> Architecture::dense_layers() const {
  std::vector<int> dense;
  for (int layer = 0; layer < layers; ++layer) {
    if (!has_experts(layer)) dense.push_back(layer);
  }
  return dense;
}

int Architecture::leading_dense_layers() const {
  int layer = 0;
  while (layer < layers && !has_experts(layer)) ++layer;
  return layer;
}

Indexer Architecture::indexer() const {
  const auto* latent = find<LatentAttention>();
  return latent != nullptr ? latent->indexer : attention.indexer;
}

std::vector<std::int64_t> Architecture::windows() const {
  std::vector<std::int64_t> all(layers);
  for (int layer = 0; layer < layers; ++layer) {
    if (const auto* own = find<Attention>(layer)) all[layer] = own->window;
  }
  return all;
}

Shape shape_of(Role role, const Architecture& model) {
  const Shape weight = weight_shape(role, model);
  return role.bias && !is_vector({.kind = role.kind}) ? Shape{1, weight.rows} : weight;
}

std::int64_t cache_bytes(const Architecture& model, std::int64_t context, int value_bytes) {
  // Where every layer has a window, runtimes may ignore it.
  const bool some_full = std::ranges::count(model.windows(), 0) > 0;
  std::int64_t bytes = 0;
  for (const Block& block : model.blocks()) {
    for (const Path& path : block.paths) {
      if (!path.mixer) continue;
      const CacheUse use = std::visit([](const auto& mixer) { return mixer.cache(); }, *path.mixer);
      const bool slides = some_full && use.window > 0;
      const std::int64_t tokens = slides ? std::min(context, tokens_for(use.window)) : context;
      bytes += tokens * use.values_a_token * value_bytes + 4 * use.state_floats;
    }
  }
  return bytes;
}

}  // namespace bitwright
