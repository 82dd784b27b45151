#include "codec/quantized.h"

#include <algorithm>
#include <array>

#include "base/parallel.h"
#include "codec/rotation.h"

namespace bitwright {
namespace {

template <class LevelOf>
void decode_rows(const Quantized& quantized, std::span<float> weights, LevelOf level_of) {
  constexpr std::int64_t kRowsInTask = 64;
  const std::int64_t cols = quantized.cols;
  const std::int64_t width = quantized.codec.group_width(cols);
  const std::int64_t groups = quantized.codec.groups_in_row(cols);
  parallel_for_runs(quantized.rows, kRowsInTask, [&](std::int64_t row, std::int64_t end) {
    for (; row < end; ++row) {
      for (std::int64_t group = 0; group < groups; ++group) {
        const float scale = quantized.scales[row * groups + group];
        const float offset = quantized.offsets[row * groups + group];
        const std::int64_t first = row * cols + group * width;
        const std::uint8_t* codes = &quantized.codes[first];
        std::transform(codes, codes + std::min(width, cols - group * width), &weights[first],
                       [=](std::uint8_t code) { return scale * level_of(code) + offset; });
      }
    }
  });
}

}  // namespace

Quantized some_rows(const Quantized& all, std::int64_t first, std::int64_t count) {
  const auto cut = [&]<class T>(const std::vector<T>& whole) {
    const std::int64_t width = std::ssize(whole) / all.rows;
    return std::vector<T>(whole.begin() + first * width, whole.begin() + (first + count) * width);
  };
  return {.codec = all.codec,
          .rows = count,
          .cols = all.cols,
          .values = cut(all.values),
          .codes = cut(all.codes),
          .scales = cut(all.scales),
          .offsets = cut(all.offsets),
          .block_scales = cut(all.block_scales),
          .block_offsets = cut(all.block_offsets),
          .global_scale = all.global_scale};
}

void decode(const Quantized& quantized, std::span<float> weights) {
  const Levels& levels = quantized.codec.levels;
  if (quantized.codec.plain) {
    std::ranges::copy(quantized.values, weights.begin());
  } else if (levels.kind == Levels::Kind::Integer) {
    decode_rows(quantized, weights, [low = levels.low](int code) { return low + code; });
  } else {
    std::array<float, 256> table{};
    for (int code = 0; code < 256; ++code) table[code] = from_e4m3(code);
    std::ranges::copy(levels.table, table.begin());
    decode_rows(quantized, weights, [&](int code) { return table[code]; });
  }
  if (const auto& rotation = quantized.codec.rotation) unrotate(*rotation, weights, quantized.cols);
}

}  // namespace bitwright
