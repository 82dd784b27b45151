#pragma once

#include <cstdint>
#include <span>

#include "codec/codec.h"

namespace bitwright {

/// The rounding that a runtime would apply to inputs whose largest magnitude is `largest`.
InputRounding input_rounding_for(InputKind kind, float largest);

/// Rounds inputs [tokens, width] in place, as the runtime does before it multiplies.
void round_inputs(const InputRounding& rounding, std::span<float> inputs, std::int64_t width);

}  // namespace bitwright
