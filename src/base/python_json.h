#pragma once

#include "base/json.h"

namespace bitwright {

/// As write_json, but NaN and the infinities are spelled as Python's json spells them, not as null.
/// For files that Python reads, such as config.json.
void write_python_json(const fs::path& path, const Json& value);

}  // namespace bitwright
