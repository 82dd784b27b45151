#pragma once

#include "round/work_folder.h"
#include "traced/lanes.h"

namespace bitwright {

/// What each row counts in a stage's Hessian, in the place of its gradient's energy. The source's
/// outputs must be there.
Tensor row_weights(const Lanes& lanes, const llama::Stage& stage, Rows rows);

/// Whether a token's experts all read the same input, so that cold ones can lean on H of them all.
bool pools(const Lanes& lanes, const llama::Stage& stage);

/// Each token of such a stage, once.
std::vector<Row> pooled_rows(const Lanes& lanes, const llama::Stage& stage,
                             const std::vector<std::vector<Row>>& by_slice);

struct Hessian {
  Tensor matrix;
  double tokens = 0;  ///< that it is worth
};

Hessian hessian_of(const Lanes& lanes, const llama::Stage& stage, Rows rows);

void keep_hessian(const WorkFolder& work, std::size_t stage, const Hessian& hessian);

/// The sum over the stages that multiply by a matrix. Undefined for one that is only looked up.
Hessian kept_hessian(const WorkFolder& work, const Lanes& lanes, Role role);

}  // namespace bitwright
