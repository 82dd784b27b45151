#include "checkpoint/hub/cache.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>
#include <sys/file.h>
#include <unistd.h>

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
    flock(descriptor_, LOCK_EX);  // some network file systems cannot; the hash still guards a blob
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

bool matches_hash(const fs::path& path, const HubFile& file) {
  const bool git_blob = file.hash.size() == kSha1Digits;
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> digest(EVP_MD_CTX_new(),
                                                                       EVP_MD_CTX_free);
  if (!digest || EVP_DigestInit(digest.get(), git_blob ? EVP_sha1() : EVP_sha256()) != 1) {
    fail("OpenSSL cannot hash {}", file.name);
  }
  std::string piece = git_blob ? fmt::format("blob {}{}", file.size, '\0') : "";
  EVP_DigestUpdate(digest.get(), piece.data(), piece.size());
  piece.resize(std::size_t{1} << 20);
  for (std::ifstream input(path, std::ios::binary); input;) {
    input.read(piece.data(), std::ssize(piece));
    EVP_DigestUpdate(digest.get(), piece.data(), input.gcount());
  }
  std::array<unsigned char, EVP_MAX_MD_SIZE> hash{};
  unsigned int length = 0;
  EVP_DigestFinal(digest.get(), hash.data(), &length);
  return fmt::format("{:02x}", fmt::join(std::span(hash).first(length), "")) == file.hash;
}

void append_rest(const fs::path& partial, const HubFile& file, const HubCache::Fetch& fetch) {
  std::ofstream output(partial, std::ios::binary | std::ios::app);
  const auto append = [&](std::string_view bytes) {
    if (!(output << bytes).flush()) {
      fail("cannot write {}: {}", partial.string(), last_error());
    }
  };
  append({});
  if (const std::int64_t held = size_of(partial); held < file.size) fetch(held, append);
}

// The second attempt starts afresh, in case what an earlier run left was damaged.
void download(const fs::path& blob, const HubFile& file, const HubCache::Fetch& fetch) {
  const fs::path partial = blob.string() + ".incomplete";
  for (int attempt = 0; attempt < 2; ++attempt) {
    append_rest(partial, file, fetch);
    if (matches_hash(partial, file)) return fs::rename(partial, blob);
    fs::remove(partial);
  }
  fail("{} arrived twice with a hash other than the Hub's, and was thrown away", file.name);
}

}  // namespace

HubCache::HubCache(const fs::path& root, const HubName& name)
    : folder_(root / fmt::format("models--{}--{}", name.owner, name.model)),
      locks_(root / ".locks" / folder_.filename()),
      revision_(name.revision) {}

fs::path HubCache::snapshot(const std::string& commit) const {
  return folder_ / "snapshots" / commit;
}

std::optional<fs::path> HubCache::usable_snapshot() const {
  try {
    const std::string commit =
        is_hash(revision_, kSha1Digits) ? revision_ : read_text(folder_ / "refs" / revision_);
    fs::path folder = snapshot(commit.substr(0, kSha1Digits));
    if (!fs::exists(folder / "config.json")) return std::nullopt;
    const Checkpoint whole(folder);
    return folder;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

bool HubCache::holds(const std::string& commit, const HubFile& file) const {
  return file.size >= 0 && size_of(snapshot(commit) / file.name) == file.size;
}

void HubCache::store(const std::string& commit, const HubFile& file, const Fetch& fetch) const {
  if (!is_hash(file.hash, kSha1Digits) && !is_hash(file.hash, kSha256Digits)) {
    refuse("the Hub withholds the hash of {}, as it does until a gated model's terms are accepted",
           file.name);
  }
  const fs::path link = snapshot(commit) / file.name;
  for (const fs::path& folder : {folder_ / "blobs", link.parent_path(), locks_}) {
    fs::create_directories(folder);
  }
  const FileLock lock(locks_ / (file.hash + ".lock"));
  if (holds(commit, file)) return;
  const fs::path blob = folder_ / "blobs" / file.hash;
  if (!fs::exists(blob) || size_of(blob) != file.size) download(blob, file, fetch);
  fs::remove(link);
  fs::create_symlink(blob.lexically_relative(link.parent_path()), link);
}

void HubCache::remember(const std::string& commit) const {
  const fs::path ref = folder_ / "refs" / revision_;
  if (revision_ == commit || (fs::exists(ref) && read_text(ref) == commit)) return;
  fs::create_directories(ref.parent_path());
  write_text(ref, commit);
}

}  // namespace bitwright
