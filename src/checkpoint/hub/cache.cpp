#include "checkpoint/hub/cache.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <memory>

#include "base/error.h"
#include "checkpoint/safetensors.h"

namespace bitwright {
namespace {

std::string last_error() { return std::generic_category().message(errno); }

/// Waits for, and holds, the lock that huggingface_hub takes too.
class FileLock {
 public:
  explicit FileLock(const fs::path& path)
      : descriptor_(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
    if (descriptor_ < 0) fail("cannot create {}: {}", path.string(), last_error());
    flock(descriptor_, LOCK_EX);  // some network file systems cannot; see complete()
  }
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock() { close(descriptor_); }

 private:
  int descriptor_;
};

// -1 if there is no such file.
std::int64_t size_of(const fs::path& path) {
  std::error_code error;
  const std::uintmax_t size = fs::file_size(path, error);
  return error ? -1 : static_cast<std::int64_t>(size);
}

/// The hash by which the Hub knows a file.
class Digest {
 public:
  explicit Digest(const HubFile& file) {
    const bool git_blob = file.hash.size() == kSha1Digits;
    if (!context_ || EVP_DigestInit(context_.get(), git_blob ? EVP_sha1() : EVP_sha256()) != 1) {
      fail("OpenSSL cannot hash {}", file.name);
    }
    if (git_blob) add(fmt::format("blob {}{}", file.size, '\0'));
  }

  void add(std::string_view bytes) { EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()); }

  std::string finish() {
    std::array<unsigned char, EVP_MAX_MD_SIZE> hash{};
    unsigned int length = 0;
    EVP_DigestFinal(context_.get(), hash.data(), &length);
    return fmt::format("{:02x}", fmt::join(std::span(hash).first(length), ""));
  }

 private:
  std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context_{EVP_MD_CTX_new(),
                                                                   EVP_MD_CTX_free};
};

fs::path partial_of(const fs::path& blob) { return blob.string() + ".incomplete"; }

// Fetches what `partial` lacks, and says whether its hash is then right. Bytes go to their own
// offsets and not to the end, so where locks do nothing, two writers only write the same twice.
bool complete(const fs::path& partial, const HubFile& file, const HubCache::Fetch& fetch) {
  std::ofstream(partial, std::ios::app).close();
  std::fstream stream(partial, std::ios::binary | std::ios::in | std::ios::out);
  if (!stream) fail("cannot write {}: {}", partial.string(), last_error());
  Digest digest(file);
  std::int64_t held = 0;
  for (std::string piece(std::size_t{1} << 16, 0); stream; held += stream.gcount()) {
    stream.read(piece.data(), std::ssize(piece));
    digest.add(std::string_view(piece).substr(0, stream.gcount()));
  }
  stream.clear();
  stream.seekp(held);
  if (held < file.size) {
    fetch(held, [&](std::string_view bytes) {
      if (!(stream << bytes).flush()) fail("cannot write {}: {}", partial.string(), last_error());
      digest.add(bytes);
    });
  }
  return digest.finish() == file.hash;
}

// Another writer may have moved `from` first.
void move_unless_moved(const fs::path& from, const fs::path& to, const HubFile& file) {
  std::error_code error;
  fs::rename(from, to, error);
  if (size_of(to) != file.size) fail("cannot write {}: {}", to.string(), error.message());
}

// The second attempt starts afresh, in case what an earlier run left was damaged.
void download(const fs::path& blob, const HubFile& file, const HubCache::Fetch& fetch) {
  const fs::path partial = partial_of(blob);
  for (int attempt = 0; attempt < 2; ++attempt) {
    if (complete(partial, file, fetch)) return move_unless_moved(partial, blob, file);
    fs::remove(partial);
  }
  fail("{} arrived twice with a hash other than the Hub's, and was thrown away", file.name);
}

// An adapter is fetched last, so with no weights of a model beside it, the repository has none.
bool is_whole(const fs::path& folder) {
  const bool has_adapter = fs::exists(folder / kAdapterSettings);
  if (has_adapter && !fs::exists(folder / kAdapterTensors)) return false;
  if (!fs::exists(folder / "config.json")) return has_adapter;
  if (has_adapter && !fs::exists(folder / kShardIndex)) return true;
  const Checkpoint readable(folder);
  return true;
}

}  // namespace

HubCache::HubCache(const HubSettings& settings, const HubName& name)
    : folder_(settings.cache / fmt::format("models--{}--{}", name.owner, name.model)),
      locks_(settings.cache / ".locks" / folder_.filename()),
      revision_(name.revision),
      symlinks_(settings.symlinks) {}

fs::path HubCache::snapshot(const std::string& commit) const {
  return folder_ / "snapshots" / commit;
}

std::optional<fs::path> HubCache::usable_snapshot(const std::string& gguf) const {
  try {
    const std::string commit =
        is_hash(revision_, kSha1Digits) ? revision_ : read_text(folder_ / "refs" / revision_);
    fs::path folder = snapshot(commit.substr(0, kSha1Digits));
    const auto is_there = [&](const std::string& part) { return fs::exists(folder / part); };
    if (!(gguf.empty() ? is_whole(folder) : std::ranges::all_of(gguf_parts(gguf), is_there)))
      return std::nullopt;
    return folder;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

bool HubCache::holds(const std::string& commit, const HubFile& file) const {
  return file.size >= 0 && size_of(snapshot(commit) / file.name) == file.size;
}

fs::path HubCache::blob_of(const HubFile& file) const {
  if (!is_hash(file.hash, kSha1Digits) && !is_hash(file.hash, kSha256Digits)) {
    throw HubRefusal(fmt::format(
        "the Hub withholds the hash of {}, as it does until a gated model's terms are accepted",
        file.name));
  }
  return folder_ / "blobs" / file.hash;
}

std::int64_t HubCache::bytes_to_fetch(const HubFile& file) const {
  const fs::path blob = blob_of(file);
  const std::int64_t held = std::max({size_of(blob), size_of(partial_of(blob)), std::int64_t{0}});
  return std::max(file.size, held) - held;
}

void HubCache::check_room(const std::vector<HubFile>& files) const {
  constexpr double kGigabyte = 1e9;
  double needed = 0;
  for (const HubFile& file : files) needed += static_cast<double>(bytes_to_fetch(file));
  if (needed == 0) return;
  fs::create_directories(folder_);
  std::error_code error;
  const fs::space_info disk = fs::space(folder_, error);
  const auto available = static_cast<double>(disk.available);
  if (error || disk.capacity == 0 || needed <= available) return;  // some mounts report no size
  refuse(
      "the download needs {:.2f} GB in {}, which has {:.2f} GB free; set HF_HUB_CACHE to a larger "
      "disk",
      needed / kGigabyte, folder_.parent_path().string(), available / kGigabyte);
}

void HubCache::store(const std::string& commit, const HubFile& file, const Fetch& fetch) const {
  const fs::path blob = blob_of(file);
  const fs::path link = snapshot(commit) / file.name;
  for (const fs::path& folder : {folder_ / "blobs", link.parent_path(), locks_}) {
    fs::create_directories(folder);
  }
  const FileLock lock(locks_ / (file.hash + ".lock"));
  if (holds(commit, file)) return;
  const bool is_new = !fs::exists(blob) || size_of(blob) != file.size;
  if (is_new) download(blob, file, fetch);
  if (holds(commit, file)) return;
  fs::remove(link);
  std::error_code unsupported;
  if (symlinks_) fs::create_symlink(blob.lexically_relative(link.parent_path()), link, unsupported);
  if (holds(commit, file)) return;
  // As in huggingface_hub, a blob that another snapshot may link to stays.
  if (!is_new) fs::copy_file(blob, partial_of(blob), fs::copy_options::overwrite_existing);
  move_unless_moved(is_new ? blob : partial_of(blob), link, file);
}

void HubCache::remember(const std::string& commit) const {
  const fs::path ref = folder_ / "refs" / revision_;
  if (revision_ == commit || (fs::exists(ref) && read_text(ref) == commit)) return;
  fs::create_directories(ref.parent_path());
  write_text(ref, commit);
}

}  // namespace bitwright
