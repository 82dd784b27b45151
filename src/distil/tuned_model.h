#pragma once

#include "distil/held_model.h"

namespace bitwright {

/// A held model with a learnt factor on each stored scale, offset and norm weight. It reads as it
/// would be written. The factors and their optimizer's state are in files too.
class TunedModel final : public Weights {
 public:
  /// Starts with every factor at 1.
  explicit TunedModel(const HeldModel& held);

  [[nodiscard]] bool has(Role role) const override { return source_.has(role); }
  [[nodiscard]] Shape shape(Role role) const override { return source_.shape(role); }
  [[nodiscard]] bool tiles_value_heads() const override { return source_.tiles_value_heads(); }
  void read(Role role, std::int64_t first_row, std::span<float> values) const override;

  [[nodiscard]] Quantized load(Role role, Rows rows) const;

  /// Whether a matrix has anything to learn.
  [[nodiscard]] bool learns(Role matrix) const { return cells_in_row(matrix) > 0; }

  /// One step of Adam, of about `rate`, from the gradient at a matrix or at the logarithms of a
  /// norm's weights.
  void learn(Role role, std::span<const float> gradient, float rate);

  /// Sets every factor back to 1.
  void forget();

  /// Passes every tensor on to the held model's next sink.
  void release() const;

 private:
  struct Cell;

  [[nodiscard]] std::int64_t cells_in_row(Role role) const;
  [[nodiscard]] RowFile cell_file(Role role) const;
  [[nodiscard]] std::vector<Cell> load_cells(Role role, Rows rows) const;
  void learn_rows(Role role, Rows rows, std::span<const float> gradient, float rate) const;

  const HeldModel& held_;
  const Source& source_ = held_.source();
  fs::path folder_ = held_.folder() / "tuning";
};

}  // namespace bitwright
