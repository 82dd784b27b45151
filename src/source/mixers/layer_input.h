#pragma once

#include "source/mixers/mixer.h"

namespace bitwright {

/// An MLP whose second factor is an input that the tokens bring to this layer alone.
struct LayerInput {
  static constexpr Kind kWriter = Kind::LayerOutput;

  std::int64_t width = 0;

  [[nodiscard]] std::optional<Shape> shape(Kind kind, std::int64_t hidden) const {
    if (kind == Kind::LayerGate) return Shape{width, hidden};
    return kind == kWriter ? std::optional(Shape{hidden, width}) : std::nullopt;
  }

  [[nodiscard]] static Wiring wiring(Site at, const Weights& /*weights*/) {
    return {.stages = {{.readers = {at(Kind::LayerGate)}}, {.readers = {at(kWriter)}}},
            .takes = at(Kind::LayerEmbedding)};
  }

  [[nodiscard]] static CacheUse cache() { return {}; }
  [[nodiscard]] WorkingSet work(std::int64_t hidden) const;

  [[nodiscard]] static at::Tensor forward(const Pass& pass, std::size_t stage);
};

}  // namespace bitwright
