#include "family/parts/qwen4.h"

namespace bitwright {
namespace {

Blueprint read(const Config& config) { return read_qwen4(config, {.index_width = 128}); }

void configure(mlx::Draft& draft) { set_qwen4(draft, "qwen4_moe_text"); }

void serve(Serving& serving) {
  serving.require_of_vllm(!serving.source.has_any(Kind::Output, /*bias=*/true),
                          "attention_bias here");
  serving.require_of_vllm(!serving.fp8_cache, "--kv-cache fp8 in this family");
}

constexpr Wrapper kWrapper =
    qwen_wrapper("qwen4_exp", "qwen4_exp_text", [] { return qwen_tower("qwen4_exp"); });

constexpr Formats kFormats{.tokenizer = kQwen35Tokenizer,
                           .gguf = qwen4_graphs,
                           .mlx = {.configure = configure, .place = place_qwen4, .needs_vlm = true},
                           .serve = serve,
                           .spell_out = spell_out_qwen4,
                           .alone = {"Qwen4ExpForCausalLM"},
                           .tower = kQwenTower};

}  // namespace

extern constexpr Family kQwen4Exp{"Qwen3.8-Flash-Next", "qwen4_exp_text", read, &kWrapper,
                                  &kFormats};

}  // namespace bitwright
