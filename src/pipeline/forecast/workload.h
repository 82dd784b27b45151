#pragma once

#include <cstdint>
#include <vector>

#include "round/method.h"
#include "source/source.h"

namespace bitwright {

/// What a command will do, as far as its memory, disk and time depend on it.
struct Workload {
  Method method;
  std::int64_t statistics = 0;  ///< tokens, as are the next four; 0 if no pass uses them
  std::int64_t scoring = 0;
  std::int64_t check = 0;
  std::int64_t replay = 0;
  std::int64_t window = 0;
  std::int64_t longest = 0;         ///< sequence of the statistics
  std::int64_t menu = 0;            ///< the most codecs that gradients score for one matrix
  std::int64_t replays = 0;         ///< runs of the model for a measured score
  std::int64_t rounded_copies = 0;  ///< the weights that those runs keep on disk at once
  bool measures = false;            ///< runs the model forward and backward
  bool calibrates = false;          ///< rounds on text
  bool codebooks = false;           ///< may round to a codebook, which takes a second factor
  bool rotates = false;             ///< which takes a second H, with its own factors
  bool floats = false;              ///< may leave a matrix in floats
  bool new_types = false;           ///< may take one that older runtimes refuse
  bool stores_words = false;        ///< parses the tokenizer, to write it into the file
  int roundings = 0;
  int models_at_once = 1;  ///< that one walk rounds, and that one check compares
};

/// The sizes of the matrices that read one input, as floating point so that no product overflows.
struct StageSize {
  double rows = 0;
  double cols = 0;
  double most_rows = 0;  ///< of one of them

  [[nodiscard]] double weights() const { return rows * cols; }
};

struct BranchSize {
  std::vector<StageSize> stages;
  double copies = 1;  ///< a layer's routed experts are listed once
  double share = 1;   ///< of all tokens, those that pass through one copy
  WorkingSet work;
  bool routed = false;

  [[nodiscard]] double weights() const;
};

std::vector<BranchSize> branch_sizes(const Source& source);

}  // namespace bitwright
