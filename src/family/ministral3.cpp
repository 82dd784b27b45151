// Mistral, with queries that grow beyond the original context.

#include "family/parts/llama.h"
#include "family/parts/rope.h"

namespace bitwright {
namespace {

Blueprint read(const Config& config) {
  Architecture model = read_decoder(config, {.vocabulary = 131072,
                                             .intermediate = 14336,
                                             .context = 262144,
                                             .kv_heads = 8,
                                             .head_dim = 128,
                                             .layers = 34,
                                             .norm_epsilon = 1e-5});
  read_query_growth(config, model.attention.rope);
  model.attention.window = config.count("sliding_window").value_or(0);
  return plain_decoder(model, {});
}

void describe(gguf::Keys& keys) {
  const Rope& rope = keys.model.attention.rope;
  if (rope.query_growth != 0) keys.real("attention.temperature_scale", rope.query_growth);
  add_rope(keys);
  // Ollama's own engine reads these instead. Two equal weights cancel YaRN's usual factor.
  keys.real("rope.scaling_beta", rope.query_growth);
  if (rope.scaling == Rope::Scaling::Yarn && rope.attention_factor == 1) {
    keys.real("rope.scaling.mscale", 1);
    keys.real("rope.scaling.mscale_all_dim", 1);
  }
}

std::vector<gguf::Graph> graphs(const Source& /*source*/) {
  return {{.name = "mistral3",
           .aliases = {"llama"},
           .describe = describe,
           .adjacent_pairs = true,
           .divisors = gguf::Divisors::IfPresent}};
}

void configure(mlx::Draft& draft) {
  set_decoder(draft, {.windows = mlx::Abilities::Windows::AmongFull});
  set_growing_rope(draft);
}

constexpr Formats kFormats{.tokenizer = kMistralTokenizer,
                           .gguf = graphs,
                           .mlx = {configure},
                           .alone = {"Ministral3ForCausalLM"}};

}  // namespace

extern constexpr Family kMinistral3{"Ministral 3", "ministral3", read, nullptr, &kFormats};

}  // namespace bitwright
