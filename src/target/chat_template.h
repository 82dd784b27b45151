#pragma once

#include <string>

#include "base/files.h"

namespace bitwright {

inline constexpr std::uintmax_t kMaxChatTemplateBytes = 1 << 24;

/// From a Jinja file, or the "chat_template" of a JSON file. Refuses one that is not a template.
std::string read_chat_template(const fs::path& file);

/// Writes into the folder `to` those files of a model's folder that change with its default chat
/// template. The two may be one.
void put_chat_template(const fs::path& from, const fs::path& to, const std::string& text);

/// Copies a GGUF file, or the first part of one, with that template.
void copy_with_chat_template(const fs::path& from, const fs::path& to, const std::string& text);

}  // namespace bitwright
