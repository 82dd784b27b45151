#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "codec/codec.h"
#include "target/names.h"

namespace bitwright {

/// Where a tensor of the tower goes in a safetensors folder.
struct TowerPlace {
  const TowerTensor* tensor = nullptr;
  Place place;
  std::optional<Codec> codec;  ///< absent if it stays float
  bool channels_last = false;  ///< a convolution's second axis moves to the end, as MLX has it

  [[nodiscard]] std::vector<std::int64_t> axes() const;

  /// In the order of `axes`.
  [[nodiscard]] std::vector<float> values() const;
};

using TowerPlaces = std::vector<TowerPlace>;

/// As published. Each projection gets the first of `codecs` whose group divides its rows, also
/// when they are split among `ranks`.
TowerPlaces source_tower_places(const Source& source, std::span<const Codec> codecs, int ranks = 1);

/// The same as mlx-vlm has them.
TowerPlaces mlx_tower_places(const Source& source, std::span<const Codec> codecs);

}  // namespace bitwright
