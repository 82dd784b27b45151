#include "round/fold.h"

namespace bitwright {
namespace {

constexpr double kFoldExponent = 0.15;
constexpr double kLargestFold = 16;

// [key heads, query heads for each, head width]
Tensor by_heads(const Tensor& fold, const Stage& stage) {
  return fold.view({stage.producer_heads, stage.heads / stage.producer_heads, -1});
}

/// One c for each of the producer's rows, from one for each column of its readers.
Tensor fold_of_rows(const Tensor& fold, const Stage& stage) {
  return stage.heads > 0 ? by_heads(fold, stage).select(1, 0).flatten() : fold;
}

}  // namespace

Tensor choose_fold(const Tensor& pivots, const std::vector<Tensor>& readers) {
  const Tensor variance = readers.front().new_zeros(pivots.sizes());
  for (const Tensor& weights : readers) {
    const Tensor squares = weights.square();
    variance.add_(squares.div_(squares.mean(1, true).clamp_min(1e-30)).sum(0));
  }
  const Tensor floor = variance.mean() * 1e-3 + 1e-30;
  const Tensor logs = (pivots.to(variance.device()) / (variance + floor)).log() * kFoldExponent;
  return (logs - logs.mean()).exp().nan_to_num(1).clamp(1 / kLargestFold, kLargestFold);
}

Tensor share_between_heads(const Tensor& fold, const Stage& stage) {
  const Tensor heads = by_heads(fold, stage);
  return heads.log().mean(1, true).exp().expand_as(heads).flatten();
}

FoldedNorm fold_norm(const Tensor& weight, const Tensor& fold, FloatType stored, float centre) {
  const FoldedNorm folded{.weight = to_host(weight / fold), .fold = at::empty(fold.sizes())};
  const Tensor original = to_host(weight);
  const std::span before = elements(original);
  const std::span after = elements(folded.weight);
  const std::span implied = elements(folded.fold);
  for (std::size_t i = 0; i < before.size(); ++i) {
    after[i] = round_to(stored, after[i] - centre) + centre;
    const bool representable = std::isnormal(after[i]);
    implied[i] = representable ? before[i] / after[i] : 1;
    if (!representable) after[i] = before[i];
  }
  return {.weight = folded.weight.to(weight.device()), .fold = folded.fold.to(weight.device())};
}

Tensor Scaling::undo(const Tensor& folded, std::int64_t first) const {
  const Tensor partly = columns.defined() ? folded / columns : folded;
  return rows.defined() ? partly * rows.narrow(0, first, folded.size(0)).unsqueeze(1) : partly;
}

std::map<Role, Scaling> fold_branch(const Branch& branch, const Tensor& norm_fold,
                                    const WorkFolder& work, Parameters& parameters) {
  std::map<Role, Scaling> scalings;
  for (const Role reader : branch.float_readers) {
    if (norm_fold.defined() && parameters.contains(reader)) parameters.at(reader).mul_(norm_fold);
  }
  for (const Stage& stage : branch.stages) {
    Tensor fold = &stage == &branch.stages.front() ? norm_fold : Tensor();
    if (stage.producer && work.has(Kept::Fold, *stage.producer)) {
      const Role producer = *stage.producer;
      fold = work.load(Kept::Fold, producer);
      const Tensor rows = fold_of_rows(fold, stage);
      scalings[producer].rows = rows;
      parameters.at(producer).div_(rows.unsqueeze(1));
      if (parameters.contains(bias_of(producer))) parameters.at(bias_of(producer)).div_(rows);
    }
    for (const Role reader : stage.readers) {
      scalings[reader].columns = fold;
      if (fold.defined()) parameters.at(reader).mul_(fold);
    }
  }
  return scalings;
}

}  // namespace bitwright
