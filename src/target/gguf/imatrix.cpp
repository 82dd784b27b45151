#include "target/gguf/imatrix.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "target/gguf/file.h"

namespace bitwright::gguf {
namespace {

std::vector<float> floats_in(std::span<const std::byte> bytes) {
  std::vector<float> values(bytes.size() / sizeof(float));
  std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

// Each tensor has NAME.in_sum2, and NAME.counts, which only scales each expert's sums.
Imatrix read_as_gguf(const fs::path& path) {
  constexpr std::string_view kSums = ".in_sum2";
  const File file = open_file(path);
  Imatrix found;
  for (const auto& [record, bytes] : file.tensors) {
    if (record.name.ends_with(kSums) && record.type.name == "f32")
      found[record.name.substr(0, record.name.size() - kSums.size())] = floats_in(bytes);
  }
  return found;
}

// A count of entries; then each one's name with its length, a count of calls, and its floats with
// their number. Every count is an i32.
Imatrix read_older(std::span<const std::byte> rest, const fs::path& path) {
  const auto take = [&](std::int64_t size) {
    if (size < 0 || size > std::ssize(rest))
      refuse("{} is not an imatrix, or is cut short", path.string());
    return std::exchange(rest, rest.subspan(size)).first(size);
  };
  const auto count = [&] {
    std::int32_t value = 0;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return std::int64_t{value};
  };
  Imatrix found;
  for (std::int64_t left = count(); left > 0; --left) {
    const auto name = take(count());
    count();
    found[{reinterpret_cast<const char*>(name.data()), name.size()}] = floats_in(take(4 * count()));
  }
  return found;
}

}  // namespace

Imatrix read_imatrix(const fs::path& path) {
  const MappedFile file(path);
  const std::string_view start(reinterpret_cast<const char*>(file.bytes().data()),
                               file.bytes().size());
  Imatrix found = start.starts_with(kMagic) ? read_as_gguf(path) : read_older(file.bytes(), path);
  if (found.empty()) refuse("{} holds no importances; llama-imatrix writes them", path.string());
  for (const auto& [name, values] : found) {
    if (!std::ranges::all_of(values, [](float x) { return x >= 0 && std::isfinite(x); }))
      refuse("{} is damaged: the importances of {:?} are negative or not finite", path.string(),
             name);
  }
  return found;
}

}  // namespace bitwright::gguf
