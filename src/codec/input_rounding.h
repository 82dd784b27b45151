#pragma once

#include "codec/encode.h"

namespace bitwright {

/// The rounding that a runtime would apply to inputs whose largest magnitude is `largest`.
InputRounding input_rounding_for(InputKind kind, float largest);

/// That of a codec, with its rotation.
InputRounding input_rounding_for(const Codec& codec, float largest);

/// Other kinds than floats and llama.cpp's are rounded like weights, with one token for a row.
Codec input_codec(InputKind kind);
EncodeOptions input_options(const InputRounding& rounding);

}  // namespace bitwright
