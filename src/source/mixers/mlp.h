#pragma once

#include "source/mixers/mixer.h"

namespace bitwright {

enum class Activation : std::uint8_t { Silu, GeluTanh };

/// down(activation(gate x) * up x): a dense MLP, a shared expert or a routed one.
struct Mlp {
  static constexpr Kind kWriter = Kind::Down;

  std::int64_t width = 0;
  Activation activation = Activation::Silu;

  [[nodiscard]] std::optional<Shape> shape(Kind kind, std::int64_t hidden) const {
    if (kind == Kind::Gate || kind == Kind::Up) return Shape{width, hidden};
    return kind == kWriter ? std::optional(Shape{hidden, width}) : std::nullopt;
  }

  [[nodiscard]] Wiring wiring(Site at, const Weights& /*weights*/) const {
    return {.stages = {{.readers = {at(Kind::Gate), at(Kind::Up)}},
                       {.readers = {at(kWriter)}, .producer = at(Kind::Up)}},
            .float_readers = {at(Kind::SharedGate)}};
  }

  [[nodiscard]] static CacheUse cache() { return {}; }
  [[nodiscard]] WorkingSet work() const { return {}; }

  [[nodiscard]] at::Tensor forward(const Pass& pass, std::size_t stage) const;
};

}  // namespace bitwright
