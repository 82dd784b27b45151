#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "base/error.h"
#include "base/parallel.h"
#include "codec/ggml.h"
#include "codec/ggml_layout.h"

namespace bitwright {
namespace {

// Blocks run on from row to row, so work is cut into tiles that stay in the first-level cache.
constexpr std::int64_t kTileWeights = 8192;

// Calls body(first weight, weights, their bytes) for each tile, on all threads.
template <class Byte, class Body>
void for_each_tile(const Codec& codec, std::int64_t weights, std::span<Byte> bytes, Body body) {
  const GgmlType& type = ggml_type(codec);
  if (weights % type.block != 0 || type.bytes(weights) != std::ssize(bytes)) {
    fail("{} weights of {} do not take {} bytes", weights, codec.name, bytes.size());
  }
  parallel_for((weights + kTileWeights - 1) / kTileWeights, [&](std::int64_t tile) {
    const std::int64_t first = tile * kTileWeights;
    const std::int64_t count = std::min(kTileWeights, weights - first);
    body(first, count, bytes.subspan(type.bytes(first), type.bytes(count)));
  });
}

// A layout, and what follows from it.
class BlockCoder {
 public:
  explicit BlockCoder(const Codec& codec)
      : layout_(find_layout(codec)),
        codec_(layout_.codec),
        groups_(codec_.block / codec_.group),
        nested_(codec_.scale == ScaleKind::Nested),
        has_offset_(codec_.offset != OffsetKind::None),
        code_block_{.values = codec_.block, .bytes = ggml_type(codec_).block_bytes},
        step_block_{.values = 2 * groups_, .bytes = code_block_.bytes},
        step_zero_(layout_.steps.empty() || layout_.steps[0].width == 8 ? 0 : -codec_.step_low) {}

  void pack(const Quantized& quantized, std::int64_t first, std::span<std::byte> bytes) const {
    const std::int64_t blocks = std::ssize(bytes) / code_block_.bytes;
    std::ranges::fill(bytes, std::byte{0});
    pack_codes(std::span(quantized.codes).subspan(first, blocks * codec_.block), bytes);

    const std::vector<float>& scales = nested_ ? quantized.block_scales : quantized.scales;
    const std::vector<float>& offsets = nested_ ? quantized.block_offsets : quantized.offsets;
    std::vector<std::uint8_t> steps(blocks * step_block_.values);
    for (std::int64_t i = 0; i < blocks; ++i) {
      const std::int64_t block = first / codec_.block + i;
      std::byte* out = &bytes[i * code_block_.bytes];
      store_half(scales[block], out + layout_.scale_at);
      if (has_offset_) store_half(offsets[block], out + layout_.offset_at);
      if (nested_) recover_steps(quantized, block, &steps[i * step_block_.values]);
    }
    for (const BitField& field : layout_.steps) pack_field(field, step_block_, steps, bytes);
  }

  // Every product here is exact in float32, so only the one addition rounds, as it does in ggml.
  void decode(std::span<const std::byte> bytes, std::span<float> weights) const {
    const std::int64_t blocks = std::ssize(bytes) / code_block_.bytes;
    std::vector<std::uint8_t> codes(weights.size());
    std::vector<std::uint8_t> steps(blocks * step_block_.values);
    for (const BitField& field : layout_.codes) unpack_field(field, code_block_, bytes, codes);
    for (const BitField& field : layout_.steps) unpack_field(field, step_block_, bytes, steps);
    look_up_levels(codes, weights);

    for (std::int64_t i = 0; i < blocks; ++i) {
      const std::byte* in = &bytes[i * code_block_.bytes];
      const std::uint8_t* step = &steps[i * step_block_.values];
      const float block_scale = load_half(in + layout_.scale_at);
      // Adding -0 changes nothing, not even the sign of a zero.
      const float block_offset = has_offset_ ? load_half(in + layout_.offset_at) : -0.0F;
      for (int group = 0; group < groups_; ++group) {
        const float scale = nested_ ? block_scale * step_value(step[group]) : block_scale;
        const float offset = codec_.offset == OffsetKind::Nested
                                 ? -(block_offset * step_value(step[groups_ + group]))
                                 : block_offset;
        for (float& weight : weights.subspan((i * groups_ + group) * codec_.group, codec_.group)) {
          weight = scale * weight + offset;
        }
      }
    }
  }

 private:
  static const GgmlLayout& find_layout(const Codec& codec) {
    for (const GgmlLayout& layout : ggml_layouts()) {
      if (layout.codec.name == codec.name) return layout;
    }
    fail("{} has no ggml block layout", codec.name);
  }

  static void store_half(float value, std::byte* out) {
    const std::uint16_t bits = to_f16(value);
    if (from_f16(bits) != value || std::isinf(value)) fail("the scale {} is not an F16", value);
    std::memcpy(out, &bits, sizeof bits);
  }

  static float load_half(const std::byte* in) {
    std::uint16_t bits = 0;
    std::memcpy(&bits, in, sizeof bits);
    return from_f16(bits);
  }

  void pack_codes(std::span<const std::uint8_t> codes, std::span<std::byte> bytes) const {
    const int zero = codec_.bits == 8 ? static_cast<int>(-codec_.levels.low) : 0;
    std::vector<std::uint8_t> stored(codes.begin(), codes.end());
    for (std::uint8_t& code : stored) code = static_cast<std::uint8_t>(code - zero);
    for (const BitField& field : layout_.codes) pack_field(field, code_block_, stored, bytes);
  }

  void look_up_levels(std::span<const std::uint8_t> codes, std::span<float> levels) const {
    const float* table = codec_.levels.table.data();
    const float low = codec_.bits == 8 ? 0 : codec_.levels.low;
    if (codec_.levels.kind == Levels::Kind::Table) {
      std::ranges::transform(codes, levels.begin(), [=](std::uint8_t code) { return table[code]; });
    } else {
      std::ranges::transform(codes, levels.begin(), [=](std::uint8_t code) {
        return static_cast<float>(static_cast<std::int8_t>(code)) + low;
      });
    }
  }

  [[nodiscard]] float step_value(std::uint8_t stored) const {
    return static_cast<float>(static_cast<std::int8_t>(stored) - step_zero_);
  }

  // Fails unless `value` is a legal step times `unit`: the file would hold other weights.
  [[nodiscard]] std::uint8_t stored_step(float value, float unit) const {
    const float step = unit == 0 ? 0 : value / unit;
    const bool legal =
        step >= static_cast<float>(codec_.step_low) && step <= static_cast<float>(codec_.step_high);
    const int whole = legal ? static_cast<int>(step) : 0;
    if (static_cast<float>(whole) * unit != value) {
      fail("{} cannot store {} in steps of {}", codec_.name, value, unit);
    }
    return static_cast<std::uint8_t>(whole + step_zero_);
  }

  void recover_steps(const Quantized& quantized, std::int64_t block, std::uint8_t* steps) const {
    for (int group = 0; group < groups_; ++group) {
      const std::int64_t at = block * groups_ + group;
      steps[group] = stored_step(quantized.scales[at], quantized.block_scales[block]);
      if (!has_offset_) continue;
      steps[groups_ + group] = stored_step(-quantized.offsets[at], quantized.block_offsets[block]);
    }
  }

  const GgmlLayout& layout_;
  const Codec& codec_;
  int groups_;
  bool nested_;
  bool has_offset_;
  BlockSize code_block_;
  BlockSize step_block_;
  int step_zero_;  // the stored value that stands for a step of 0
};

}  // namespace

void pack_ggml(const Quantized& quantized, std::span<std::byte> bytes) {
  const Codec& codec = quantized.codec;
  const std::int64_t weights = quantized.rows * quantized.cols;
  if (const auto type = codec.plain) {
    for_each_tile(codec, weights, bytes, [&](std::int64_t first, std::int64_t count, auto tile) {
      store_floats(*type, std::span(quantized.values).subspan(first, count), tile);
    });
    return;
  }
  const BlockCoder coder(codec);
  for_each_tile(codec, weights, bytes, [&](std::int64_t first, std::int64_t /*count*/, auto tile) {
    coder.pack(quantized, first, tile);
  });
}

void decode_ggml(const Codec& codec, std::span<const std::byte> bytes, std::span<float> weights) {
  const std::int64_t total = std::ssize(weights);
  if (const auto type = codec.plain) {
    for_each_tile(codec, total, bytes, [&](std::int64_t first, std::int64_t count, auto tile) {
      load_floats(*type, tile, weights.subspan(first, count));
    });
    return;
  }
  const BlockCoder coder(codec);
  for_each_tile(codec, total, bytes, [&](std::int64_t first, std::int64_t count, auto tile) {
    coder.decode(tile, weights.subspan(first, count));
  });
}

}  // namespace bitwright
