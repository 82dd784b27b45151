#include "source/views.h"

namespace bitwright {
namespace {

// LatentUp has each head's key rows and then its value rows.
void split_layer(int layer, const LatentAttention& latent, Binding& binding) {
  const auto tensor = binding.tensors.extract({layer, Kind::LatentUp});
  const Location whole = binding.locations.extract({layer, Kind::LatentUp}).mapped();
  const std::int64_t stride = latent.key_width + latent.value_width;
  for (const Kind kind : {Kind::KeyUp, Kind::ValueUp}) {
    const Role role{layer, kind};
    Location& part = binding.locations[role] = whole;
    part.shape = shape_of(role, binding.architecture);
    if (kind == Kind::ValueUp) {
      part.rows = part.update_rows =
          RowMap::strided(part.shape.rows, latent.key_width, latent.value_width, stride);
    } else {
      part.transposed = true;
      part.pieces = latent.heads;
      part.stride = stride;
      part.update.rows.piece_step = stride * part.update.rows.step;
      std::swap(part.update.rows, part.update.cols);
    }
    SourceTensor& listed = binding.tensors[role] = tensor.mapped();
    listed.part = to_string(Role{.kind = kind});
    listed.shape = part.shape;
  }
}

// For an axis that has, from `start` on, `width` entries for each value head.
RowMap tiled(const DeltaRule& delta, std::int64_t start, std::int64_t width) {
  return {start + delta.value_heads * width, [&](std::int64_t index) {
            if (index < start) return index;
            const std::int64_t tile = (index - start) / width;
            const std::int64_t head =
                tile % delta.key_heads * (delta.value_heads / delta.key_heads) +
                tile / delta.key_heads;
            return index + (head - tile) * width;
          }};
}

void tile_layer(int layer, const DeltaRule& delta, Binding& binding) {
  const auto reorder_rows = [&](Kind kind, const RowMap& order) {
    Location& location = binding.locations.at({layer, kind});
    for (RowMap* map : {&location.rows, &location.update_rows})
      *map = RowMap(location.shape.rows, [&](std::int64_t row) { return (*map)(order(row)); });
  };
  const RowMap heads = tiled(delta, 0, 1);
  const RowMap channels = tiled(delta, 0, delta.value_width);
  const RowMap after_keys = tiled(delta, 2 * delta.key_channels(), delta.value_width);
  reorder_rows(Kind::DeltaInput, after_keys);
  reorder_rows(Kind::Convolution, after_keys);
  reorder_rows(Kind::DeltaGate, channels);
  reorder_rows(Kind::DeltaBeta, heads);
  reorder_rows(Kind::DeltaAlpha, heads);
  binding.locations.at({layer, Kind::Decay}).columns = heads;
  binding.locations.at({layer, Kind::Step}).columns = heads;
  binding.locations.at({layer, Kind::DeltaOutput}).columns = channels;
}

}  // namespace

void split_latent(Binding& binding) {
  for (int layer = 0; layer < std::ssize(binding.architecture.stack); ++layer) {
    if (const auto* latent = binding.architecture.find<LatentAttention>(layer))
      split_layer(layer, *latent, binding);
  }
}

void tile_value_heads(Binding& binding) {
  for (int layer = 0; layer < binding.architecture.layers; ++layer) {
    if (const auto* delta = binding.architecture.find<DeltaRule>(layer))
      tile_layer(layer, *delta, binding);
  }
}

}  // namespace bitwright
