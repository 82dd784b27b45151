#pragma once

#include "codec/encode.h"

namespace bitwright {

/// The rounding that a runtime would apply to inputs whose largest magnitude is `largest`.
InputRounding input_rounding_for(InputKind kind, float largest);

/// Inputs are rounded like weights, with one token for a row. Neither is for InputKind::Float.
Codec input_codec(InputKind kind);
EncodeOptions input_options(const InputRounding& rounding);

}  // namespace bitwright
