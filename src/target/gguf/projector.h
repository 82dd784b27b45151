#pragma once

#include <functional>
#include <string>
#include <vector>

#include "target/gguf/writer.h"
#include "text/tokenizer.h"

namespace bitwright::gguf {

/// The mmproj file, in which llama.cpp takes a vision tower. `source` must outlive it.
class Projector {
 public:
  /// Refuses a tower that llama.cpp would run wrongly.
  Projector(const Source& source, const Tokenizer& tokenizer, const TargetOptions& options,
            Progress& progress);

  [[nodiscard]] const StoredTower& stored() const { return stored_; }
  [[nodiscard]] Release since() const { return since_; }
  void write(const fs::path& path) const;

 private:
  Release since_ = Release::B9222;
  std::string header_;
  Layout layout_;
  std::vector<std::function<std::vector<float>()>> values_;  // of each tensor in the layout
  StoredTower stored_;
};

}  // namespace bitwright::gguf
