#include "family/latent_decoder.h"

namespace bitwright {

Blueprint deepseek_v3_blueprint(const Config& config) {
  const LatentDefaults defaults{.decoder = {.vocabulary = 129280,
                                            .intermediate = 18432,
                                            .context = 4096,
                                            .head_dim = 64,
                                            .hidden = 7168,
                                            .layers = 61,
                                            .heads = 128},
                                .query_rank = 1536,
                                .key_width = 128,
                                .value_width = 128,
                                .groups = 8,
                                .groups_used = 4};
  return latent_decoder(config, read_latent_decoder(config, defaults));
}

}  // namespace bitwright
