#include "checkpoint/hub/download.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <iterator>
#include <utility>

#include "base/error.h"
#include "base/letters.h"
#include "checkpoint/hub/transfers.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/side_file.h"

namespace bitwright {
namespace {

using Files = std::vector<HubFile>;

constexpr std::int64_t kLargestOverHttp = 50'000'000'000;
// Nothing gives the length of such a header. That of the largest vocabularies is under half of
// this.
constexpr std::int64_t kGgufHeaderBytes = 32 << 20;
constexpr int kWeightAttempts = 10;  // which wait out two minutes without a network

Files files_where(Files files, const auto& wanted) {
  std::erase_if(files, [&](const HubFile& file) { return !wanted(file.name); });
  return files;
}

void append(Files& files, Files more) { std::ranges::move(more, std::back_inserter(files)); }

HubClient for_task(const HubClient& client, Transfers& transfers, int attempts) {
  return client.retrying({attempts, std::bind_front(&Transfers::pause, &transfers)});
}

// A file whose header cannot be right gives only its start, which reading it then refuses.
std::string header_of(const HubClient& client, const std::string& commit, const HubFile& file) {
  std::string start;
  const ByteSink keep = [&](std::string_view bytes) { start += bytes; };
  if (!file.name.ends_with(".safetensors")) {
    client.stream(commit, file, 0, keep, std::min(file.size, kGgufHeaderBytes));
    return start;
  }
  std::int64_t length = 0;
  constexpr std::int64_t kLengthBytes = sizeof length;
  if (file.size < kLengthBytes) return start;
  client.stream(commit, file, 0, keep, kLengthBytes);
  std::memcpy(&length, start.data(), kLengthBytes);
  if (length > 0 && length <= std::min(kMaxSafetensorsHeader, file.size - kLengthBytes)) {
    client.stream(commit, file, kLengthBytes, keep, kLengthBytes + length);
  }
  return start;
}

}  // namespace

Download::Download(HubClient client, const HubCache& cache, std::string commit, Progress& progress,
                   const std::string& gguf)
    : client_(std::move(client)), cache_(&cache), commit_(std::move(commit)), progress_(&progress) {
  // Other folders may hold thousands of files, so they are not listed.
  const HubListing top = client_.list(commit_);
  listed_ = top.files;
  if (!gguf.empty()) {
    list_gguf(gguf);
    return;
  }
  for (const std::string_view name : kSideFolders) {
    if (top.folders.contains(name)) append(listed_, client_.list(commit_, name).files);
  }
  check_listing();
  const Files small = files_where(listed_, [&](const std::string& name) {
    return side_file_kind(name).has_value() || (name == kShardIndex && !is_listed(kSingleShard));
  });
  fetch("download config", small, kHubAttempts);
  fetch("download modules", list_modules(top), kHubAttempts);
}

void Download::list_gguf(const std::string& path) {
  const std::string folder = fs::path(path).parent_path();
  const Files beside = folder.empty() ? listed_ : client_.list(commit_, folder).files;
  for (const std::string& part : gguf_parts(path)) {
    const auto found = std::ranges::find(beside, part, &HubFile::name);
    if (found == beside.end()) refuse("{} has no {}", client_.repository(), part);
    gguf_parts_.push_back(*found);
  }
  listed_ = files_where(listed_, [](const std::string& name) {
    return side_file_kind(name) == SideFile::Legal || lowercase(name) == "readme.md";
  });
  fetch("download card", listed_, kHubAttempts);
}

bool Download::has_model() const {
  return is_listed("config.json") &&
         (is_listed(kShardIndex) || !files_where(listed_, is_shard_name).empty());
}

void Download::fetch_weights() const {
  fetch("download weights", shards(), kWeightAttempts);
  fetch("download adapter", adapter(), kWeightAttempts);
  cache_->remember(commit_);
}

Outline Download::outline(const fs::path& scratch) const {
  const auto link = [&](const fs::path& name) {
    if (!fs::exists(scratch / name))
      fs::create_symlink(fs::absolute(folder() / name), scratch / name);
  };
  fs::create_directories(folder());
  for (const HubFile& part : gguf_parts_) {
    fs::create_directories((scratch / part.name).parent_path());
    link(part.name);
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(folder())) {
    if (!fs::is_symlink(scratch / entry.path().filename())) link(entry.path().filename());
  }
  Files weights = missing(shards());
  append(weights, missing(adapter()));
  Transfers transfers;
  const HubClient client = for_task(client_, transfers, kHubAttempts);
  const auto write_header = [&](std::int64_t index) {
    const HubFile& file = weights[index];
    const std::string header = header_of(client, commit_, file);
    fs::remove(scratch / file.name);
    RandomAccessFile(scratch / file.name, file.size).write(0, std::as_bytes(std::span(header)));
    transfers.advance(1);
  };
  const std::int64_t count = std::ssize(weights);
  transfers.run(count, write_header, "read headers", "file", count, *progress_);
  Outline result{scratch};
  for (const HubFile& file : weights) result.download_bytes += file.size;
  return result;
}

bool Download::is_listed(std::string_view name) const {
  return std::ranges::find(listed_, name, &HubFile::name) != listed_.end();
}

void Download::check_listing() const {
  const std::string repository = client_.repository();
  if (has_model() || !adapter().empty()) return;
  if (is_listed(kAdapterSettings)) {
    refuse("{} has no {}; load the adapter with peft and call save_pretrained", repository,
           kAdapterTensors);
  }
  for (const HubFile& file : listed_) {
    if (!file.name.ends_with(".gguf")) continue;
    refuse("{0} holds GGUF files; name one in BF16, F16, F32 or Q8_0, as {0}/FILE.gguf",
           repository);
  }
  if (!is_listed("config.json")) refuse("{} has no config.json", repository);
  refuse("{} has no model*.safetensors; name a repository that has", repository);
}

// A module that has no settings, such as Normalize, has no folder either.
Files Download::list_modules(const HubListing& top) const {
  Files files;
  for (const std::string& module : module_folders(folder())) {
    HubListing listing = top;
    fs::path reached;
    for (const fs::path& part : fs::path(module)) {
      reached /= part;
      listing = listing.folders.contains(reached.string()) ? client_.list(commit_, reached.string())
                                                           : HubListing();
    }
    std::vector<std::string> paths;
    paths.reserve(listing.files.size());
    for (const HubFile& file : listing.files) paths.push_back(file.name);
    paths = module_files(paths);
    append(files, files_where(listing.files, [&](const std::string& name) {
             return std::ranges::count(paths, name) > 0;
           }));
  }
  return files;
}

Files Download::shards() const {
  if (!has_model()) return gguf_parts_;
  if (is_listed(kSingleShard)) {
    return files_where(listed_, [](const std::string& name) { return name == kSingleShard; });
  }
  if (!is_listed(kShardIndex)) return files_where(listed_, is_shard_name);
  const std::vector<std::string> names = indexed_shards(folder() / kShardIndex);
  for (const std::string& name : names) {
    if (!is_listed(name)) refuse("{} lacks {}, which its index names", client_.repository(), name);
  }
  return files_where(listed_,
                     [&](const auto& name) { return std::ranges::binary_search(names, name); });
}

Files Download::adapter() const {
  if (!is_listed(kAdapterSettings)) return {};
  return files_where(listed_, [](const std::string& name) { return name == kAdapterTensors; });
}

Files Download::missing(Files files) const {
  std::erase_if(files, [&](const HubFile& file) { return cache_->holds(commit_, file); });
  return files;
}

void Download::fetch(std::string_view stage, const Files& wanted, int attempts) const {
  const Files files = missing(wanted);
  std::int64_t total = 0;
  for (const HubFile& file : files) {
    if (file.size > kLargestOverHttp && cache_->bytes_to_fetch(file) > 0) {
      refuse("{} is over 50 GB, which the Hub sends only by Xet; run `hf download {}` first",
             file.name, client_.repository());
    }
    total += file.size;
  }
  cache_->check_room(files);
  Transfers transfers;
  const HubClient client = for_task(client_, transfers, attempts);
  const auto store = [&](std::int64_t index) {
    const HubFile& file = files[index];
    std::int64_t counted = 0;
    const auto reach = [&](std::int64_t at) { transfers.advance(at - std::exchange(counted, at)); };
    cache_->store(commit_, file, [&](std::int64_t offset, const ByteSink& sink) {
      client.stream(commit_, file, offset, [&](std::string_view bytes) {
        sink(bytes);
        reach(offset += std::ssize(bytes));
      });
    });
    reach(file.size);
  };
  transfers.run(std::ssize(files), store, stage, "byte", total, *progress_);
}

}  // namespace bitwright
