#pragma once

#include <nlohmann/json_fwd.hpp>

#include "report/record.h"

namespace bitwright {

/// `report --as manifest`: each matrix as a serving runtime fuses it, and the bytes of the whole.
nlohmann::ordered_json manifest_document(const Record& record);

}  // namespace bitwright
