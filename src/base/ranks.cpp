#include "base/ranks.h"

#include <algorithm>
#include <numeric>

namespace bitwright {

Windows Share::of(const Windows& all) const {
  const auto start = [&](int part) {
    return all.ids.begin() + Share{part, count}.first_of(all.count()) * all.length;
  };
  return {.length = all.length, .ids = {start(index), start(index + 1)}};
}

std::vector<Json> Ranks::gather(const Json& value) const {
  if (count() == 1) return std::vector<Json>(1, value);
  const std::vector<std::uint8_t> sent = Json::to_cbor(value);  // which keeps infinities
  std::vector<std::int64_t> starts(count() + 1);
  starts[own.index + 1] = std::ssize(sent);
  merge(std::as_writable_bytes(std::span(starts)));
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<std::uint8_t> received(starts.back());
  std::ranges::copy(sent, received.begin() + starts[own.index]);
  merge(std::as_writable_bytes(std::span(received)));
  std::vector<Json> values(count());
  for (int i = 0; i < count(); ++i)
    values[i] = Json::from_cbor(received.begin() + starts[i], received.begin() + starts[i + 1]);
  return values;
}

void Ranks::sum(std::span<float> values) const {
  if (count() > 1) exchange->sum(values);
}

void Ranks::sum(std::span<double> values) const {
  if (count() > 1) exchange->sum(values);
}

float Ranks::largest(float value) const {
  if (count() > 1) exchange->maximum({&value, 1});
  return value;
}

void Ranks::copy_from_leader(std::span<float> values) const {
  if (!leads()) std::ranges::fill(values, 0);
  merge(std::as_writable_bytes(values));
}

void Ranks::merge(std::span<std::byte> bytes) const {
  if (count() > 1) exchange->bitwise_or(bytes);
}

}  // namespace bitwright
