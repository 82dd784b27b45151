#pragma once

#include "measure/labels.h"
#include "measure/measurement.h"

namespace bitwright {

/// A table's part in the logits: the normed last hidden state, and the gradient at its output.
struct HeadUse {
  Tensor hidden;
  LogitGradient gradient;
};

/// Measures an embedding or the head. A tied table has both uses; `at_rows`, the gradient at each
/// token's embedding row, is undefined for an untied head.
void measure_table(Measurement& measurement, Role table, const std::optional<HeadUse>& head,
                   const Tensor& at_rows);

/// Scores each part of a layer's n-gram table, given the gradient at each token's rows of it.
void measure_ngram_table(Measurement& measurement, int layer, const Tensor& gradient);

}  // namespace bitwright
