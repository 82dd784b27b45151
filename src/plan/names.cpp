#include "plan/names.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <span>

namespace bitwright {

std::string fold_word(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(kBlanks)));
  std::string word(text.substr(0, text.find_last_not_of(kBlanks) + 1));
  for (char& c : word) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return word;
}

bool same_word(std::string_view a, std::string_view b) { return fold_word(a) == fold_word(b); }

std::string_view tensor_name(std::string_view member) { return member.substr(0, member.find(':')); }

std::string_view module_name(std::string_view member) {
  constexpr std::string_view kSuffix = ".weight";
  std::string_view name = tensor_name(member);
  if (name.ends_with(kSuffix)) name.remove_suffix(kSuffix.size());
  return name;
}

std::string some_of(const std::vector<std::string>& names) {
  const std::size_t shown = std::min<std::size_t>(names.size(), 3);
  const std::string first = fmt::to_string(fmt::join(std::span(names).first(shown), ", "));
  return shown == names.size() ? first : fmt::format("{} and {} more", first, names.size() - shown);
}

}  // namespace bitwright
