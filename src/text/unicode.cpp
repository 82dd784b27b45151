#include "text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <memory>

#include "base/error.h"

namespace bitwright {
namespace {

const utf8proc_uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

// 0 for ASCII, 1 inside a character, and otherwise the length of the character that starts here.
int leading_ones(char byte) { return std::countl_one(static_cast<unsigned char>(byte)); }

}  // namespace

std::size_t valid_utf8_length(std::string_view text) {
  std::string_view rest = text;
  while (!rest.empty()) {
    utf8proc_int32_t code_point = 0;
    const auto length = utf8proc_iterate(bytes_of(rest), std::ssize(rest), &code_point);
    if (length < 0) break;
    rest.remove_prefix(length);
  }
  return text.size() - rest.size();
}

std::size_t character_start(std::string_view text, std::size_t offset) {
  while (leading_ones(text[offset]) == 1) --offset;
  return offset;
}

std::string_view first_character(std::string_view text) {
  return text.empty() ? text : text.substr(0, std::max(1, leading_ones(text[0])));
}

std::string_view last_character(std::string_view text) {
  return text.empty() ? text : text.substr(character_start(text, text.size() - 1));
}

std::string to_utf8(std::int32_t code_point) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto length = utf8proc_encode_char(code_point, bytes.data());
  return {bytes.begin(), bytes.begin() + length};
}

std::string to_normal_form(std::string_view text, std::string_view form) {
  int options = UTF8PROC_STABLE | (form.ends_with('C') ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE);
  if (form.starts_with("NFK")) options |= UTF8PROC_COMPAT;
  utf8proc_uint8_t* result = nullptr;
  const auto length = utf8proc_map(bytes_of(text), std::ssize(text), &result,
                                   static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<void, void (*)(void*)> owner(result, std::free);
  if (length < 0) fail("cannot normalize text: {}", utf8proc_errmsg(length));
  return {result, result + length};
}

}  // namespace bitwright
