#include "checkpoint/hub.h"

#include <chrono>
#include <optional>
#include <thread>

#include "base/error.h"
#include "checkpoint/hub/download.h"

namespace bitwright {
namespace {

using FolderCheck = std::function<void(const fs::path&)>;

constexpr long kUnauthorized = 401;

// A token from a login in a browser expires, and the Hub then refuses even a public model. So that
// is asked for again without it, and `settings` loses the token.
std::string find_commit(HubSettings& settings, const HubName& name, const Retries& retries,
                        Progress& progress) {
  try {
    return HubClient(settings, name, retries).commit();
  } catch (const HubRefusal& refusal) {
    if (refusal.status() != kUnauthorized || settings.token.empty() || !settings.token_is_saved) {
      throw;
    }
    settings.token.clear();
    try {
      std::string commit = HubClient(settings, name, retries).commit();
      progress.note("the Hub rejects your saved token, so none is sent; `hf auth login` renews it");
      return commit;
    } catch (const HubRefusal&) {
      throw HubRefusal(refusal.what(), refusal.status());
    }
  }
}

Outline resolve_name(const HubName& name, const std::string& gguf, const fs::path& scratch,
                     Progress& progress, const FolderCheck& before_weights) {
  HubSettings settings = read_hub_settings();
  const HubCache cache(settings, name);
  const std::optional<fs::path> cached = cache.usable_snapshot(gguf);
  if (settings.offline) {
    if (cached) return {*cached};
    refuse(
        "{}@{} is not a folder and is not whole in {}; unset HF_HUB_OFFLINE and "
        "TRANSFORMERS_OFFLINE to download it",
        name.repository(), name.revision, settings.cache.string());
  }
  const Retries retries{cached ? 1 : kHubAttempts, [&](const std::string& note, double seconds) {
                          progress.note(note);
                          std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
                        }};
  const auto use_cache = [&](const std::exception& error) {
    progress.note(fmt::format("{}; using the copy in the cache, of commit {:.7}", error.what(),
                              cached->filename().string()));
    return Outline{*cached};
  };
  std::optional<Download> download;
  try {
    const std::string commit = find_commit(settings, name, retries, progress);
    download.emplace(HubClient(settings, name, retries), cache, commit, progress, gguf);
  } catch (const HubUnavailable& error) {
    if (!cached) throw;
    return use_cache(error);
  } catch (const HubRefusal& error) {
    if (!cached) throw;
    return use_cache(error);
  }
  if (before_weights && download->has_model()) before_weights(download->folder());
  if (!scratch.empty()) return download->outline(scratch);
  download->fetch_weights();
  return {download->folder()};
}

}  // namespace

fs::path resolve_model(std::string_view folder_or_name, Progress& progress,
                       const FolderCheck& before_weights) {
  return outline_model(folder_or_name, {}, progress, before_weights).folder;
}

Outline outline_model(std::string_view folder_or_name, const fs::path& scratch, Progress& progress,
                      const FolderCheck& before_weights) {
  std::error_code ignored;
  const fs::file_status status = fs::status(folder_or_name, ignored);
  if (fs::is_directory(status)) return {folder_or_name};
  if (fs::exists(status)) {
    refuse("{} is a file; give a GGUF file, or the folder that holds config.json and the weights",
           folder_or_name);
  }
  if (const auto gguf = parse_hub_gguf(folder_or_name))
    return resolve_name(gguf->name, gguf->path, scratch, progress, {});
  const auto name = parse_hub_name(folder_or_name);
  if (!name) {
    refuse("{:?} is neither a folder nor a Hub name of the form OWNER/NAME[@REVISION]",
           folder_or_name);
  }
  return resolve_name(*name, "", scratch, progress, before_weights);
}

}  // namespace bitwright
