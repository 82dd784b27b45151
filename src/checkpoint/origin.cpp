#include "checkpoint/origin.h"

#include <yaml-cpp/yaml.h>

#include <array>
#include <regex>
#include <sstream>
#include <utility>

#include "base/error.h"
#include "checkpoint/hub/repository.h"

namespace bitwright {
namespace {

constexpr std::array kInherited{"license",      "license_name", "license_link", "language",
                                "pipeline_tag", "tags",         "base_model"};

std::optional<fs::path> find_card(const fs::path& folder) {
  static const std::regex name(R"(readme\.md)", std::regex::icase);
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.is_regular_file() && std::regex_match(entry.path().filename().string(), name))
      return entry.path();
  }
  return std::nullopt;
}

/// What lies between a first line of "---" and the next.
std::string front_matter(const std::string& card) {
  std::istringstream lines(
      std::regex_replace(card.substr(0, kMaxFrontMatterBytes), std::regex("\r\n?"), "\n"));
  std::string yaml;
  bool inside = false;
  for (std::string line; std::getline(lines, line);) {
    line.erase(line.find_last_not_of(" \t") + 1);
    if (line == "---" && std::exchange(inside, true)) return yaml;
    if (!inside && !line.empty()) break;
    yaml += line + "\n";
  }
  if (inside) refuse("no line of --- ends it within {} bytes", kMaxFrontMatterBytes);
  return "";
}

/// One value, or a list of them.
std::vector<std::string> texts_of(const YAML::Node& node) {
  if (!node) return {};
  if (node.IsScalar()) return {node.Scalar()};
  std::vector<std::string> texts;
  for (std::size_t i = 0; node.IsSequence() && i < node.size(); ++i) {
    if (node[i].IsScalar()) texts.push_back(node[i].Scalar());
  }
  return texts;
}

}  // namespace

std::optional<Snapshot> snapshot_at(const fs::path& folder) {
  static const std::regex pattern(R"(models--([\w.-]+?)--([\w.-]+))");
  const fs::path path = fs::canonical(folder);
  const std::string commit = path.filename().string();
  const std::string cache = path.parent_path().parent_path().filename().string();
  std::smatch parts;
  if (!is_hash(commit, kSha1Digits) || !std::regex_match(cache, parts, pattern))
    return std::nullopt;
  return Snapshot{.repository = parts[1].str() + "/" + parts[2].str(), .commit = commit};
}

CardFields read_card_fields(const fs::path& folder, Progress& progress) {
  const std::optional<fs::path> card = find_card(folder);
  if (!card) return {};
  try {
    const YAML::Node root = YAML::Load(front_matter(read_text(*card)));
    CardFields found;
    for (const char* key : kInherited) {
      std::vector<std::string> values = texts_of(root[key]);
      // Trainers often leave the base model's local path there.
      if (key == std::string_view("base_model"))
        std::erase_if(values, [](const std::string& name) { return !parse_hub_name(name); });
      if (!values.empty()) found[key] = values;
    }
    return found;
  } catch (const std::runtime_error& error) {
    progress.note(fmt::format("{}: {}", card->string(), error.what()));
    progress.warn(
        "the front matter of the source's README.md cannot be read, so no licence is known");
    return {};
  }
}

}  // namespace bitwright
