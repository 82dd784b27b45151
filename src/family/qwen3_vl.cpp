// On text, this is Qwen3.

#include "family/parts/qwen_vision.h"
#include "family/parts/rope.h"
#include "target/mlx/rope.h"

namespace bitwright {
namespace {

Blueprint read(const Config& config) {
  Architecture model = read_decoder(config, {.vocabulary = 151936,
                                             .intermediate = 22016,
                                             .context = 128000,
                                             .kv_heads = 32,
                                             .head_dim = 128,
                                             .rope_theta = 500000});
  model.attention.rope.sections = read_rope_sections(config, {24, 20, 20});
  model.attention.norms = Attention::Norms::ByHead;
  return plain_decoder(model, read_biases(config));
}

void configure(mlx::Draft& draft) {
  set_decoder(draft, {});
  if (!draft.source.tower().empty())
    draft.config["rope_scaling"] = mlx::rope_parameters(draft.model.attention.rope);
}

constexpr Wrapper kWrapper =
    qwen_wrapper("qwen3_vl", "qwen3_vl_text", [] { return qwen_tower("qwen3_vl", {8, 16, 24}); });

constexpr Formats kFormats{.tokenizer = kQwen3Tokenizer,
                           .gguf = qwen3_vl_graphs,
                           .mlx = {configure},
                           .alone = {"Qwen3ForCausalLM", "qwen3", drop_picture_positions},
                           .tower = kQwenTower};

}  // namespace

extern constexpr Family kQwen3Vl{"Qwen3-VL", "qwen3_vl_text", read, &kWrapper, &kFormats};

}  // namespace bitwright
