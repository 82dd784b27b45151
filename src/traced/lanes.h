#pragma once

#include "model/matmul.h"
#include "traced/traced.h"

namespace bitwright {

/// A token in a stage or, where experts are chosen, one of its choices.
struct Row {
  std::int64_t lane = 0;
  std::int64_t input = 0;   ///< in bytes, within the stage's input
  std::int64_t output = 0;  ///< a row of each of its outputs
};

using Rows = std::span<const Row>;

/// Rows of the matrix of one use, from the row `first` of one of its slices on.
struct Slab {
  const llama::Use* use = nullptr;
  std::int64_t first = 0;
  Tensor weights;
};

/// Windows of text on their way through llama.cpp's graph, each in a lane of the arena. All stop at
/// a stage, so that its products can be computed for all of them together.
class Lanes {
 public:
  /// A frugal run keeps the arena in `folder`.
  Lanes(const Context& context, const TracedModel& model, std::int64_t length, std::int64_t count,
        const fs::path& folder);

  [[nodiscard]] const Context& context() const { return context_; }
  [[nodiscard]] const NamedWeights& weights() const { return weights_; }
  [[nodiscard]] const llama::Schedule& schedule() const { return schedule_; }

  /// What products and statistics take their inputs in.
  [[nodiscard]] at::ScalarType type() const { return type_; }

  /// Puts the windows in the lanes from `first` on.
  void start(const Windows& windows, std::int64_t first);

  /// `windows` are by the numbers of lanes, with each leader before its followers.
  void run(const llama::Segment& segment, std::vector<llama::Follower> windows);

  /// For each slice of a stage, the rows that it takes from so many lanes.
  [[nodiscard]] std::vector<std::vector<Row>> rows_of(const llama::Stage& stage, std::int64_t first,
                                                      std::int64_t count) const;

  /// Calls `body` with a batch of `rows` at a time, and its place among them.
  void for_each_batch(Rows rows, const std::function<void(Rows, std::int64_t)>& body) const;

  /// Each gives float32 on the device, from the lanes that lie `shift` after the rows' own.
  [[nodiscard]] Tensor inputs(const llama::Stage& stage, Rows rows, std::int64_t shift = 0) const;
  [[nodiscard]] Tensor outputs(std::int32_t node, Rows rows, std::int64_t shift = 0) const;

  /// The row of the table that each row of a lookup asks for, as int64 on the CPU.
  [[nodiscard]] Tensor ids(const llama::Stage& stage, Rows rows) const;

  /// Stores `values` in those outputs, from the column `first` on.
  void put(std::int32_t node, Rows rows, std::int64_t shift, std::int64_t first,
           const Tensor& values) const;

  /// Calls `body` with the source's weights for one slice of `uses`, as many as fit at a time.
  void for_each_slabs(std::span<const llama::Use> uses, std::int64_t slice,
                      const std::function<void(std::span<const Slab>)>& body) const;

  /// Computes the outputs that `slabs` give those rows, by a product or a lookup.
  void apply(const llama::Stage& stage, std::span<const Slab> slabs, Rows rows,
             std::int64_t shift = 0) const;

  /// All of a stage's outputs under the source's weights, for so many lanes.
  void apply_source(const llama::Stage& stage, std::int64_t first, std::int64_t count) const;

  /// A node's rows where they lie, if it has two axes and holds floats.
  [[nodiscard]] Tensor view(std::int32_t node, std::int64_t lane) const;

  void copy(std::span<const std::int32_t> nodes, std::int64_t from, std::int64_t to) const;

  /// These nodes of the first `count` lanes, for a savepoint.
  void save(std::span<const std::int32_t> nodes, std::int64_t count, const fs::path& file) const;
  void restore(std::span<const std::int32_t> nodes, std::int64_t count, const fs::path& file) const;

 private:
  [[nodiscard]] std::byte* address(std::int32_t node, std::int64_t lane) const;
  [[nodiscard]] std::span<std::byte> bytes_of(std::int32_t node, std::int64_t lane) const;
  [[nodiscard]] Tensor gather(std::int32_t node, Rows rows, std::int64_t shift,
                              bool by_input) const;
  void look_up(const llama::Stage& stage, const Slab& slab, Rows rows, std::int64_t shift) const;

  const Context& context_;
  const NamedWeights& weights_;
  at::ScalarType type_;
  llama::Arena arena_;
  llama::Runtime runtime_;
  llama::Schedule schedule_;
};

/// Rows of a matrix, on the device.
Tensor read_rows(const Context& context, const Weights& weights, Role role, std::int64_t first,
                 std::int64_t count);

/// The layers that count as done before a stage, for progress.
std::int64_t layers_before(const Lanes& lanes, std::size_t stage);

}  // namespace bitwright
