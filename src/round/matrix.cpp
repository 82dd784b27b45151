#include "round/matrix.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "codec/small_floats.h"

namespace bitwright {

void refuse_matrix(const NamedWeights& source, Role role, const InputError& cause) {
  refuse("cannot round {}: {}; give it a wider type with --pin", source.tensors().at(role).label(),
         cause.what());
}

ScaleSharers::ScaleSharers(const RoundingPlan& plan) {
  for (const std::vector<Role>& set : plan.units) {
    for (const Role role : set) sets_[role] = &set;
  }
}

std::vector<Role> ScaleSharers::of(Role role) const {
  const auto found = sets_.find(role);
  return found == sets_.end() ? std::vector{role} : *found->second;
}

std::optional<Quantized> rows_as_stored(const NamedWeights& source, Role role, const Codec& codec,
                                        std::int64_t first, std::int64_t rows) {
  if (!codec.is_mxfp4() || !source.tensors().at(role).mxfp4) return std::nullopt;
  const auto [codes, exponents] = source.checkpoint()->read_mxfp4(role, first, rows);
  return from_small_floats(codec, source.shape(role).cols, codes, exponents);
}

WeightError weight_error(std::span<const float> source, std::span<const float> decoded) {
  // Short float sums in separate lanes vectorize; their totals are kept in double.
  constexpr std::size_t kLanes = 8;
  constexpr std::size_t kStretch = 1024;
  WeightError total;
  std::size_t i = 0;
  for (; i + kStretch <= source.size(); i += kStretch) {
    std::array<std::array<float, kLanes>, 3> sums{};
    for (std::size_t j = i; j < i + kStretch; j += kLanes) {
      for (std::size_t lane = 0; lane < kLanes; ++lane) {
        const float w = source[j + lane];
        const float q = decoded[j + lane];
        sums[0][lane] += w * w;
        sums[1][lane] += q * q;
        sums[2][lane] += (w - q) * (w - q);
      }
    }
    for (std::size_t lane = 0; lane < kLanes; ++lane) {
      total += {.source = sums[0][lane], .decoded = sums[1][lane], .error = sums[2][lane]};
    }
  }
  for (; i < source.size(); ++i) {
    const double w = source[i];
    const double q = decoded[i];
    total += {.source = w * w, .decoded = q * q, .error = (w - q) * (w - q)};
  }
  return total;
}

WeightError& operator+=(WeightError& sum, const WeightError& more) {
  sum.source += more.source;
  sum.decoded += more.decoded;
  sum.error += more.error;
  return sum;
}

}  // namespace bitwright
