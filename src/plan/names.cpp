#include "plan/names.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <span>

#include "base/letters.h"

namespace bitwright {
namespace {

std::vector<std::string_view> dotted_parts(std::string_view name) {
  std::vector<std::string_view> parts;
  for (std::size_t start = 0; start <= name.size(); start += parts.back().size() + 1) {
    parts.push_back(name.substr(start, name.find('.', start) - start));
  }
  return parts;
}

}  // namespace

std::string fold_word(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(kBlanks)));
  return lowercase(text.substr(0, text.find_last_not_of(kBlanks) + 1));
}

bool same_word(std::string_view a, std::string_view b) { return fold_word(a) == fold_word(b); }

std::string_view tensor_name(std::string_view member) { return member.substr(0, member.find(':')); }

std::string_view module_name(std::string_view member) {
  constexpr std::string_view kSuffix = ".weight";
  std::string_view name = tensor_name(member);
  if (name.ends_with(kSuffix)) name.remove_suffix(kSuffix.size());
  return name;
}

std::string matrix_key(std::string_view member) {
  const std::string word = fold_word(member);
  return std::string(module_name(word)) + word.substr(tensor_name(word).size());
}

std::string common_pattern(const std::vector<std::string>& names) {
  std::vector<std::string_view> shared = dotted_parts(names.front());
  for (const std::string& name : names) {
    const std::vector<std::string_view> parts = dotted_parts(name);
    if (parts.size() != shared.size()) {
      shared.resize(std::min(shared.size(), parts.size()));
      shared.back() = "*";
    }
    for (std::size_t index = 0; index < shared.size(); ++index) {
      if (shared[index] != parts[index]) shared[index] = "*";
    }
  }
  const auto both_vary = [](std::string_view a, std::string_view b) { return a == "*" && a == b; };
  shared.erase(std::ranges::unique(shared, both_vary).begin(), shared.end());
  return fmt::to_string(fmt::join(shared, "."));
}

std::string some_of(const std::vector<std::string>& names) {
  const std::size_t shown = std::min<std::size_t>(names.size(), 3);
  const std::string first = fmt::to_string(fmt::join(std::span(names).first(shown), ", "));
  return shown == names.size() ? first : fmt::format("{} and {} more", first, names.size() - shown);
}

}  // namespace bitwright
