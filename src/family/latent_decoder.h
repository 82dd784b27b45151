#pragma once

// What DeepSeek-V3 and its descendants share: latent attention, sigmoid routing with a selection
// bias, a shared expert, leading dense layers and multi-token prediction.

#include "family/decoder.h"

namespace bitwright {

/// What a family's config class in transformers assumes for an absent key.
struct LatentDefaults {
  DecoderDefaults decoder;
  std::int64_t query_rank = 0;
  std::int64_t key_width = 0;
  std::int64_t value_width = 0;
  std::int64_t groups = 1;
  std::int64_t groups_used = 1;
};

Architecture read_latent_decoder(const Config& config, const LatentDefaults& defaults);

/// The tensors of `model`, with those of its indexer if it has one.
Blueprint latent_decoder(const Config& config, const Architecture& model);

}  // namespace bitwright
