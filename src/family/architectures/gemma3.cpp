#include <cmath>

#include "family/gemma_decoder.h"

namespace bitwright {

Blueprint gemma3_blueprint(const Config& config) {
  Architecture model =
      read_gemma_decoder(config, {.vocabulary = 262208, .layers = 26, .window = 4096});
  model.centred_norms = true;
  model.attention_scale = 1 / std::sqrt(config.positive("query_pre_attn_scalar").value_or(256));
  return uniform_decoder(model, {gemma_modules(config)});
}

}  // namespace bitwright
