#include "base/json.h"

#include <array>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "base/python_json.h"

namespace bitwright {
namespace {

// Python's json reads and writes these bare. While the library has the text, each is a string that
// no real file holds: a NUL and then the word.
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr std::array<std::pair<std::string_view, double>, 3> kWords{
    {{"NaN", std::numeric_limits<double>::quiet_NaN()},
     {"Infinity", kInfinity},
     {"-Infinity", -kInfinity}}};
constexpr std::string_view kOpening = R"("\u0000)";

std::string disguised(std::string_view word) { return '\0' + std::string(word); }

void for_each_leaf(Json& value, const auto& visit) {
  if (!value.is_structured()) return visit(value);
  for (Json& item : value) for_each_leaf(item, visit);
}

// Which half of a UTF-16 pair the escape at the start of `text` is: 1, 2, or 0 for neither.
int surrogate_half(std::string_view text) {
  if (text.size() < 6 || !text.starts_with("\\u") || (text[2] != 'd' && text[2] != 'D')) return 0;
  if (std::string_view("89abAB").find(text[3]) != std::string_view::npos) return 1;
  return std::string_view("cdefCDEF").find(text[3]) != std::string_view::npos ? 2 : 0;
}

// `text` with its bare words disguised, and U+FFFD for half a pair, which Python reads too; empty
// if it has neither. Depth is counted here, ahead of the parse, since the library's depth callback
// makes large objects quadratic.
std::string scan(std::string_view text, std::string_view origin) {
  std::string changed;
  std::size_t copied = 0;
  int depth = 0;
  bool quoted = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (const int half = c == '\\' ? surrogate_half(text.substr(i)) : 0; half > 0) {
      const bool whole = half == 1 && surrogate_half(text.substr(i + 6)) == 2;
      if (!whole) changed += fmt::format("{}\\uFFFD", text.substr(copied, i - copied));
      if (!whole) copied = i + 6;
      i += whole ? 11 : 5;
    } else if (c == '\\') {
      ++i;
    }
    if (c == '"') quoted = !quoted;
    if (quoted) continue;
    if (c == '[' || c == '{') ++depth;
    if (c == ']' || c == '}') --depth;
    if (depth > kMaxJsonDepth) refuse("{} nests deeper than {} levels", origin, kMaxJsonDepth);
    for (const auto& [word, number] : kWords) {
      if (c != word.front() || !text.substr(i).starts_with(word)) continue;
      const std::size_t next = text.find_first_not_of(" \t\r\n", i + word.size());
      if (next < text.size() && text[next] == ':') break;  // a key must have its own quotes
      changed += fmt::format("{}{}{}\"", text.substr(copied, i - copied), kOpening, word);
      copied = i + word.size();
      i = copied - 1;
    }
  }
  if (copied > 0) changed += text.substr(copied);
  return changed;
}

std::string indented(const Json& value) {
  return value.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace

Json parse_json(std::string_view text, std::string_view origin) {
  const std::string changed = scan(text, origin);
  try {
    if (changed.empty()) return Json::parse(text);
    Json value = Json::parse(changed);
    for_each_leaf(value, [](Json& leaf) {
      for (const auto& [word, number] : kWords) {
        if (leaf.is_string() && leaf == disguised(word)) leaf = number;
      }
    });
    return value;
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();
    refuse("{} is not valid UTF-8 JSON: {:.200}", origin, cause.substr(cause.find("] ") + 2));
  }
}

Json read_json(const fs::path& path) { return parse_json(read_text(path), path.string()); }

void write_json(const fs::path& path, const Json& value) { write_text(path, indented(value)); }

void write_python_json(const fs::path& path, const Json& value) {
  Json copy = value;
  for_each_leaf(copy, [](Json& leaf) {
    if (!leaf.is_number_float()) return;
    const auto held = leaf.get<double>();
    for (const auto& [word, number] : kWords) {
      if (held == number || (std::isnan(held) && std::isnan(number))) leaf = disguised(word);
    }
  });
  std::string text = indented(copy);
  for (const auto& [word, number] : kWords) {
    const std::string string = fmt::format("{}{}\"", kOpening, word);
    for (auto at = text.find(string); at != std::string::npos; at = text.find(string, at)) {
      text.replace(at, string.size(), word);
    }
  }
  write_text(path, text);
}

}  // namespace bitwright
