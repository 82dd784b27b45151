#pragma once

// llama.cpp's graph, cut wherever it reads a matrix that a plan gives a type. llama.cpp computes
// the segments between the cuts, and we compute the products and lookups at them.

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "llama/runtime.h"
#include "source/weights.h"

namespace bitwright::llama {

struct NamedMatrix {
  Role role;
  Shape shape;  ///< with all its outer axes as rows
};

/// By GGUF name.
using Matrices = std::map<std::string, NamedMatrix, std::less<>>;

/// One reading of a matrix: `rows` rows for each of its stage's slices.
struct Use {
  Role role;
  std::int32_t output = 0;
  std::int64_t first_row = 0;
  std::int64_t rows = 0;
  std::int64_t slice_stride = 0;  ///< in rows
  bool is_only = false;           ///< it takes the whole matrix, which nothing else reads

  /// Set if `factor` x the output is added to this node, as to a residual stream.
  std::optional<std::int32_t> stream;
  float factor = 1;

  [[nodiscard]] std::int64_t first_of(std::int64_t slice) const {
    return first_row + slice * slice_stride;
  }
};

/// The uses that read one input, and so share a Hessian.
struct Stage {
  bool looks_up = false;  ///< the input is the numbers of rows
  std::int32_t input = 0;
  std::int64_t slices = 1;              ///< experts, or the heads of a matrix with three axes
  std::optional<std::int32_t> choices;  ///< each token's experts
  std::optional<std::int32_t> gains;    ///< the router's weights on their outputs
  std::vector<Use> uses;
  Segment before;

  /// The nodes that a window's lane must hold when the uses are done.
  std::vector<std::int32_t> live_after;

  /// Whether it multiplies by a matrix that others read too. That is rounded before all its inputs
  /// are known, so measuring keeps the stage's H.
  [[nodiscard]] bool keeps_hessian() const {
    return !looks_up && !std::ranges::all_of(uses, &Use::is_only);
  }
};

/// The arena starts with scratch memory, which every window uses in its turn. After that each has
/// a lane, for what outlasts a segment.
struct Schedule {
  std::vector<Node> nodes;
  std::vector<Stage> stages;  ///< the last is the head, whose output is scratch
  Segment tail;               ///< from the head's output to the logits
  std::int32_t logits = 0;
  std::vector<Spot> spots;
  std::int64_t scratch_bytes = 0;
  std::int64_t head_bytes = 0;  ///< the part of those that only the head and the tail touch
  std::int64_t lane_bytes = 0;

  [[nodiscard]] std::int64_t lane_start(std::int64_t lane) const {
    return scratch_bytes + lane * lane_bytes;
  }

  /// The bytes of a lane that outlast a stage.
  [[nodiscard]] std::int64_t live_bytes(std::size_t stage) const;
};

/// Refuses a graph whose logits do not come from one matrix's product.
Schedule make_schedule(std::vector<Node> nodes, const Matrices& matrices);

/// Divides the stages before the head into so many runs, and gives the one of each that leaves the
/// least to save. A cut inside an MLP is several times as wide as one between two blocks.
std::vector<std::size_t> narrowest_cuts(const Schedule& schedule, std::size_t runs);

/// The part of make_schedule that fills in spots, sizes, blanks and what is live.
void lay_out(Schedule& schedule);

}  // namespace bitwright::llama
