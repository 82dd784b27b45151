#include "family/parts/llama.h"

namespace bitwright {
namespace {

Blueprint read(const Config& config) {
  const Architecture model =
      read_decoder(config, {.intermediate = 14336, .context = 131072, .kv_heads = 8});
  return plain_decoder(model, {},
                       read_windows(config, model.layers, /*enabled=*/true, /*first_sliding=*/0));
}

constexpr Formats kFormats{.tokenizer = kMistralTokenizer,
                           .gguf = llama_graphs,
                           .mlx = {configure_llama},
                           .alone = {"MistralForCausalLM"}};

}  // namespace

extern constexpr Family kMistral{"Mistral", "mistral", read, nullptr, &kFormats};

}  // namespace bitwright
