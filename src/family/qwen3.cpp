#include "family/parts/qwen.h"

namespace bitwright {
namespace {

Blueprint read(const Config& config) {
  Architecture model = read_decoder(config, {.vocabulary = 151936,
                                             .intermediate = 22016,
                                             .context = 32768,
                                             .kv_heads = 32,
                                             .head_dim = 128});
  model.attention.norms = Attention::Norms::ByHead;
  return plain_decoder(model, read_biases(config), read_qwen_windows(config, model.layers));
}

void configure(mlx::Draft& draft) { set_decoder(draft, {.dynamic_rope = true}); }

constexpr Formats kFormats{.tokenizer = kQwen3Tokenizer, .gguf = qwen3_graphs, .mlx = {configure}};

}  // namespace

extern constexpr Family kQwen3{"Qwen3", "qwen3", read, nullptr, &kFormats};

}  // namespace bitwright
