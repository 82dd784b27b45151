#include "checkpoint/hub/repository.h"

#include <regex>

namespace bitwright {
namespace {

constexpr std::size_t kLongest = 512;

}  // namespace

std::optional<HubName> parse_hub_name(std::string_view text) {
  // No segment starts with a dot, and "--" would be ambiguous in the cache's folder names.
  static const std::regex pattern(
      R"((?![^@]*--)(\w[\w.-]*)/(\w[\w.-]*)(?:@(\w[\w.+-]*(?:/\w[\w.+-]*)*))?)");
  std::match_results<std::string_view::const_iterator> parts;
  if (text.size() > kLongest || !std::regex_match(text.begin(), text.end(), parts, pattern)) {
    return std::nullopt;
  }
  return HubName{parts[1], parts[2], parts[3].matched ? parts[3].str() : "main"};
}

std::optional<HubGguf> parse_hub_gguf(std::string_view text) {
  static const std::regex pattern(R"(([^/@]+/[^/@]+)/((?:\w[\w.+-]*/)*\w[\w.+-]*\.gguf)(@.*)?)",
                                  std::regex::icase);
  std::match_results<std::string_view::const_iterator> parts;
  if (text.size() > kLongest || !std::regex_match(text.begin(), text.end(), parts, pattern))
    return std::nullopt;
  const std::optional<HubName> name = parse_hub_name(parts[1].str() + parts[3].str());
  if (!name) return std::nullopt;
  return HubGguf{*name, parts[2]};
}

std::vector<std::string> gguf_parts(const std::string& path) {
  static const std::regex pattern(R"(-\d{5}-of-(\d{5})\.gguf$)");
  std::smatch found;
  if (!std::regex_search(path, found, pattern)) return {path};
  std::vector<std::string> parts(std::max(1, std::stoi(found[1])));
  for (std::size_t i = 0; i < parts.size(); ++i)
    parts[i] = fmt::format("{}-{:05}-of-{}.gguf", found.prefix().str(), i + 1, found[1].str());
  return parts;
}

bool is_hash(std::string_view text, std::size_t digits) {
  return text.size() == digits &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace bitwright
