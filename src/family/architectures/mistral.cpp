#include "family/decoder.h"

namespace bitwright {

Blueprint mistral_blueprint(const Config& config) {
  Architecture model =
      read_decoder(config, {.intermediate = 14336, .context = 131072, .kv_heads = 8});
  read_windows(config, /*enabled=*/true, /*first_sliding=*/0, model);
  return uniform_decoder(model, {attention_modules(false, false), mlp_modules(false)});
}

}  // namespace bitwright
