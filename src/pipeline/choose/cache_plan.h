#pragma once

#include <vector>

#include "base/context.h"
#include "base/progress.h"
#include "base/windows.h"
#include "codec/codec.h"
#include "report/record.h"
#include "source/source.h"

namespace bitwright {

/// A width for each cache that mlx-lm can quantize, with a mean of at most `mean_bits`.
class CachePlanner {
 public:
  /// Refuses a model with no such cache, and a mean that its widths cannot have.
  CachePlanner(const Architecture& model, double mean_bits, FloatType scale_type);

  [[nodiscard]] std::int64_t runs() const { return std::ssize(layers_) * std::ssize(codecs_); }

  /// Measures each layer and width in `weights`, with scratch files under `work_parent`.
  [[nodiscard]] std::vector<CacheLayer> plan(const Context& context, const Weights& weights,
                                             const Windows& windows, const fs::path& work_parent,
                                             Progress& progress) const;

 private:
  Architecture model_;
  double mean_bits_;
  std::vector<int> layers_;
  std::vector<Codec> codecs_;  // from narrow to wide
};

/// Writes kv_config.json.
void write_cache_config(const fs::path& folder, const std::vector<CacheLayer>& layers);

}  // namespace bitwright
