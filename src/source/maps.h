#pragma once

// A stored tensor is a list of roles, each with a map of its rows and one of its values. That holds
// for the source, for every writer and for every reader. Each entry of a vector counts as a row.

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

namespace bitwright {

/// The stored row of each of a role's rows.
class RowMap {
 public:
  RowMap() = default;

  /// One after another, from row `first` on.
  explicit RowMap(std::int64_t first) : first_(first) {}

  RowMap(std::int64_t rows, const std::function<std::int64_t(std::int64_t row)>& stored_row);

  /// Runs of `run` rows that start `stride` apart, from row `first` on.
  static RowMap strided(std::int64_t rows, std::int64_t first, std::int64_t run,
                        std::int64_t stride);

  [[nodiscard]] std::int64_t operator()(std::int64_t row) const {
    return first_ + (listed_ ? (*listed_)[row] : row);
  }

  [[nodiscard]] bool is_contiguous() const { return listed_ == nullptr; }

  [[nodiscard]] RowMap shifted(std::int64_t rows) const;

  /// Calls `body` for each stretch of the rows [first, first + count) that is stored in one piece.
  void for_each_run(std::int64_t first, std::int64_t count,
                    const std::function<void(std::int64_t row, std::int64_t stored,
                                             std::int64_t rows)>& body) const;

 private:
  std::int64_t first_ = 0;
  std::shared_ptr<const std::vector<std::int64_t>> listed_;
};

/// stored = scale x value - centre or, as a `rate`, -exp(value).
struct ValueMap {
  float centre = 0;  ///< 1 in a zero-centred norm
  float scale = 1;
  bool rate = false;

  void to_stored(std::span<float> values) const;
  void from_stored(std::span<float> values) const;
};

}  // namespace bitwright
