#pragma once

#include <span>

#include "report/record.h"

namespace bitwright {

inline constexpr const char* kCardName = "README.md";

/// The Hub's model card for one size or a ladder: YAML front matter, then Markdown.
std::string model_card(std::span<const Record> records);

}  // namespace bitwright
