#include "family/parts/qwen.h"

namespace bitwright {
namespace {

Blueprint read(const Config& config) {
  const Architecture model = read_decoder(
      config, {.vocabulary = 151936, .intermediate = 22016, .context = 32768, .kv_heads = 32});
  return plain_decoder(model, {.query_key_value = true}, read_qwen_windows(config, model.layers));
}

constexpr Formats kFormats{
    .tokenizer = kQwen2Tokenizer, .gguf = qwen2_graphs, .mlx = {configure_qwen2}};

}  // namespace

extern constexpr Family kQwen2{"Qwen2, Qwen2.5", "qwen2", read, nullptr, &kFormats};

}  // namespace bitwright
