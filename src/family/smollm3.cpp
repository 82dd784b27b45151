// Llama, with no rope in some layers.

#include "family/parts/llama.h"

namespace bitwright {
namespace {

constexpr int kUsualPeriod = 4;

std::vector<std::int64_t> read_turning_layers(const Config& config, int layers) {
  std::vector<std::int64_t> turns(layers);
  const std::int64_t period = config.count("no_rope_layer_interval").value_or(kUsualPeriod);
  for (int layer = 0; layer < layers; ++layer) turns[layer] = (layer + 1) % period != 0 ? 1 : 0;
  turns = config.counts("no_rope_layers").value_or(turns);  // in which 1 means that there is one
  if (std::ssize(turns) < layers)
    config.reject(fmt::format("no_rope_layers has {} entries for {} layers", turns.size(), layers));
  return turns;
}

Blueprint read(const Config& config) {
  expect_flag(config, "use_sliding_window", false);
  const Architecture model = read_decoder(config, {.vocabulary = 128256,
                                                   .context = 32768,
                                                   .kv_heads = 4,
                                                   .hidden = 2048,
                                                   .layers = 36,
                                                   .heads = 16,
                                                   .rope_theta = 2e6,
                                                   .tied = true});
  read_windows(config, model.layers, /*enabled=*/false, model.layers);  // refuses a sliding layer
  const std::vector<std::int64_t> turns = read_turning_layers(config, model.layers);
  const Biases biases = read_biases(config, /*has_mlp_bias=*/true);
  return build_decoder(model, [&](int layer) {
    Attention attention = model.attention;
    attention.turns = turns[layer] != 0;
    return Sublayers{attention_sublayer(attention, biases), mlp_sublayer(model.mlp, biases.mlp)};
  });
}

std::vector<gguf::Graph> graphs(const Source& source) {
  const Architecture& model = source.architecture();
  gguf::Graph own{.name = "smollm3", .describe = describe_plain, .adjacent_pairs = true};
  gguf::Graph plain = llama_graph();
  for (int layer = 0; layer < model.layers; ++layer) {
    const bool turns = model.attention_in(layer).turns;
    own.require(turns == ((layer + 1) % kUsualPeriod != 0), "these no_rope_layers");
    plain.require(turns, "layers without rope");
  }
  return {own, plain};
}

void configure(mlx::Draft& draft) {
  configure_llama(draft);
  Json& turns = draft.config["no_rope_layers"] = Json::array();
  for (int layer = 0; layer < draft.model.layers; ++layer)
    turns.push_back(draft.model.attention_in(layer).turns ? 1 : 0);
}

constexpr Formats kFormats{.gguf = graphs, .mlx = {configure}};

}  // namespace

extern constexpr Family kSmolLm3{"SmolLM3", "smollm3", read, nullptr, &kFormats};

}  // namespace bitwright
