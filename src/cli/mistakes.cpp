#include "cli/mistakes.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <regex>

#include "base/files.h"

namespace bitwright {
namespace {

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);  // NOLINT(modernize-use-ranges): that one is C++23
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

std::string suggestion(const std::string& word, const std::vector<std::string>& known) {
  const auto distance = [&](const std::string& name) {
    return word.size() > 4 && name.starts_with(word) ? 1 : edit_distance(word, name);
  };
  const auto nearest = std::ranges::min_element(known, {}, distance);
  if (distance(*nearest) > std::max<std::size_t>(1, word.size() / 4)) return "see --help";
  return fmt::format("did you mean {}?", *nearest);
}

bool looks_like_preset(const std::string& word) {
  static const std::regex pattern(R"(I?Q\d(_\w{1,5})?|B?F(16|32))", std::regex::icase);
  return std::regex_match(word, pattern);
}

std::string explain_command(const CLI::App& app, const std::string& word) {
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({})) {
    if (!command->get_group().empty()) names.push_back(command->get_name());
  }
  return fmt::format("there is no command {:?}; {}", word, suggestion(word, names));
}

std::string explain_option(const CLI::App& command, const std::string& word) {
  std::vector<std::string> names;
  for (const CLI::Option* option : command.get_options()) {
    for (const std::string& name : option->get_lnames()) names.push_back("--" + name);
  }
  const std::string name = word.substr(0, word.find('='));
  return fmt::format("`{}` has no option {}; {}", command.get_name(), name,
                     suggestion(name, names));
}

}  // namespace

// MODEL is never a file, so it may still follow.
std::vector<std::string> words_of(int argc, char** argv) {
  constexpr std::string_view kOption = "--calibration";
  std::vector<std::string> words;
  for (const char* word : std::span(argv, argc).subspan(1)) {
    std::error_code absent;
    if (words.size() >= 2 && words[words.size() - 2] == kOption &&
        fs::is_regular_file(word, absent))
      words.emplace_back(kOption);
    words.emplace_back(word);
  }
  return words;
}

// A word that was not understood comes first, since other errors often follow from it.
std::string explain(const CLI::App& app, const CLI::ParseError& error) {
  std::string plain = fmt::format("{}; see --help", error.what());
  const std::vector<std::string> strays = app.remaining(/*recurse=*/true);
  if (app.get_subcommands().empty())
    return strays.empty() || strays.front().starts_with('-') ? plain
                                                             : explain_command(app, strays.front());
  const CLI::App& command = *app.get_subcommands().front();
  for (const std::string& word : strays) {
    if (word.starts_with('-') && word != "--") return explain_option(command, word);
  }
  if (command.get_option_no_throw("--like") == nullptr) return plain;
  std::vector<std::string> misplaced = strays;
  for (const char* name : {"--bits", "--bpw", "--nominal-bits", "MODEL"})
    std::ranges::copy(command.get_option(name)->results(), std::back_inserter(misplaced));
  if (const auto preset = std::ranges::find_if(misplaced, looks_like_preset);
      preset != misplaced.end())
    return fmt::format("{0} is one of llama.cpp's presets; give it as --like {0}", *preset);
  return plain;
}

}  // namespace bitwright
