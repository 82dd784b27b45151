#pragma once

#include <unistd.h>

#include <cstdlib>
#include <string>
#include <system_error>

#include "base/error.h"
#include "base/files.h"

namespace bitwright {

/// A new empty folder that is removed, with its contents, when this object goes.
class TempDir {
 public:
  TempDir() {
    std::string pattern = (fs::temp_directory_path() / "bitwright-test-XXXXXX").string();
    if (mkdtemp(pattern.data()) == nullptr) fail("cannot create {}", pattern);
    path_ = pattern;
  }
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  [[nodiscard]] const fs::path& path() const { return path_; }
  [[nodiscard]] fs::path operator/(const fs::path& name) const { return path_ / name; }

 private:
  fs::path path_;
};

}  // namespace bitwright
