#pragma once

#include "source/mixers/mixer.h"

namespace bitwright {

enum class Activation : std::uint8_t {
  Silu,
  GeluTanh,
  SquaredRelu,  ///< of up x alone: there is no gate
  /// g sigmoid(1.702 g) (u + 1), with the gate's g at most 7 and up's u within 7 of zero
  ClampedSwiglu,
};

/// down(activation(gate x) * up x): a dense MLP, a shared expert or a routed one.
struct Mlp {
  static constexpr Kind kWriter = Kind::Down;

  std::int64_t width = 0;
  Activation activation = Activation::Silu;

  [[nodiscard]] bool is_gated() const { return activation != Activation::SquaredRelu; }

  [[nodiscard]] std::optional<Shape> shape(Kind kind, std::int64_t hidden) const {
    if (kind == Kind::Gate || kind == Kind::Up) return Shape{width, hidden};
    return kind == kWriter ? std::optional(Shape{hidden, width}) : std::nullopt;
  }

  [[nodiscard]] Wiring wiring(Site at, const Weights& /*weights*/) const {
    Wiring wiring{.stages = {{.readers = {at(Kind::Up)}}, {.readers = {at(kWriter)}}},
                  .float_readers = {at(Kind::SharedGate)}};
    if (is_gated()) wiring.stages.front().readers = {at(Kind::Gate), at(Kind::Up)};
    const bool linear_in_up = activation == Activation::Silu || activation == Activation::GeluTanh;
    if (linear_in_up) wiring.stages.back().producer = at(Kind::Up);
    return wiring;
  }

  [[nodiscard]] static CacheUse cache() { return {}; }
  [[nodiscard]] WorkingSet work(std::int64_t hidden) const;

  [[nodiscard]] at::Tensor forward(const Pass& pass, std::size_t stage) const;
};

}  // namespace bitwright
