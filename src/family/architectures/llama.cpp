#include "family/decoder.h"

namespace bitwright {

Blueprint llama_blueprint(const Config& config) {
  const bool biases = config.flag("attention_bias").value_or(false);
  return uniform_decoder(
      read_decoder(config),
      {attention_modules(biases, biases), mlp_modules(config.flag("mlp_bias").value_or(false))});
}

}  // namespace bitwright
