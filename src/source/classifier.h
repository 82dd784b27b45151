#pragma once

// Classifiers and reward models, which end in a module `score` in place of a language head.

#include "source/binder.h"

namespace bitwright {

inline constexpr std::int64_t kMaxLabels = 1 << 20;

/// With a label for each row of `score`. The config names them if it has as many.
Classifier read_classifier(const Config& whole, const StoredTensor& score, bool by_token);

/// Claims the tensors of `score` and describes it in `model`, if the checkpoint is a classifier's.
void claim_classifier(const Stored& stored, Architecture& model, Binder& binder);

}  // namespace bitwright
