#include "family/decoder.h"

namespace bitwright {

Blueprint qwen3_blueprint(const Config& config) {
  Architecture model = read_decoder(config, {.vocabulary = 151936,
                                             .intermediate = 22016,
                                             .context = 32768,
                                             .kv_heads = 32,
                                             .head_dim = 128});
  read_qwen_windows(config, model);
  const bool biases = config.flag("attention_bias").value_or(false);
  return uniform_decoder(
      model, {attention_modules(biases, biases), head_norm_modules(), mlp_modules(false)});
}

}  // namespace bitwright
