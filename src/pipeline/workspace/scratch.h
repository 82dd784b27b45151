#pragma once

#include <memory>
#include <mutex>

#include "base/files.h"

namespace bitwright {

/// A private folder that is removed with its contents, by the destructor or by abandon_runs, unless
/// it is kept.
class ScratchFolder {
 public:
  /// A new one, with a random name.
  explicit ScratchFolder(const fs::path& parent);

  /// The folder at `path`, or null while another run has it. One that an earlier run left starts
  /// out kept.
  static std::unique_ptr<ScratchFolder> claim(const fs::path& path);

  /// A folder for this rank inside the one that the leader has claimed, and whose fate it shares.
  static std::unique_ptr<ScratchFolder> follow(const fs::path& leaders, int rank);

  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  [[nodiscard]] const fs::path& path() const { return path_; }
  [[nodiscard]] bool was_left() const { return was_left_; }
  [[nodiscard]] bool is_kept() const;
  void set_kept(bool kept) const;

 private:
  ScratchFolder(fs::path path, int lock, bool was_left);

  fs::path path_;
  int lock_ = -1;
  bool was_left_ = false;
  bool follows_ = false;
};

/// Keeps abandon_runs waiting while it is held.
[[nodiscard]] std::unique_lock<std::mutex> hold_scratch_folders();

/// The user's --work folder, created if need be; or else `fallback`.
fs::path work_parent(const fs::path& chosen, const fs::path& fallback);

}  // namespace bitwright
