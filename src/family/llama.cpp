#include "family/parts/llama.h"

namespace bitwright {
namespace {

Blueprint read(const Config& config) {
  return plain_decoder(read_decoder(config), read_biases(config, /*has_mlp_bias=*/true));
}

constexpr Formats kFormats{
    .gguf = llama_graphs, .mlx = {configure_llama}, .alone = {"LlamaForCausalLM"}};

}  // namespace

extern constexpr Family kLlama{"Llama 2 and 3, SmolLM2", "llama", read, nullptr, &kFormats};

}  // namespace bitwright
