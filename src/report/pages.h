#pragma once

#include <span>

#include "report/views.h"

namespace bitwright {

/// `report --as html`, for one size or a ladder.
std::string report_page(std::span<const Record> records);

/// `eval --html`. Files appear by name, without their paths.
std::string comparison_page(const std::string& model, std::span<const Comparison> results,
                            std::int64_t tokens);

}  // namespace bitwright
