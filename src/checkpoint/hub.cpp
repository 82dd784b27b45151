#include "checkpoint/hub.h"

#include <algorithm>
#include <cstring>
#include <iterator>
#include <utility>

#include "base/error.h"
#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/client.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/side_file.h"

namespace bitwright {
namespace {

using Files = std::vector<HubFile>;
using FolderCheck = std::function<void(const fs::path&)>;

constexpr int kProgressShift = 20;  // a step for each MiB

template <class Predicate>
Files files_where(Files files, const Predicate& wanted) {
  std::erase_if(files, [&](const HubFile& file) { return !wanted(file.name); });
  return files;
}

/// Brings one commit of a model into the cache.
class Download {
 public:
  Download(const HubClient& client, const HubCache& cache, std::string commit, Progress& progress)
      : client_(client), cache_(cache), commit_(std::move(commit)), progress_(progress) {}

  /// Weights come last, so a snapshot that has them all is whole. With `scratch`, gives an outline.
  Outline run(const std::string& repository, const FolderCheck& before_weights,
              const fs::path& scratch) {
    listed_ = list_files();
    if (!is_listed("config.json")) refuse("{} has no config.json", repository);
    if (!is_listed(kShardIndex) && files_where(listed_, is_shard_name).empty()) {
      refuse("{} has no model*.safetensors; name a repository that has", repository);
    }
    const bool indexed = is_listed(kShardIndex) && !is_listed(kSingleShard);
    fetch("download config", files_where(listed_, [&](const std::string& name) {
            return side_file_kind(name).has_value() || (indexed && name == kShardIndex);
          }));
    const fs::path folder = cache_.snapshot(commit_);
    if (before_weights) before_weights(folder);
    const Files weights = indexed ? shards_of(folder / kShardIndex, repository) : plain_shards();
    if (!scratch.empty()) return outline(weights, scratch);
    fetch("download weights", weights);
    cache_.remember(commit_);
    return {folder};
  }

 private:
  // Other folders may hold thousands of files, so they are not listed.
  [[nodiscard]] Files list_files() const {
    HubListing top = client_.list(commit_);
    for (const std::string_view folder : kSideFolders) {
      if (top.folders.contains(folder))
        std::ranges::move(client_.list(commit_, folder).files, std::back_inserter(top.files));
    }
    return top.files;
  }

  [[nodiscard]] Outline outline(Files weights, const fs::path& scratch) const {
    for (const fs::directory_entry& entry : fs::directory_iterator(cache_.snapshot(commit_))) {
      fs::create_symlink(fs::absolute(entry.path()), scratch / entry.path().filename());
    }
    std::erase_if(weights, [&](const HubFile& file) { return cache_.holds(commit_, file); });
    Outline result{scratch};
    for (const HubFile& file : weights) {
      progress_.step("read headers", "file", &file - weights.data(), std::ssize(weights));
      const std::string header = header_of(file);
      fs::remove(scratch / file.name);
      RandomAccessFile(scratch / file.name, file.size).write(0, std::as_bytes(std::span(header)));
      result.download_bytes += file.size;
    }
    if (!weights.empty())
      progress_.step("read headers", "file", std::ssize(weights), std::ssize(weights));
    return result;
  }

  /// A file whose header cannot be right gives only its start, which reading it then refuses.
  [[nodiscard]] std::string header_of(const HubFile& file) const {
    std::string start;
    const ByteSink append = [&](std::string_view bytes) { start += bytes; };
    std::int64_t length = 0;
    constexpr std::int64_t kLengthBytes = sizeof length;
    if (file.size < kLengthBytes) return start;
    client_.stream(commit_, file, 0, append, kLengthBytes);
    std::memcpy(&length, start.data(), kLengthBytes);
    if (length > 0 && length <= std::min(kMaxSafetensorsHeader, file.size - kLengthBytes)) {
      client_.stream(commit_, file, kLengthBytes, append, kLengthBytes + length);
    }
    return start;
  }

  [[nodiscard]] bool is_listed(std::string_view name) const {
    return std::ranges::find(listed_, name, &HubFile::name) != listed_.end();
  }

  [[nodiscard]] Files plain_shards() const {
    const bool single = is_listed(kSingleShard);
    return files_where(listed_, [&](const std::string& name) {
      return single ? name == kSingleShard : is_shard_name(name);
    });
  }

  [[nodiscard]] Files shards_of(const fs::path& index, const std::string& repository) const {
    const std::vector<std::string> names = indexed_shards(index);
    for (const std::string& name : names) {
      if (!is_listed(name)) refuse("{} lacks {}, which its index names", repository, name);
    }
    return files_where(listed_,
                       [&](const auto& name) { return std::ranges::binary_search(names, name); });
  }

  void fetch(std::string_view stage, Files files) {
    std::erase_if(files, [&](const HubFile& file) { return cache_.holds(commit_, file); });
    if (files.empty()) return;
    std::int64_t total = 0;
    for (const HubFile& file : files) total += file.size;
    progress_.step(stage, "byte", 0, total);
    std::int64_t finished = 0;
    for (const HubFile& file : files) {
      cache_.store(commit_, file, [&](std::int64_t offset, const ByteSink& sink) {
        std::int64_t done = finished + offset;
        client_.stream(commit_, file, offset, [&](std::string_view bytes) {
          sink(bytes);
          const std::int64_t before = std::exchange(done, done + std::ssize(bytes));
          if (done < total && (done >> kProgressShift) != (before >> kProgressShift)) {
            progress_.step(stage, "byte", done, total);
          }
        });
      });
      finished += file.size;
      progress_.step(stage, "byte", finished, total);
    }
  }

  const HubClient& client_;
  const HubCache& cache_;
  std::string commit_;
  Progress& progress_;
  Files listed_;
};

Outline resolve_name(const HubName& name, const fs::path& scratch, Progress& progress,
                     const FolderCheck& before_weights) {
  const HubSettings settings = read_hub_settings();
  const HubCache cache(settings.cache, name);
  const std::optional<fs::path> cached = cache.usable_snapshot();
  if (settings.offline) {
    if (cached) return {*cached};
    refuse("{}@{} is not a folder and is not whole in {}; unset HF_HUB_OFFLINE to download it",
           name.repository(), name.revision, settings.cache.string());
  }
  const HubClient client(settings, name, progress);
  std::string commit;
  try {
    commit = client.commit(cached ? 1 : kHubAttempts);
  } catch (const HubUnavailable& error) {
    if (!cached) throw;
    progress.note(fmt::format("{}; using the copy in the cache", error.what()));
    return {*cached};
  }
  return Download(client, cache, commit, progress).run(name.repository(), before_weights, scratch);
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
    refuse("{} is a file; give the folder that holds config.json and the weights", folder_or_name);
  }
  const auto name = parse_hub_name(folder_or_name);
  if (!name) {
    refuse("{:?} is neither a folder nor a Hub name of the form OWNER/NAME[@REVISION]",
           folder_or_name);
  }
  return resolve_name(*name, scratch, progress, before_weights);
}

}  // namespace bitwright
