#pragma once

#include "codec/rotation.h"
#include "model/torch.h"

namespace bitwright {

/// `rotate` and `unrotate` for a matrix on any device. Both give a float32 copy.
Tensor rotated(const Rotation& rotation, const Tensor& rows);
Tensor unrotated(const Rotation& rotation, const Tensor& rows);

}  // namespace bitwright
