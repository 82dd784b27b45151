#pragma once

#include "model/loaded_branch.h"

// An indexer is never run. Attention is dense, which is exact up to `Indexer::top_k` positions.
namespace bitwright {

/// With ValueUp or LatentUp, whichever `weights` has.
Branch latent_attention_branch(const Architecture& architecture, const Weights& weights, int layer);

/// As LoadedBranch::stage_input. It multiplies only the matrices that this stage depends on.
Tensor latent_stage_input(const LoadedBranch& loaded, std::size_t stage, const Tensor& x,
                          std::int64_t length, Tap& tap);

}  // namespace bitwright
