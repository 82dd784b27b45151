#include "base/json.h"

#include "base/error.h"

namespace bitwright {
namespace {

// Counted ahead of the parse: the library's depth callback makes large objects quadratic.
bool nests_too_deep(std::string_view text) {
  int depth = 0;
  bool quoted = false;
  for (std::size_t i = 0; i < text.size() && depth <= kMaxJsonDepth; ++i) {
    const char c = text[i];
    if (c == '\\') ++i;
    if (c == '"') quoted = !quoted;
    if (!quoted && (c == '[' || c == '{')) ++depth;
    if (!quoted && (c == ']' || c == '}')) --depth;
  }
  return depth > kMaxJsonDepth;
}

}  // namespace

Json parse_json(std::string_view text, std::string_view origin) {
  if (nests_too_deep(text)) refuse("{} nests deeper than {} levels", origin, kMaxJsonDepth);
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();
    refuse("{} is not valid UTF-8 JSON: {:.200}", origin, cause.substr(cause.find("] ") + 2));
  }
}

Json read_json(const fs::path& path) { return parse_json(read_text(path), path.string()); }

void write_json(const fs::path& path, const Json& value) {
  write_text(path, value.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

}  // namespace bitwright
