#pragma once

#include <mutex>

#include "base/files.h"

namespace bitwright {

/// A new private folder that is removed with its contents, by the destructor or by abandon_runs.
class ScratchFolder {
 public:
  explicit ScratchFolder(const fs::path& parent);
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  [[nodiscard]] const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

/// Keeps abandon_runs waiting while it is held.
[[nodiscard]] std::unique_lock<std::mutex> hold_scratch_folders();

/// The user's --work folder, created if need be; or else `fallback`; or else the system's.
fs::path work_parent(const fs::path& chosen, const fs::path& fallback = {});

}  // namespace bitwright
