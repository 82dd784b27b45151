#pragma once

#include "source/mixers/mixer.h"

namespace bitwright {

/// c x convolution(b x u), where MixerInput has the rows of b, of c and of u.
struct ShortConvolution {
  static constexpr Kind kWriter = Kind::MixerOutput;

  std::int64_t channels = 0;
  std::int64_t taps = 0;

  [[nodiscard]] std::optional<Shape> shape(Kind kind, std::int64_t hidden) const {
    switch (kind) {
      case Kind::MixerInput: return Shape{3 * channels, hidden};
      case Kind::Convolution: return Shape{channels, taps};
      case Kind::MixerOutput: return Shape{hidden, channels};
      default: return std::nullopt;
    }
  }

  [[nodiscard]] static Wiring wiring(Site at, const Weights& /*weights*/) {
    return {.stages = {{.readers = {at(Kind::MixerInput)}}, {.readers = {at(kWriter)}}},
            .floats = {at(Kind::Convolution)}};
  }

  [[nodiscard]] CacheUse cache() const { return {.state_floats = (taps - 1) * channels}; }

  [[nodiscard]] WorkingSet work(std::int64_t hidden) const;
  [[nodiscard]] at::Tensor forward(const Pass& pass, std::size_t stage) const;
};

}  // namespace bitwright
