#include "family/cache_size.h"

#include <algorithm>

namespace bitwright {
namespace {

/// llama.cpp keeps a batch of 512 tokens beyond a window, and allots them 256 at a time.
std::int64_t tokens_for(std::int64_t window) { return (window + 512 + 255) / 256 * 256; }

std::int64_t state_bytes(const Delta& delta) {
  const std::int64_t convolved = 2 * delta.key_channels() + delta.value_channels();
  return 4 * (delta.value_channels() * delta.key_width + (delta.taps - 1) * convolved);
}

std::int64_t values_for_a_token(const Architecture& model, int layer) {
  if (model.latent.rank == 0) return 2 * model.heads_in(layer).count * model.heads_in(layer).width;
  const bool indexes = model.indexer.top_k > 0 && model.indexer.in_layer[layer];
  return model.latent.rank + model.latent.rope_width + (indexes ? model.indexer.width : 0);
}

}  // namespace

std::int64_t cache_bytes(const Architecture& model, std::int64_t context, int value_bytes) {
  // Where every layer has a window, runtimes may ignore it.
  const bool some_full = std::ranges::count(model.windows, 0) > 0;
  std::int64_t bytes = 0;
  for (int layer = 0; layer < model.layers; ++layer) {
    if (model.delta.replaces_attention(layer)) {
      bytes += state_bytes(model.delta);
    } else if (!model.shares_cache(layer)) {
      const std::int64_t window = some_full ? model.windows[layer] : 0;
      const std::int64_t tokens = window > 0 ? std::min(context, tokens_for(window)) : context;
      bytes += tokens * values_for_a_token(model, layer) * value_bytes;
    }
  }
  return bytes;
}

}  // namespace bitwright
