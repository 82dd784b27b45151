#pragma once

#include "measure/measure.h"
#include "model/model.h"
#include "model/tokens.h"
#include "round/stage_sums.h"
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
  Damage damage;                   ///< summed over this rank's scoring tokens
  /// False where a norm also feeds a mix of streams, or matrices that may keep the source's bytes.
  bool norms_fold = true;

  [[nodiscard]] const Context& context() const { return model.context; }
  [[nodiscard]] const Ranks& ranks() const { return model.context.ranks; }
  [[nodiscard]] bool folds() const { return method.fold && method.rounding == Rounding::Gptq; }

  /// Adds the statistics' rows of `x`, under their token `weights`, to `gram`.
  void add_statistics(Gram& gram, const Tensor& x, const Tensor& weights) const {
    for (const Batch& batch : tokens.batches) {
      if (batch.part != kStatistics) continue;
      gram.add(weighted(batch.take(x), batch.take(weights)).to(model.type));
    }
  }

  /// Keeps the fold of the channels that `producer` makes, and takes their H into its basis.
  void keep_fold(Role producer, const Tensor& fold, const Tensor& hessian) const {
    take_from_leader(ranks(), fold);  // ranks round rows of one matrix, so no bit may differ
    work.save(Kept::Fold, producer, fold);
    hessian.div_(fold).div_(fold.unsqueeze(1));
  }

  [[nodiscard]] std::int64_t sequences() const {
    return tokens.sequences[-1].item<std::int64_t>() + 1;
  }
};

}  // namespace bitwright
