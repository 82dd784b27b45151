#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace bitwright {

/// How many leading bytes of `text` are valid UTF-8. The other functions here need valid text.
std::size_t valid_utf8_length(std::string_view text);

/// The offset at which the character that holds byte `offset` starts.
std::size_t character_start(std::string_view text, std::size_t offset);

/// The bytes of one character; empty if `text` is.
std::string_view first_character(std::string_view text);
std::string_view last_character(std::string_view text);

std::string to_utf8(std::int32_t code_point);

/// `form` is "NFC", "NFD", "NFKC" or "NFKD".
std::string to_normal_form(std::string_view text, std::string_view form);

}  // namespace bitwright
