#pragma once

#include <gmock/gmock.h>

#include "family/registry.h"
#include "source/source.h"
#include "support/refusal.h"
#include "support/tiny_model.h"

namespace bitwright {

inline std::vector<float> read_all(const Source& source, Role role) {
  std::vector<float> values(source.shape(role).size());
  source.read(role, 0, values);
  return values;
}

inline std::string refusal_of(const TinyOptions& options) {
  const TempDir folder;
  write_tiny_model(folder.path(), options);
  return refusal([&] { Source source(folder.path(), identify); });
}

class SourceTest : public testing::Test {
 protected:
  Source open(const TinyOptions& options) {
    const fs::path place = folder / std::to_string(opened_++);
    model = write_tiny_model(place, options);
    return Source(place, identify);
  }

  TempDir folder;
  TinyModel model;

 private:
  int opened_ = 0;
};

}  // namespace bitwright
