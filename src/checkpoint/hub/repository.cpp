#include "checkpoint/hub/repository.h"

#include <regex>

namespace bitwright {

std::optional<HubName> parse_hub_name(std::string_view text) {
  constexpr std::size_t kLongest = 512;
  // No segment starts with a dot, and "--" would be ambiguous in the cache's folder names.
  static const std::regex pattern(
      R"((?![^@]*--)(\w[\w.-]*)/(\w[\w.-]*)(?:@(\w[\w.+-]*(?:/\w[\w.+-]*)*))?)");
  std::match_results<std::string_view::const_iterator> parts;
  if (text.size() > kLongest || !std::regex_match(text.begin(), text.end(), parts, pattern)) {
    return std::nullopt;
  }
  return HubName{parts[1], parts[2], parts[3].matched ? parts[3].str() : "main"};
}

bool is_hash(std::string_view text, std::size_t digits) {
  return text.size() == digits &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace bitwright
