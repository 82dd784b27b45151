#pragma once

#include "measure/measure.h"
#include "model/model.h"
#include "model/tokens.h"
#include "round/work_folder.h"

namespace bitwright {

/// What the parts of the measuring sweep share.
struct Measurement {
  static constexpr int kStatistics = 0;  ///< Batch::part
  static constexpr int kScoring = 1;

  Model model;
  const Menus& menus;
  const Method& method;
  WorkFolder work;
  Tokens tokens;                   ///< the statistics' tokens, then those for scoring
  std::int64_t statistics_tokens;  ///< where the second part starts
  Damage damage;                   ///< summed over the scoring tokens

  [[nodiscard]] bool folds() const { return method.fold && method.rounding == Rounding::Gptq; }
  [[nodiscard]] std::int64_t sequences() const {
    return tokens.sequences[-1].item<std::int64_t>() + 1;
  }
};

}  // namespace bitwright
