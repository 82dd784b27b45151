#include <ggml.h>

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "base/parallel.h"
#include "codec/ggml.h"
#include "codec/ggml_codebooks.h"
#include "codec/ggml_layout.h"
#include "codec/small_floats.h"

namespace bitwright {
namespace {

// Blocks run on from row to row, so work is cut into tiles that stay in the first-level cache.
constexpr std::int64_t kTileWeights = 8192;

// Calls body(first weight, weights, their bytes) for each tile, on all threads.
template <class Byte, class Body>
void for_each_tile(const GgmlType& type, std::int64_t weights, std::span<Byte> bytes, Body body) {
  if (weights % type.block != 0 || type.bytes(weights) != std::ssize(bytes)) {
    fail("{} weights of {} do not take {} bytes", weights, type.name, bytes.size());
  }
  parallel_for((weights + kTileWeights - 1) / kTileWeights, [&](std::int64_t tile) {
    const std::int64_t first = tile * kTileWeights;
    const std::int64_t count = std::min(kTileWeights, weights - first);
    body(first, count, bytes.subspan(type.bytes(first), type.bytes(count)));
  });
}

// The ggml that we link may be older than this type: an F16, and 64 codes that count up from -1.
void decode_q2_0(const void* blocks, float* weights, std::int64_t count) {
  const auto* block = static_cast<const std::uint8_t*>(blocks);
  for (const float* end = weights + count; weights < end; block += 18) {
    const float scale = from_f16(static_cast<std::uint16_t>(block[0] | block[1] << 8));
    for (int j = 0; j < 64; ++j)
      *weights++ = static_cast<float>((block[2 + j / 4] >> 2 * (j % 4) & 3) - 1) * scale;
  }
}

// Null if there is none.
ggml_to_float_t decoder_of(const GgmlType& type) {
  if (type.name == "Q2_0") return decode_q2_0;
  return ggml_get_type_traits(static_cast<enum ggml_type>(type.id))->to_float;
}

// A layout, and what follows from it.
class BlockPacker {
 public:
  explicit BlockPacker(const Codec& codec)
      : layout_(find_layout(codec)),
        codec_(layout_.codec),
        groups_(codec_.block / codec_.group),
        nested_(codec_.has_block_scales()),
        has_offset_(codec_.has_offsets()),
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
      if (codec_.has_byte_scales()) {
        for (int group = 0; group < groups_; ++group)
          out[layout_.scale_at + group] = scale_byte(codec_, scales[block * groups_ + group]);
      } else {
        store_half(scales[block], out + layout_.scale_at);
      }
      if (has_offset_) store_half(offsets[block], out + layout_.offset_at);
      if (nested_) recover_steps(quantized, block, &steps[i * step_block_.values]);
    }
    for (const BitField& field : layout_.steps) pack_field(field, step_block_, steps, bytes);
  }

 private:
  static const GgmlLayout& find_layout(const Codec& codec) {
    for (const GgmlLayout& layout : ggml_layouts()) {
      if (layout.codec.name == codec.name) return layout;
    }
    fail("{} has no ggml block layout", codec.name);
  }

  void pack_codes(std::span<const std::uint8_t> codes, std::span<std::byte> bytes) const {
    const int zero = codec_.bits == 8 ? static_cast<int>(-codec_.levels.low) : 0;
    std::vector<std::uint8_t> stored(codes.begin(), codes.end());
    for (std::uint8_t& code : stored) code = static_cast<std::uint8_t>(code - zero);
    if (codec_.has_byte_scales()) std::ranges::transform(stored, stored.begin(), to_e2m1);
    for (const BitField& field : layout_.codes) pack_field(field, code_block_, stored, bytes);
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
    for_each_tile(ggml_type(codec), weights, bytes,
                  [&](std::int64_t first, std::int64_t count, auto tile) {
                    store_floats(*type, std::span(quantized.values).subspan(first, count), tile);
                  });
    return;
  }
  if (codec.codebook != nullptr) {
    for_each_tile(ggml_type(codec), weights, bytes,
                  [&](std::int64_t first, std::int64_t /*count*/, auto tile) {
                    pack_codebook_blocks(quantized, first, tile);
                  });
    return;
  }
  const BlockPacker packer(codec);
  for_each_tile(ggml_type(codec), weights, bytes,
                [&](std::int64_t first, std::int64_t /*count*/, auto tile) {
                  packer.pack(quantized, first, tile);
                });
}

bool is_decodable(const GgmlType& type) {
  return type.id == GGML_TYPE_F32 || decoder_of(type) != nullptr;
}

void decode_ggml(const GgmlType& type, std::span<const std::byte> bytes, std::span<float> weights) {
  const auto decode_tile = [&](std::int64_t first, std::int64_t count, auto tile) {
    if (type.id == GGML_TYPE_F32)
      return load_floats(FloatType::F32, tile, weights.subspan(first, count));
    // A file may place a tensor at any byte, but ggml reads its blocks as structs.
    const std::vector<std::byte> aligned(tile.begin(), tile.end());
    decoder_of(type)(aligned.data(), &weights[first], count);
  };
  for_each_tile(type, std::ssize(weights), bytes, decode_tile);
}

}  // namespace bitwright
