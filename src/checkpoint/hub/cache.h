#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "checkpoint/hub/http.h"
#include "checkpoint/hub/repository.h"
#include "checkpoint/hub/settings.h"

namespace bitwright {

/// One model's part of the cache that huggingface_hub keeps:
///
///   models--OWNER--NAME/blobs/HASH              the bytes; HASH.incomplete while they arrive
///   models--OWNER--NAME/snapshots/COMMIT/FILE   a link to a blob, or else the bytes
///   models--OWNER--NAME/refs/REVISION           a commit
///   .locks/models--OWNER--NAME/HASH.lock        held while a blob is written
class HubCache {
 public:
  /// Sends a file's bytes, from an offset on, to a sink.
  using Fetch = std::function<void(std::int64_t, const ByteSink&)>;

  HubCache(const HubSettings& settings, const HubName& name);

  [[nodiscard]] fs::path snapshot(const std::string& commit) const;

  /// The snapshot that the name's revision last stood for, if it has a whole model or adapter; or
  /// all the parts of `gguf`, if that is given.
  [[nodiscard]] std::optional<fs::path> usable_snapshot(const std::string& gguf = "") const;

  [[nodiscard]] bool holds(const std::string& commit, const HubFile& file) const;

  [[nodiscard]] std::int64_t bytes_to_fetch(const HubFile& file) const;

  /// Throws InputError if the disk cannot take `files`.
  void check_room(const std::vector<HubFile>& files) const;

  /// Puts `file` in the snapshot. Fetches only the bytes that are not here, and checks the hash.
  void store(const std::string& commit, const HubFile& file, const Fetch& fetch) const;

  /// Records that the name's revision stands for `commit`.
  void remember(const std::string& commit) const;

 private:
  [[nodiscard]] fs::path blob_of(const HubFile& file) const;

  fs::path folder_;
  fs::path locks_;
  std::string revision_;
  bool symlinks_;
};

}  // namespace bitwright
