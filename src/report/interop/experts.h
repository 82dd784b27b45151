#pragma once

#include <span>

#include "report/record.h"

namespace bitwright {

/// An expert that saw fewer calibration tokens than this is cold.
inline constexpr std::int64_t kColdTokens = 512;

/// `report --as experts`. Refuses a run that did not calibrate a mixture of experts.
nlohmann::ordered_json experts_document(const Record& record);

/// What to tell the user if over a tenth of the experts are cold after `tokens` of text.
std::optional<std::string> cold_experts_warning(std::span<const ExpertLayer> layers,
                                                std::int64_t tokens);

}  // namespace bitwright
