#pragma once

#include <nlohmann/json_fwd.hpp>

#include "report/record.h"

namespace bitwright {

/// `report --as optiq`: the width of each linear layer, by its name in mlx-lm.
nlohmann::ordered_json optiq_document(const Record& record);

}  // namespace bitwright
