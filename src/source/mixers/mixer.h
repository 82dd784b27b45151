#pragma once

// A mixer is what a branch computes between its matrices. Each is a struct of its sizes, in a
// header of this folder, with these members:
//
//   kWriter   the kind of the matrix whose output goes back to the stream
//   shape     of each of its tensors; nothing for a kind that is not its own
//   wiring    which of those read one input
//   cache     what a runtime holds for it while it generates
//   forward   the input of a stage after the first
//   work      what that holds
//
// The last two belong with LibTorch, so the file of the same name in model/mixers/ defines them.

#include <cstddef>
#include <optional>
#include <vector>

#include "source/weights.h"

namespace at {
class Tensor;
}

namespace bitwright {

struct Pass;

/// Matrices that read one input.
struct Stage {
  std::vector<Role> readers;
  /// The matrix whose rows scale that input's channels, if it is not the path's norm.
  std::optional<Role> producer;
  /// If the input is attention's output: its heads, and the fewer that the producer has.
  std::int64_t heads = 0;
  std::int64_t producer_heads = 0;
};

/// Names a tensor, with a row for each token, that passes a block by: the keys and values that
/// later layers share, or a layer's own input.
using SideKey = Role;

/// The first stage reads the normed stream, and the last has one matrix, the writer.
struct Wiring {
  std::vector<Stage> stages;
  std::vector<Role> floats;         ///< in no stage; read where the model has them
  std::vector<Role> float_readers;  ///< never rounded, but they read the normed stream
  std::optional<SideKey> takes;
  std::optional<SideKey> leaves;
};

/// Where a mixer stands in the model. Gives the role of each of its tensors.
struct Site {
  int layer = 0;
  int expert = -1;

  [[nodiscard]] Role operator()(Kind kind) const {
    return {.layer = layer, .kind = kind, .expert = expert};
  }
};

/// Chooses the positions that a query attends to. No pass runs it: attention is dense, which is
/// exact in a sequence of at most `top_k`.
struct Indexer {
  std::int64_t top_k = 0;  ///< 0 in a model without one
  std::int64_t heads = 0;
  std::int64_t width = 0;
  std::int64_t block = 1;  ///< positions that are chosen together
};

/// What a runtime holds to remember one sequence.
struct CacheUse {
  std::int64_t values_a_token = 0;
  std::int64_t window = 0;        ///< the tokens that it needs; 0 for all
  std::int64_t state_floats = 0;  ///< whatever the length
};

/// The most that is alive, for each token of a batch, while `forward` runs and its gradient is
/// taken.
struct WorkingSet {
  std::int64_t values = 0;  ///< in the type of products
  std::int64_t floats = 0;  ///< in float32
  /// Of attention, whose scores each thread holds for all the query heads of one key head.
  std::int64_t heads = 0;
  std::int64_t key_heads = 0;
};

}  // namespace bitwright
