#pragma once

#include "base/float_types.h"
#include "model/loaded_branch.h"
#include "round/work_folder.h"

// A fold is an AWQ scale. It multiplies a stage's columns by c and divides whatever produces their
// input by c. The model computes the same, but channels that matter more get a finer grid.
namespace bitwright {

/// c = (Cholesky pivot / relative weight variance)^0.15, with a geometric mean of 1.
Tensor choose_fold(const Tensor& pivots, const std::vector<Tensor>& readers);

/// Gives query heads that share a value head the same c, as they must.
Tensor share_between_heads(const Tensor& fold, const Stage& stage);

struct FoldedNorm {
  Tensor weight;  ///< exact in its stored type
  Tensor fold;    ///< the c that this weight really implies
};

/// The file holds the weight less `centre`, as `stored`.
FoldedNorm fold_norm(const Tensor& weight, const Tensor& fold, FloatType stored, float centre = 0);

/// How a matrix was changed: W' = W x columns / rows. Either may be undefined.
struct Scaling {
  Tensor rows;
  Tensor columns;

  /// `folded` holds some of the matrix's rows, from `first` on.
  [[nodiscard]] Tensor undo(const Tensor& folded, std::int64_t first) const;
};

/// Folds a branch's parameters in place: its first stage and float readers by `norm_fold`, if that
/// is defined, and the later ones as measuring chose.
std::map<Role, Scaling> fold_branch(const Branch& branch, const Tensor& norm_fold,
                                    const WorkFolder& work, Parameters& parameters);

}  // namespace bitwright
