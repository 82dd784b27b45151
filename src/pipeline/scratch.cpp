#include "pipeline/scratch.h"

#include <bitwright/bitwright.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <set>
#include <system_error>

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

}  // namespace

std::unique_lock<std::mutex> hold_scratch_folders() { return std::unique_lock(registry().mutex); }

ScratchFolder::ScratchFolder(const fs::path& parent) {
  std::string pattern = (fs::absolute(parent) / ".bitwright-XXXXXX").string();
  const auto lock = hold_scratch_folders();
  if (mkdtemp(pattern.data()) == nullptr) {
    refuse("cannot write in {}: {}", parent.string(), std::generic_category().message(errno));
  }
  path_ = pattern;
  registry().folders.insert(path_);
}

ScratchFolder::~ScratchFolder() {
  const auto lock = hold_scratch_folders();
  std::error_code ignored;
  fs::remove_all(path_, ignored);
  registry().folders.erase(path_);
}

fs::path work_parent(const fs::path& chosen, const fs::path& fallback) {
  if (chosen.empty()) return fallback.empty() ? fs::temp_directory_path() : fallback;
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
      fs::remove_all(folder, error);
    }
  }
}

}  // namespace bitwright
