#include "target/compressed/matcher.h"

#include <algorithm>
#include <map>
#include <regex>

#include "base/error.h"
#include "base/json.h"

namespace bitwright {
namespace {

constexpr std::string_view kPatternMark = "re:";

std::regex compile(const std::string& target) try {
  if (target.size() > kMaxPatternLength) {
    refuse("config.json has a pattern of more than {} characters", kMaxPatternLength);
  }
  return std::regex(target.substr(kPatternMark.size()));
} catch (const std::regex_error& error) {
  refuse("config.json has the pattern '{}', which cannot be read: {}", target, error.what());
}

// Names, patterns and classes, each of which stands for some value.
class Targets {
 public:
  void add(const Json& targets, const Json* value) {
    for (const Json& entry : targets) {
      const auto target = entry.get<std::string>();
      if (target.starts_with(kPatternMark)) {
        patterns_[target] = {compile(target), value};
      } else {
        names_[target] = value;
      }
    }
  }

  [[nodiscard]] const Json* find(const std::string& module) const {
    if (names_.contains(module)) return names_.at(module);
    for (const auto& [text, pattern] : patterns_) {
      if (std::regex_search(module, pattern.first, std::regex_constants::match_continuous)) {
        return pattern.second;
      }
    }
    const auto found = names_.find(module.ends_with("embed_tokens") ? "Embedding" : "Linear");
    return found == names_.end() ? nullptr : found->second;
  }

 private:
  std::map<std::string, const Json*> names_;
  std::map<std::string, std::pair<std::regex, const Json*>> patterns_;
};

}  // namespace

std::vector<const Json*> match_schemes(const Json& settings,
                                       const std::vector<std::string>& modules) {
  Targets ignored;
  ignored.add(settings.value("ignore", Json()), &settings);
  Targets quantized;
  for (const Json& group : settings.at("config_groups")) quantized.add(group.at("targets"), &group);

  std::vector<const Json*> schemes;
  for (const std::string& module : modules) {
    if (module.size() > kMaxModuleNameLength) {
      refuse("a tensor has a name of more than {} characters", kMaxModuleNameLength);
    }
    schemes.push_back(ignored.find(module) != nullptr ? nullptr : quantized.find(module));
  }
  return schemes;
}

}  // namespace bitwright
