#pragma once

#include "family/architecture.h"

namespace bitwright {

/// What a runtime holds to remember one sequence of `context` tokens, with keys and values of
/// `value_bytes` each. Linear attention has a float32 state of a fixed size.
std::int64_t cache_bytes(const Architecture& model, std::int64_t context, int value_bytes);

}  // namespace bitwright
