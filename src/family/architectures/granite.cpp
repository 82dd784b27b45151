#include "family/decoder.h"

namespace bitwright {

// Llama, with multipliers.
Blueprint granite_blueprint(const Config& config) {
  Architecture model = read_decoder(config);
  read_granite_multipliers(config, model);
  const bool biases = config.flag("attention_bias").value_or(false);
  return uniform_decoder(model, {attention_modules(biases, biases),
                                 mlp_modules(config.flag("mlp_bias").value_or(false))});
}

}  // namespace bitwright
