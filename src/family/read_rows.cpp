#include "family/read_rows.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"

namespace bitwright {
namespace {

// Few enough values that they are checked while still in the first-level cache.
constexpr std::int64_t kChunk = 4096;

// No early exit, so that the loop vectorises.
bool all_finite(std::span<const float> values) {
  int bad = 0;
  for (const float value : values) {
    bad |= static_cast<int>(!(std::abs(value) <= std::numeric_limits<float>::max()));
  }
  return bad == 0;
}

[[noreturn]] void refuse_non_finite(const SourceTensor& tensor, std::int64_t first,
                                    std::span<const float> values) {
  const auto bad = std::ranges::find_if(values, [](float value) { return !std::isfinite(value); });
  const std::int64_t index = first + (bad - values.begin());
  refuse("{} holds {} at index {} (row {}, column {}); the checkpoint is damaged", tensor.name,
         std::isnan(*bad) ? "a NaN" : "an infinity", index, index / tensor.shape.cols,
         index % tensor.shape.cols);
}

}  // namespace

void read_rows(const Checkpoint& checkpoint, const SourceTensor& tensor, std::int64_t first_row,
               std::span<float> values) {
  const auto [rows, cols] = tensor.shape;
  const std::int64_t count = std::ssize(values);
  if (first_row < 0 || count % cols != 0 || count / cols > rows - first_row) {
    fail("{} values from row {} are not whole rows of {}", count, first_row, tensor.name);
  }
  const std::int64_t width = byte_width(tensor.type);
  const std::int64_t first = (tensor.first_row + first_row) * cols;
  const auto bytes = checkpoint.at(tensor.name).bytes.subspan(first * width, count * width);
  for (std::int64_t done = 0; done < count; done += kChunk) {
    const auto chunk = values.subspan(done, std::min(kChunk, count - done));
    load_floats(tensor.type, bytes.subspan(done * width), chunk);
    if (!all_finite(chunk)) refuse_non_finite(tensor, first + done, chunk);
  }
  release_pages(bytes);
}

}  // namespace bitwright
