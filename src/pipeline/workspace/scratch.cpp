#include "pipeline/workspace/scratch.h"

#include <bitwright/bitwright.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <set>
#include <system_error>
#include <vector>

#include "base/error.h"

namespace bitwright {
namespace {

struct Registry {
  std::mutex mutex;
  std::set<fs::path> folders;
};

Registry& registry() {
  static Registry instance;
  return instance;
}

[[noreturn]] void refuse_folder(const fs::path& folder) {
  const int error = errno;
  const std::string cause = std::generic_category().message(error);
  // A full disk is no fault of the call, so the work so far is worth keeping.
  if (error == ENOSPC || error == EDQUOT) fail("cannot write in {}: {}", folder.string(), cause);
  refuse("cannot write in {}: {}", folder.string(), cause);
}

bool is_open_as(const fs::path& path, int descriptor) {
  struct stat named{};
  struct stat opened{};
  return stat(path.c_str(), &named) == 0 && fstat(descriptor, &opened) == 0 &&
         named.st_ino == opened.st_ino;
}

// A later run trusts what it finds here, so each part leaves whole before it is taken apart.
void remove_folder(const fs::path& folder) {
  std::error_code ignored;
  const fs::path bin = folder / "removed";
  fs::remove_all(bin, ignored);
  const std::vector<fs::path> parts(fs::directory_iterator(folder, ignored), {});
  fs::create_directory(bin, ignored);
  for (const fs::path& part : parts) fs::rename(part, bin / part.filename(), ignored);
  fs::remove_all(folder, ignored);
}

}  // namespace

std::unique_lock<std::mutex> hold_scratch_folders() { return std::unique_lock(registry().mutex); }

ScratchFolder::ScratchFolder(const fs::path& parent) {
  std::string pattern = (fs::absolute(parent) / ".bitwright-XXXXXX").string();
  const auto lock = hold_scratch_folders();
  if (mkdtemp(pattern.data()) == nullptr) refuse_folder(parent);
  path_ = pattern;
  registry().folders.insert(path_);
}

ScratchFolder::ScratchFolder(fs::path path, int lock, bool was_left)
    : path_(std::move(path)), lock_(lock), was_left_(was_left) {
  if (!was_left) registry().folders.insert(path_);
}

// The lock goes with its process, however that ends.
std::unique_ptr<ScratchFolder> ScratchFolder::claim(const fs::path& path) {
  const auto held = hold_scratch_folders();
  while (true) {  // until the folder that was locked is still the one at `path`
    const bool was_left = mkdir(path.c_str(), S_IRWXU) != 0;
    if (was_left && errno != EEXIST) refuse_folder(path.parent_path());
    const int lock = open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (lock < 0 && errno == ENOENT) continue;
    if (lock < 0) refuse_folder(path);
    // A file system with no locks gives another error.
    const bool busy = flock(lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    if (!busy && is_open_as(path, lock)) {
      return std::unique_ptr<ScratchFolder>(new ScratchFolder(fs::absolute(path), lock, was_left));
    }
    close(lock);
    if (busy) return nullptr;
  }
}

std::unique_ptr<ScratchFolder> ScratchFolder::follow(const fs::path& leaders, int rank) {
  if (!fs::is_directory(leaders)) {
    refuse("every rank must see the same {}; put OUT on a shared file system",
           leaders.parent_path().string());
  }
  const fs::path path = fs::absolute(leaders) / fmt::format("rank-{}", rank);
  fs::create_directory(path);
  std::unique_ptr<ScratchFolder> folder(new ScratchFolder(path, -1, /*was_left=*/true));
  folder->follows_ = true;
  return folder;
}

ScratchFolder::~ScratchFolder() {
  const auto held = hold_scratch_folders();
  if (registry().folders.erase(path_) > 0) remove_folder(path_);
  if (lock_ >= 0) close(lock_);
}

bool ScratchFolder::is_kept() const {
  const auto held = hold_scratch_folders();
  return !registry().folders.contains(path_);
}

void ScratchFolder::set_kept(bool kept) const {
  const auto held = hold_scratch_folders();
  if (kept || follows_) {
    registry().folders.erase(path_);
  } else {
    registry().folders.insert(path_);
  }
}

fs::path work_parent(const fs::path& chosen, const fs::path& fallback) {
  if (chosen.empty()) return fallback;
  std::error_code error;
  fs::create_directories(chosen, error);
  if (error) refuse("cannot use --work {}: {}", chosen.string(), error.message());
  return chosen;
}

void abandon_runs() {
  constexpr int kAttempts = 8;  // a run may add a file while its folder is being emptied
  registry().mutex.lock();
  for (const fs::path& folder : registry().folders) {
    std::error_code error;
    for (int attempt = 0; attempt < kAttempts && fs::exists(folder, error); ++attempt) {
      remove_folder(folder);
    }
  }
}

}  // namespace bitwright
