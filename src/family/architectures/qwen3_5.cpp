#include "family/delta_decoder.h"

namespace bitwright {

Blueprint qwen3_5_blueprint(const Config& config) {
  Architecture model = read_delta_decoder(config, {.intermediate = 12288, .kv_heads = 4});
  model.model_type = "qwen3_5_text";  // a flattened config may keep its wrapper's
  return delta_decoder(config, model, mlp_modules(false));
}

}  // namespace bitwright
