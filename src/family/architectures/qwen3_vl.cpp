#include "family/decoder.h"
#include "family/rope.h"

namespace bitwright {

// On text, this is Qwen3.
Blueprint qwen3_vl_blueprint(const Config& config) {
  Architecture model = read_decoder(config, {.vocabulary = 151936,
                                             .intermediate = 22016,
                                             .context = 128000,
                                             .kv_heads = 32,
                                             .head_dim = 128,
                                             .rope_theta = 500000});
  model.rope.sections = read_rope_sections(config, {24, 20, 20});
  const bool biases = config.flag("attention_bias").value_or(false);
  return uniform_decoder(
      model, {attention_modules(biases, biases), head_norm_modules(), mlp_modules(false)});
}

}  // namespace bitwright
