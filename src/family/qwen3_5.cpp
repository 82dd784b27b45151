#include "family/parts/delta.h"

namespace bitwright {
namespace {

Blueprint read(const Config& config) {
  const Architecture model = read_delta_decoder(config, {.intermediate = 12288, .kv_heads = 4});
  return delta_decoder(config, model, delta_sublayer(read_delta_rule(config)),
                       [&](int /*layer*/) { return mlp_sublayer(model.mlp); });
}

std::vector<gguf::Graph> graphs(const Source& source) {
  return {delta_graph("qwen35", source.architecture())};
}

void configure(mlx::Draft& draft) { set_qwen3_5(draft, "qwen3_5"); }

constexpr Wrapper kWrapper =
    qwen_wrapper("qwen3_5", "qwen3_5_text", [] { return qwen_tower("qwen3_5"); });

constexpr Formats kFormats{
    .tokenizer = kQwen35Tokenizer,
    .gguf = graphs,
    .mlx = {.configure = configure, .place = uncentre, .always_wrapped = true},
    .alone = {"Qwen3_5ForCausalLM"},
    .tower = kQwenTower};

}  // namespace

extern constexpr Family kQwen35{"Qwen3.5, Qwen3.6", "qwen3_5_text", read, &kWrapper, &kFormats};

}  // namespace bitwright
