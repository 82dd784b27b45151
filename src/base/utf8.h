#pragma once

#include "base/json.h"

namespace bitwright {

/// `text` with U+FFFD for whatever is not UTF-8, which a file's name need not be.
inline std::string as_utf8(const std::string& text) {
  return Json::parse(Json(text).dump(-1, ' ', false, Json::error_handler_t::replace));
}

}  // namespace bitwright
