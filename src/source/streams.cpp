#include "source/streams.h"

namespace bitwright {

std::vector<std::int64_t> NgramMemory::rows_of(std::span<const std::int64_t> ids) const {
  const std::int64_t each = hashes() / (order() - 1);
  std::vector<std::int64_t> found;
  found.reserve(ids.size() * sizes.size());
  for (std::int64_t now = 0; now < std::ssize(ids); ++now) {
    std::int64_t mixed = ids[now] * multipliers[0];
    bool ended = false;
    for (std::int64_t back = 1; back < order(); ++back) {
      ended = ended || back > now || ids[now - back] == end_of_text;
      mixed ^= (ended ? end_of_text : ids[now - back]) * multipliers[back];
      for (std::int64_t hash = (back - 1) * each; hash < back * each; ++hash)
        found.push_back(mixed % sizes[hash] + offsets[hash]);
    }
  }
  return found;
}

}  // namespace bitwright
