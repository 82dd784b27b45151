#pragma once

#include "measure/measure.h"
#include "model/model.h"
#include "model/tokens.h"
#include "round/stage_sums.h"
#include "round/work_folder.h"

namespace bitwright {

/// What the parts of the measuring sweep share.
struct Measurement {
  Model model;
  const Menus& menus;
  const Method& method;
  WorkFolder work;
  Tokens tokens;
  std::int64_t window = 0;  ///< the length of those that are scored
  Damage damage;            ///< summed over this rank's scoring tokens
  /// False where a norm also feeds a mix of streams, or matrices that may keep the source's bytes.
  bool norms_fold = true;

  [[nodiscard]] const Context& context() const { return model.context; }
  [[nodiscard]] const Ranks& ranks() const { return model.context.ranks; }
  [[nodiscard]] bool folds() const { return method.fold && method.rounding == Rounding::Gptq; }

  [[nodiscard]] std::int64_t statistics_tokens() const { return tokens.start_of(Part::HeldOut); }

  /// Of the statistics' token `weights`, what the fitted ones are worth.
  [[nodiscard]] double fitted_tokens(const Tensor& weights) const {
    return effective_tokens(ranks(), weights.narrow(0, 0, tokens.start_of(Part::Scored)));
  }

  /// Adds one part's rows of `x`, under their token `weights`, to `gram`.
  void add_part(Gram& gram, Part part, const Tensor& x, const Tensor& weights) const {
    for (const Batch& batch : tokens.batches) {
      if (batch.part != part) continue;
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
