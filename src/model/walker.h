#pragma once

#include "base/progress.h"
#include "model/routing.h"

// Passes move the stream through one block at a time, and through one branch of that block at a
// time, so that only that branch's weights are in memory.
namespace bitwright {

enum class Direction : std::uint8_t { Forward, Backward };

/// Where a walk starts, and whom it tells of each finished layer. Both count layers in its own
/// order.
struct Milestones {
  int done = 0;
  std::function<void(int done)> reached;
};

/// Calls `visit` for each block in turn, and reports each finished layer.
void walk(const Model& model, Direction direction, std::string_view stage, Progress& progress,
          const std::function<void(const Block&)>& visit, const Milestones& milestones = {});

/// For each of a block's paths, what its branches add their outputs to: zeros, or the stream
/// itself.
std::vector<Tensor> path_sums(const Model& model, const Block& block, const Tensor& stream);

/// Adds the outputs of a path's branches to `sum`.
void run_path(const Model& model, const Path& path, const Tokens& tokens, Stream& stream,
              const Tensor& sum, Tap& tap);

/// What a block adds to some rows of the stream, given its paths' sums: through its post norms, or
/// spread over several streams.
class BlockOutput {
 public:
  BlockOutput(const Model& model, const Block& block);

  [[nodiscard]] Tensor apply(const std::vector<Tensor>& sums, const Tensor& rows) const;

 private:
  Model model_;
  std::vector<Tensor> of_paths_;
  Tensor of_block_;
  Norm of_streams_;
};

/// Ends a block whose paths have run: brings their `sums` into the stream, and scales it.
void end_block(const Model& model, const Block& block, const Tokens& tokens,
               const std::vector<Tensor>& sums, const Tensor& stream);

/// All of the above.
void run_block(const Model& model, const Block& block, const Tokens& tokens, Stream& stream,
               Tap& tap);

}  // namespace bitwright
