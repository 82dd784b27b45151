#pragma once

#include "source/mixers/mixer.h"

namespace bitwright {

/// Linear attention by the gated delta rule.
struct DeltaRule {
  static constexpr Kind kWriter = Kind::DeltaOutput;

  std::int64_t key_heads = 0;
  std::int64_t value_heads = 0;
  std::int64_t key_width = 0;
  std::int64_t value_width = 0;
  std::int64_t taps = 0;      ///< of the causal convolution
  bool sigmoid_gate = false;  ///< on the output, in place of SiLU

  [[nodiscard]] std::int64_t key_channels() const { return key_heads * key_width; }
  [[nodiscard]] std::int64_t value_channels() const { return value_heads * value_width; }
  [[nodiscard]] std::int64_t convolved() const { return 2 * key_channels() + value_channels(); }

  [[nodiscard]] std::optional<Shape> shape(Kind kind, std::int64_t hidden) const {
    switch (kind) {
      case Kind::DeltaInput: return Shape{convolved(), hidden};
      case Kind::DeltaGate: return Shape{value_channels(), hidden};
      case Kind::DeltaBeta:
      case Kind::DeltaAlpha: return Shape{value_heads, hidden};
      case Kind::Convolution: return Shape{convolved(), taps};
      case Kind::Decay:
      case Kind::Step: return Shape{1, value_heads};
      case Kind::MixerNorm: return Shape{1, value_width};
      case Kind::DeltaOutput: return Shape{hidden, value_channels()};
      default: return std::nullopt;
    }
  }

  [[nodiscard]] static Wiring wiring(Site at, const Weights& /*weights*/) {
    return {
        .stages = {{.readers = {at(Kind::DeltaInput), at(Kind::DeltaGate), at(Kind::DeltaBeta),
                                at(Kind::DeltaAlpha)}},
                   {.readers = {at(kWriter)}}},
        .floats = {at(Kind::Convolution), at(Kind::Decay), at(Kind::Step), at(Kind::MixerNorm)}};
  }

  [[nodiscard]] CacheUse cache() const {
    return {.state_floats = value_channels() * key_width + (taps - 1) * convolved()};
  }

  [[nodiscard]] WorkingSet work(std::int64_t hidden) const;

  [[nodiscard]] at::Tensor forward(const Pass& pass, std::size_t stage) const;
};

}  // namespace bitwright
