#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/progress.h"
#include "source/tower.h"
#include "target/gguf/graph.h"
#include "target/gguf/header.h"
#include "text/tokenizer.h"

namespace bitwright::gguf {

struct ProjectorTensor {
  std::string name;
  std::vector<std::int64_t> shape;  ///< outermost first
  std::function<std::vector<float>()> values;
  const TowerTensor* origin = nullptr;  ///< null for a vector that the decoder supplies
};

/// An mmproj file, for a TowerFormats::gguf to finish.
struct ProjectorDraft {
  const Source& source;
  const Tokenizer& tokenizer;
  Progress& progress;
  TowerSizes sizes;
  std::vector<ProjectorTensor> tensors;  ///< under llama.cpp's usual names, and as stored
  std::string_view type;                 ///< clip.projector_type
  Release since = Release::B9222;
  /// Adds keys after the usual ones, given the image processor's settings.
  std::function<void(Metadata& metadata, const Config& processor)> describe;

  /// Replaces `part` in each name that has it.
  void rename(std::string_view part, std::string_view stand_in);

  /// Puts what `arrange` makes of it in the place of each tensor whose name has this ending.
  void replace(std::string_view ending,
               const std::function<std::vector<ProjectorTensor>(const ProjectorTensor&)>& arrange);
};

/// `source` must outlive the result.
std::vector<ProjectorTensor> projector_tensors(const Source& source, const TowerSizes& sizes);

/// A tensor of `shape`, whose element i is element `index_of(i)` of `tensor`.
ProjectorTensor gathered(const ProjectorTensor& tensor, std::vector<std::int64_t> shape,
                         std::function<std::int64_t(std::int64_t)> index_of);

/// For a tower whose rope turns neighbouring rows in llama.cpp, and the two halves of a head in the
/// source: reorders its queries and keys.
void pair_adjacent_rows(ProjectorDraft& draft);

/// llama.cpp takes a square MLP for one from an old file, in which up and down were swapped.
void refuse_square_mlp(const TowerSizes& sizes);

}  // namespace bitwright::gguf
