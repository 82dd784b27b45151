#include "target/folder_tower.h"

#include <algorithm>

#include "source/tower.h"
#include "target/formats.h"

namespace bitwright {
namespace {

std::string mlx_name(const Source& source, std::string name) {
  const auto& [prefix, stand_in] = tower_formats_of(source).mlx_prefix;
  return name.starts_with(prefix) ? name.replace(0, prefix.size(), stand_in) : name;
}

}  // namespace

std::vector<std::int64_t> TowerPlace::axes() const {
  std::vector<std::int64_t> axes = tensor->stored->shape;
  if (channels_last) std::rotate(axes.begin() + 1, axes.begin() + 2, axes.end());
  return axes;
}

std::vector<float> TowerPlace::values() const {
  std::vector<float> stored = tensor->read();
  if (!channels_last) return stored;
  const std::int64_t channels = tensor->stored->shape[1];
  const std::int64_t taps = std::ssize(stored) / tensor->stored->shape[0] / channels;
  std::vector<float> moved(stored.size());
  for (std::int64_t i = 0; i < std::ssize(stored); ++i) {
    const std::int64_t within = i % (channels * taps);
    moved[i - within + within % taps * channels + within / taps] = stored[i];
  }
  return moved;
}

TowerPlaces source_tower_places(const Source& source, std::span<const Codec> codecs, int ranks) {
  TowerPlaces places;
  for (const TowerTensor& tensor : source.tower()) {
    TowerPlace& entry = places.emplace_back(&tensor);
    entry.place.name = std::string(source.wrapper()->tower_prefix) + tensor.name;
    if (!is_projection(tensor)) continue;
    const Shape shape{tensor.stored->shape[0], tensor.stored->shape[1]};
    const auto fitting = std::ranges::find_if(codecs, [&](const Codec& codec) {
      return shape.cols % (std::int64_t{codec.group} * ranks) == 0;
    });
    entry.place.shape = shape;
    if (fitting != codecs.end()) entry.codec = *fitting;
  }
  return places;
}

TowerPlaces mlx_tower_places(const Source& source, std::span<const Codec> codecs) {
  TowerPlaces places = source_tower_places(source, codecs);
  for (TowerPlace& entry : places) {
    const TowerTensor& tensor = *entry.tensor;
    entry.place.name = mlx_name(source, tensor.name);
    entry.channels_last = tensor.stored->shape.size() > 2 && tensor.name.ends_with(".weight");
  }
  return places;
}

}  // namespace bitwright
