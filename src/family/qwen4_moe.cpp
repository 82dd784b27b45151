#include "family/parts/qwen4.h"

namespace bitwright {
namespace {

Blueprint read(const Config& config) { return read_qwen4(config, {}); }

void configure(mlx::Draft& draft) { set_qwen4(draft, "qwen4_moe_text"); }

void serve(Serving& serving) { serving.leave_to_transformers(); }

constexpr Wrapper kWrapper =
    qwen_wrapper("qwen4_moe", "qwen4_moe_text", [] { return qwen_tower("qwen4_moe"); });

constexpr Formats kFormats{.tokenizer = kQwen35Tokenizer,
                           .gguf = qwen4_graphs,
                           .mlx = {.configure = configure, .place = place_qwen4, .needs_vlm = true},
                           .serve = serve,
                           .spell_out = spell_out_qwen4,
                           .alone = {"Qwen4MoeForCausalLM"},
                           .tower = kQwenTower};

}  // namespace

extern constexpr Family kQwen4Moe{"Qwen4 MoE", "qwen4_moe_text", read, &kWrapper, &kFormats};

}  // namespace bitwright
