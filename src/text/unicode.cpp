#include "text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <bit>
#include <vector>

namespace bitwright {
namespace {

const utf8proc_uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

// 0 for ASCII, 1 inside a character, and otherwise the length of the character that starts here.
int leading_ones(char byte) { return std::countl_one(static_cast<unsigned char>(byte)); }

int combining_class(utf8proc_int32_t point) {
  return utf8proc_get_property(point)->combining_class;
}

std::vector<utf8proc_int32_t> decompose(std::string_view text, utf8proc_option_t options) {
  std::vector<utf8proc_int32_t> points;
  std::array<utf8proc_int32_t, 18> parts{};  // Unicode promises that no character has more
  while (!text.empty()) {
    utf8proc_int32_t point = 0;
    text.remove_prefix(utf8proc_iterate(bytes_of(text), std::ssize(text), &point));
    const auto count = utf8proc_decompose_char(point, parts.data(), parts.size(), options, nullptr);
    points.insert(points.end(), parts.begin(), parts.begin() + count);
  }
  return points;
}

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

// utf8proc_map would do all this, but it orders a run of combining marks in quadratic time.
std::string to_normal_form(std::string_view text, std::string_view form) {
  const auto options = static_cast<utf8proc_option_t>(
      UTF8PROC_STABLE | (form.ends_with('C') ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
      (form.starts_with("NFK") ? UTF8PROC_COMPAT : 0));
  std::vector<utf8proc_int32_t> points = decompose(text, options);
  for (auto end = points.begin(); end != points.end();) {
    const auto marks = std::find_if(end, points.end(), combining_class);
    end = std::find_if_not(marks, points.end(), combining_class);
    std::ranges::stable_sort(marks, end, {}, combining_class);
  }
  points.push_back(0);  // room for the terminator, as the UTF-8 is written in place
  const auto length = utf8proc_reencode(points.data(), std::ssize(points) - 1, options);
  return {reinterpret_cast<const char*>(points.data()), static_cast<std::size_t>(length)};
}

}  // namespace bitwright
