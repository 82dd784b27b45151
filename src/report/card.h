#pragma once

#include <span>

#include "report/record.h"

namespace bitwright {

inline constexpr const char* kCardName = "README.md";

/// The Hub's model card for one size or a ladder: YAML front matter, then Markdown.
std::string model_card(std::span<const Record> records);

/// Whether `file` is such a card, as it was written.
bool is_unedited_card(const fs::path& file);

}  // namespace bitwright
