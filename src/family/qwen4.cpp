// llama.cpp has Qwen4 only with experts.

#include "family/parts/qwen4.h"

namespace bitwright {
namespace {

Blueprint read(const Config& config) {
  return read_qwen4(config, {.experts = false, .index_heads = 16});
}

void configure(mlx::Draft& draft) { set_qwen4(draft, "qwen4_text"); }

void serve(Serving& serving) { serving.leave_to_transformers(); }

constexpr Wrapper kWrapper =
    qwen_wrapper("qwen4", "qwen4_text", [] { return qwen_tower("qwen4"); });

constexpr Formats kFormats{.tokenizer = kQwen35Tokenizer,
                           .mlx = {.configure = configure, .place = place_qwen4, .needs_vlm = true},
                           .serve = serve,
                           .spell_out = spell_out_qwen4,
                           .alone = {"Qwen4ForCausalLM"},
                           .tower = kQwenTower};

}  // namespace

extern constexpr Family kQwen4{"Qwen4", "qwen4_text", read, &kWrapper, &kFormats};

}  // namespace bitwright
