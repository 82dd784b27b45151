// A mixture with biases throughout, sinks in its attention, and a window in every other layer.

#include "family/parts/experts.h"
#include "family/parts/gemma.h"
#include "family/parts/rope.h"

namespace bitwright {
namespace {

Architecture read_model(const Config& config) {
  expect_flag(config, "attention_bias", true);
  if (config.number("swiglu_limit").value_or(7) != 7 ||
      config.number("swiglu_alpha").value_or(1.702) != 1.702)
    config.reject(
        "a swiglu_limit other than 7, or a swiglu_alpha other than 1.702, is not supported");
  Json settings = config.json();
  if (!rope_settings(config)) {
    settings["rope_scaling"] = {{"rope_type", "yarn"},
                                {"factor", 32},
                                {"original_max_position_embeddings", 4096},
                                {"truncate", false}};
  }
  Architecture model = read_decoder(config.view(settings), {.vocabulary = 201088,
                                                            .intermediate = 2880,
                                                            .context = 131072,
                                                            .kv_heads = 8,
                                                            .head_dim = 64,
                                                            .hidden = 2880,
                                                            .layers = 36,
                                                            .heads = 64,
                                                            .norm_epsilon = 1e-5,
                                                            .rope_theta = 150000});
  model.attention.sinks = true;
  model.experts = read_experts(config, model.mlp.width, {.count = 128, .used = 4});
  model.experts.each.activation = Activation::ClampedSwiglu;
  model.experts.biased_logits = true;
  return model;
}

Blueprint read(const Config& config) {
  const Architecture model = read_model(config);
  const std::vector<bool> slides =
      read_layer_pattern(config, model.layers, "sliding_attention", /*period=*/2);
  Blueprint blueprint = build_decoder(model, [&](int layer) {
    Attention attention = model.attention;
    if (slides[layer]) attention.window = config.count("sliding_window").value_or(128);
    return Sublayers{attention_sublayer(attention, {.query_key_value = true, .output = true}),
                     expert_sublayer(model.experts)};
  });
  blueprint.expert_layouts = {{.router = "mlp.router.weight",
                               .gate = "mlp.experts.gate_up_proj",
                               .down = "mlp.experts.down_proj",
                               .input_major = true,
                               .interleaved = true}};
  blueprint.router_biases = {"mlp.router.bias"};
  return blueprint;
}

const std::set<Kind> kBiased{Kind::Query,  Kind::Key,  Kind::Value, Kind::Output,
                             Kind::Router, Kind::Gate, Kind::Up,    Kind::Down};

void describe(gguf::Keys& keys) {
  keys.count("attention.sliding_window", sliding_attention(keys.model).window);
  keys.count("attention.sliding_window_pattern", full_attention_period(keys.model).value_or(0));
  describe_plain(keys);
}

void place(const Source& source, Role role, Place& place) {
  place_post_attention_norm(source, role, place);
  if (role.kind == Kind::Router && role.bias) place.name = "ffn_gate_inp.bias";
}

std::vector<gguf::Graph> graphs(const Source& source) {
  const Architecture& model = source.architecture();
  gguf::Graph graph{.name = "gpt-oss",
                    .describe = describe,
                    .place = place,
                    .rounds_ramp = true,
                    .biases = kBiased,
                    .windows = true};
  require_own_head(graph, model);
  graph.require(full_attention_period(model) > 1, "these layer_types");
  return {graph};
}

void configure(mlx::Draft& draft) {
  const Architecture& model = draft.model;
  set_decoder(draft,
              {.biases = kBiased, .rounds_ramp = true, .windows = mlx::Abilities::Windows::Own});
  set_layer_windows(draft);
  mlx::require(!model.tied && model.has_head, "its class cannot tie the head to the embedding");
  mlx::require(sliding_attention(model).window > 0 && std::ranges::count(model.windows(), 0) > 0,
               "it needs layers of both types");
}

void spell_out(const Architecture& model, Json& config) {
  spell_out_experts(model, config, "num_local_experts");
}

constexpr Formats kFormats{.gguf = graphs,
                           .mlx = {.configure = configure, .experts = "mlp.experts"},
                           .spell_out = spell_out,
                           .not_served =
                               "its runtimes load gpt_oss's experts only as floats, which is "
                               "larger than the published MXFP4"};

}  // namespace

extern constexpr Family kGptOss{"gpt-oss", "gpt_oss", read, nullptr, &kFormats};

}  // namespace bitwright
