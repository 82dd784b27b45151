#include "pipeline/choose/cache_plan.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/json.h"
#include "codec/mlx_affine.h"
#include "measure/measured.h"
#include "pipeline/workspace/scratch.h"
#include "plan/knapsack.h"

namespace bitwright {
namespace {

// mlx-lm keeps a window in a rotating cache, which it cannot quantize. Where every layer has one,
// we write the model without. Nor can it hand a quantized cache to the layers that share it.
std::vector<int> cached_layers(const Architecture& model) {
  const bool some_full = std::ranges::count(model.windows(), 0) > 0;
  std::vector<int> layers;
  for (int layer = 0; layer < model.layers; ++layer) {
    const auto* attention = model.find<Attention>(layer);
    if (attention == nullptr || attention->cache_owner || attention->lends_cache) continue;
    if (attention->window == 0 || !some_full) layers.push_back(layer);
  }
  return layers;
}

// mlx-lm sizes its cache as if no code crossed from one word to the next, and fails where that
// gives another number of words.
std::vector<Codec> cache_codecs(std::int64_t width, FloatType scale_type) {
  const int group = width % 64 == 0 ? 64 : 32;
  if (width % group != 0)
    refuse("--kv-bits needs heads whose width is a multiple of 32, not {}", width);
  std::vector<Codec> codecs;
  for (const int bits : kMlxWidths) {
    if (width / (32 / bits) == width * bits / 32)
      codecs.push_back(mlx_affine_codec(bits, group, scale_type));
  }
  return codecs;
}

}  // namespace

CachePlanner::CachePlanner(const Architecture& model, double mean_bits, FloatType scale_type)
    : model_(model), mean_bits_(mean_bits), layers_(cached_layers(model)) {
  if (layers_.empty()) {
    refuse(
        "--kv-bits needs a cache of keys and values that mlx-lm can quantize, and this model has "
        "none");
  }
  if (!std::isfinite(mean_bits) || mean_bits < kMlxWidths.front() ||
      mean_bits > kMlxWidths.back()) {
    refuse("--kv-bits must be from {} to {}, not {}", kMlxWidths.front(), kMlxWidths.back(),
           mean_bits);
  }
  codecs_ = cache_codecs(model.attention_in(layers_.front()).width, scale_type);
}

std::vector<CacheLayer> CachePlanner::plan(const Context& context, const Weights& weights,
                                           const Windows& windows, const fs::path& work_parent,
                                           Progress& progress) const {
  const ScratchFolder scratch(work_parent);
  const auto costs =
      measure_cache(context, model_, weights, layers_, codecs_, windows, scratch.path(), progress);
  std::vector<Slot> slots(layers_.size());
  for (std::size_t i = 0; i < slots.size(); ++i) {
    for (std::size_t j = 0; j < codecs_.size(); ++j) {
      slots[i].push_back({.weight = codecs_[j].bits, .cost = std::max(costs[i][j], 0.0)});
    }
  }
  const double total = mean_bits_ * static_cast<double>(slots.size());
  const Choice choice = solve_knapsack(slots, static_cast<std::int64_t>(total + 1e-9)).choice;

  std::vector<CacheLayer> layers(slots.size());
  for (std::size_t i = 0; i < slots.size(); ++i) {
    const Codec& codec = codecs_[choice[i]];
    layers[i] = {.layer = layers_[i],
                 .bits = codec.bits,
                 .group = codec.group,
                 .kl = slots[i][choice[i]].cost};
  }
  return layers;
}

void write_cache_config(const fs::path& folder, const std::vector<CacheLayer>& layers) {
  Json list = Json::array();
  for (const CacheLayer& entry : layers) {
    list.push_back({{"layer_idx", entry.layer}, {"bits", entry.bits}, {"group_size", entry.group}});
  }
  write_json(folder / "kv_config.json", list);
}

}  // namespace bitwright
