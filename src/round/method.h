#pragma once

#include <cstdint>

namespace bitwright {

enum class Rounding : std::uint8_t {
  Nearest,  ///< the range of each group, as stock converters do
  Search,   ///< searched grids
  Gptq,     ///< searched grids with error feedback, and the steps that Method turns on
};

enum class Effort : std::uint8_t { Fast, Standard, Max };

/// Which steps of docs/method.md a run takes.
struct Method {
  Rounding rounding = Rounding::Gptq;
  std::int64_t statistics_tokens = 0;
  std::int64_t check_tokens = 0;
  std::int64_t replay_tokens = 0;  ///< for the scores that run the model again for each unit
  int orders = 0;                  ///< that a Shapley value is the mean of
  std::int64_t sampled_rows = 0;   ///< rows of each matrix that are rounded to score a codec
  std::int64_t row_block = 0;      ///< rows that feed error to each other
  int grid_tries = 0;              ///< see EncodeOptions
  bool fold = false;               ///< AWQ scales
  bool upstream = false;           ///< correct each matrix for the error made before it
  bool refit = false;
  std::uint64_t seed = 0;

  /// Whether rounding can take the source's outputs from the first sweep. Folded weights round
  /// otherwise to bfloat16, and it would take that for an error to correct.
  [[nodiscard]] bool keeps_outputs() const { return upstream && !fold; }
};

Method method_for(Effort effort);

}  // namespace bitwright
