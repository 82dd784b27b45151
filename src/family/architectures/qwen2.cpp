#include "family/decoder.h"

namespace bitwright {

Blueprint qwen2_blueprint(const Config& config) {
  Architecture model = read_decoder(
      config, {.vocabulary = 151936, .intermediate = 22016, .context = 32768, .kv_heads = 32});
  read_qwen_windows(config, model);
  return uniform_decoder(
      model, {attention_modules(/*input_biases=*/true, /*output_bias=*/false), mlp_modules(false)});
}

}  // namespace bitwright
