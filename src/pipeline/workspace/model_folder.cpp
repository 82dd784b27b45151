#include "pipeline/workspace/model_folder.h"

#include <algorithm>
#include <array>
#include <regex>

#include "base/error.h"
#include "checkpoint/hub.h"
#include "checkpoint/hub/repository.h"
#include "family/registry.h"
#include "report/record.h"
#include "source/adapter.h"
#include "source/source.h"
#include "target/chat_template.h"

namespace bitwright {
namespace {

constexpr std::array kVocabularies{"tokenizer.json", "tokenizer.model", "tekken.json",
                                   "vocab.json"};

bool is_tokenizer_file(const std::string& name) {
  static const std::regex pattern(
      R"(tokenizer.*|tekken\.json|vocab\.json|merges\.txt|(special_tokens_map|added_tokens)\.json)"
      R"(|(additional_)?chat_template.*)");
  return std::regex_match(name, pattern);
}

// A repository may be called NAME.gguf, but a folder of the owner's name makes that a path.
bool is_repository(const std::string& model) {
  std::error_code absent;
  const std::optional<HubName> name = parse_hub_name(model);
  return name && !fs::is_directory(name->owner, absent);
}

fs::path emptied(const fs::path& folder) {
  fs::remove_all(folder);
  fs::create_directory(folder);
  return folder;
}

/// A name that `to` already has stays as it is.
void link_entries(const fs::path& from, const fs::path& to, const auto& wanted) {
  for (const fs::directory_entry& entry : fs::directory_iterator(from)) {
    const fs::path link = to / entry.path().filename();
    if (wanted(link.filename().string()) && !fs::is_symlink(link))
      fs::create_symlink(fs::absolute(entry.path()), link);
  }
}

// The card is the base's, since it has the licence and the one that peft writes has none.
void link_adapter(const fs::path& adapter, const fs::path& base, const fs::path& to) {
  link_entries(adapter, to, [](const std::string& name) { return name != "README.md"; });
  const bool own_tokenizer = std::ranges::any_of(
      kVocabularies, [&](const char* name) { return fs::exists(adapter / name); });
  link_entries(base, to,
               [&](const std::string& name) { return !own_tokenizer || !is_tokenizer_file(name); });
}

class Finder {
 public:
  Finder(fs::path scratch, bool weights, Progress& progress)
      : scratch_(std::move(scratch)), weights_(weights), progress_(progress) {}

  ModelFolder find(const std::string& model, const std::string& chat_template) {
    if (names_gguf_model(model)) return locate_gguf(model);
    ModelFolder found = locate(model, "outline");
    const std::optional<std::string> base_name = adapter_base(found.path);
    if (!base_name && chat_template.empty()) return found;
    const fs::path links = emptied(scratch_ / "model");
    if (base_name) {
      const ModelFolder base = locate_base(*base_name, found.path);
      link_adapter(found.path, base.path, links);
      found.download_bytes += base.download_bytes;
    } else {
      link_entries(found.path, links, [](const std::string&) { return true; });
    }
    if (!chat_template.empty()) put_chat_template(links, links, chat_template);
    found.path = links;
    return found;
  }

  /// Whether what was found leads through an outline.
  [[nodiscard]] bool outlined() const { return outlined_; }

 private:
  ModelFolder locate(const std::string& model, const char* outline_name) {
    const fs::path place = scratch_ / outline_name;
    const Outline outline =
        weights_ ? Outline{resolve_model(model, progress_)}
                 : outline_model(model, emptied(place), progress_, [](const fs::path& folder) {
                     Source::check_config(folder, identify);
                   });
    if (outline.folder != place) return {outline.folder, snapshot_at(outline.folder)};
    outlined_ = true;
    const auto gguf = parse_hub_gguf(model);
    const HubName name = gguf ? gguf->name : parse_hub_name(model).value();
    return {place, Snapshot{name.repository(), name.revision}, outline.download_bytes};
  }

  // A mistyped path of three parts must not be sent to the Hub.
  ModelFolder locate_gguf(const std::string& model) {
    std::error_code absent;
    if (fs::exists(model, absent)) return {.gguf = model};
    const auto gguf = parse_hub_gguf(model);
    if (!gguf || fs::is_directory(gguf->name.repository(), absent))
      refuse("{} does not exist, and is not OWNER/NAME/FILE.gguf on the Hub", model);
    ModelFolder found = locate(model, "outline");
    found.gguf = found.path / gguf->path;
    return found;
  }

  ModelFolder locate_base(const std::string& name, const fs::path& adapter) {
    std::error_code absent;
    const bool beside = !fs::is_directory(name, absent) && fs::is_directory(adapter / name, absent);
    try {
      ModelFolder base = locate(beside ? (adapter / name).string() : name, "base-outline");
      if (fs::exists(base.path / "adapter_config.json")) refuse("it has an adapter of its own");
      return base;
    } catch (const InputError& error) {
      refuse(
          "the adapter's base model, base_model_name_or_path in adapter_config.json, cannot be "
          "used: {}",
          error.what());
    }
  }

  fs::path scratch_;
  bool weights_;
  Progress& progress_;
  bool outlined_ = false;
};

}  // namespace

bool names_gguf_model(const std::string& model) {
  std::error_code absent;
  return !fs::is_directory(model, absent) &&
         (parse_hub_gguf(model) ||
          (names_gguf_file(model) && (fs::exists(model, absent) || !is_repository(model))));
}

std::string without_url(const std::string& model) {
  constexpr std::size_t kLongest = 1024;
  static const std::regex page(
      R"((?:(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/|hf://)([^/?#]+/[^/?#]+))"
      R"((?:/(?:tree|blob|resolve|commit)/(refs/pr/\d+|[^/?#]+))?(/[^?#]+\.gguf)?(?:[/?#].*)?)",
      std::regex::icase);
  std::smatch parts;
  std::error_code absent;
  if (model.size() > kLongest || fs::exists(model, absent) || !std::regex_match(model, parts, page))
    return model;
  return parts[1].str() + parts[3].str() + (parts[2].matched ? "@" + parts[2].str() : "");
}

ModelFolder outline_folder(const std::string& model, const std::string& chat_template,
                           const fs::path& scratch, Progress& progress) {
  return Finder(scratch, /*weights=*/false, progress).find(model, chat_template);
}

ModelFolder fetch_folder(const std::string& model, const std::string& chat_template,
                         const fs::path& scratch, Progress& progress,
                         const std::function<void(const ModelFolder&)>& check) {
  Finder headers(scratch, /*weights=*/false, progress);
  ModelFolder outline = headers.find(model, chat_template);
  if (!headers.outlined()) return outline;
  if (outline.download_bytes > 0) check(outline);
  return Finder(scratch, /*weights=*/true, progress).find(model, chat_template);
}

}  // namespace bitwright
