#pragma once

#include <optional>
#include <string_view>

#include "codec/codec.h"

namespace bitwright {

/// The codec of any format that a record names. Its scales, if their type is free, are BF16.
std::optional<Codec> codec_named(std::string_view name);

}  // namespace bitwright
