#pragma once

#include "source/mixers/mixer.h"

namespace bitwright {

/// Mamba-2. MixerInput has the rows of a gate z; of u, B and C, which are convolved; and of each
/// head's step. The heads of a group share B and C.
struct Mamba {
  static constexpr Kind kWriter = Kind::MixerOutput;

  std::int64_t heads = 0;
  std::int64_t width = 0;  ///< of a head
  std::int64_t groups = 0;
  std::int64_t state = 0;  ///< the width of B and C
  std::int64_t taps = 0;

  [[nodiscard]] std::int64_t channels() const { return heads * width; }
  [[nodiscard]] std::int64_t convolved() const { return channels() + 2 * groups * state; }

  [[nodiscard]] std::optional<Shape> shape(Kind kind, std::int64_t hidden) const {
    switch (kind) {
      case Kind::MixerInput: return Shape{channels() + convolved() + heads, hidden};
      case Kind::Convolution: return Shape{convolved(), taps};
      case Kind::Decay:
      case Kind::Step:
      case Kind::Skip: return Shape{1, heads};
      case Kind::MixerNorm: return Shape{1, channels()};
      case Kind::MixerOutput: return Shape{hidden, channels()};
      default: return std::nullopt;
    }
  }

  [[nodiscard]] static Wiring wiring(Site at, const Weights& /*weights*/) {
    return {.stages = {{.readers = {at(Kind::MixerInput)}}, {.readers = {at(kWriter)}}},
            .floats = {at(Kind::Convolution), bias_of(at(Kind::Convolution)), at(Kind::Decay),
                       at(Kind::Step), at(Kind::Skip), at(Kind::MixerNorm)}};
  }

  [[nodiscard]] CacheUse cache() const {
    return {.state_floats = channels() * state + (taps - 1) * convolved()};
  }

  [[nodiscard]] WorkingSet work(std::int64_t hidden) const;
  [[nodiscard]] at::Tensor forward(const Pass& pass, std::size_t stage) const;
};

}  // namespace bitwright
