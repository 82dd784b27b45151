// Gated attention whose heads, window and rope differ by layer, with sigmoid routing.

#include "family/parts/gemma.h"
#include "family/parts/latent.h"
#include "target/mlx/rope.h"

namespace bitwright {
namespace {

void check_ignored_keys(const Config& config) {
  expect_flag(config, "moe_apply_router_weight_on_input", false);
  expect_flag(config, "swa_attention_sink_enabled", false);
  expect_flag(config, "qkv_bias", false);
  expect_flag(config, "norm_topk_prob", true);
  expect_text(config, "moe_router_score_func", "sigmoid");
  expect_text(config, "hidden_act", "silu");
  expect_absent(config, {"swa_rope_parameters", "dflash_config"});
}

bool gates_by_head(const Config& config) {
  const Json gating = config.json().value("gating", Json(true));
  if (gating != true && gating != "per-head" && gating != "per-element")
    config.reject(fmt::format("gating = {} is not supported", gating.dump()));
  return gating != "per-element";
}

Rope read_layer_rope(const Config& config, std::string_view type, const Architecture& model) {
  const auto all = config.object("rope_parameters");
  if (all && !all->object(type)) all->reject(fmt::format("{} is missing", type));
  const bool full = type == "full_attention";
  const Json usual{{"rope_theta", full ? 5e5 : 1e4}, {"partial_rotary_factor", full ? 0.5 : 1}};
  Rope rope = read_rope_of(config, type, all ? Json::object() : usual, model.context,
                           config.positive("partial_rotary_factor").value_or(1));
  if (const std::int64_t turned = rope.width(model.attention.width); turned == 0 || turned % 2 != 0)
    config.reject(
        fmt::format("partial_rotary_factor leaves {} channels, which do not pair", turned));
  return rope;
}

Experts read_routing(const Config& config) {
  Experts experts = read_experts(config, config.count("moe_intermediate_size").value_or(512),
                                 {.count = 256, .used = 8});
  experts.shared_width = config.count("shared_expert_intermediate_size").value_or(512);
  experts.scoring = Experts::Scoring::Sigmoid;
  experts.multiplier = config.positive("moe_routed_scaling_factor").value_or(1);
  experts.logits_cap = std::max(config.number("moe_router_logit_softcapping").value_or(0), 0.0);
  return experts;
}

Blueprint read(const Config& config) {
  check_ignored_keys(config);
  Architecture model = read_sizes(config, {.vocabulary = 100352,
                                           .intermediate = 8192,
                                           .context = 131072,
                                           .kv_heads = 8,
                                           .head_dim = 128,
                                           .hidden = 2048,
                                           .layers = 40,
                                           .heads = 48});
  Attention& full = model.attention;
  full.norms = Attention::Norms::ByHead;
  full.gate = Attention::Gate::Softplus;
  full.gate_by_head = gates_by_head(config);
  full.rope = read_layer_rope(config, "full_attention", model);
  model.experts = read_routing(config);
  const std::vector<bool> slides =
      read_layer_pattern(config, model.layers, "sliding_attention", /*period=*/1);
  const auto heads = config.counts("num_attention_heads_per_layer")
                         .value_or(std::vector(model.layers, full.heads));
  std::vector<bool> sparse(model.layers, true);
  sparse.front() = false;
  sparse = read_mlp_layer_types(config, sparse);

  Blueprint blueprint = build_decoder(model, [&](int layer) {
    Attention attention = full;
    if (std::ssize(heads) != model.layers || heads[layer] == 0 || heads[layer] % full.kv_heads != 0)
      config.reject(
          "num_attention_heads_per_layer needs a multiple of the key heads for each layer");
    attention.heads = heads[layer];
    if (slides[layer]) {
      attention.window = config.count("sliding_window").value_or(512);
      attention.rope = read_layer_rope(config, "sliding_attention", model);
    }
    return Sublayers{attention_sublayer(attention, read_biases(config))
                         .rename(Kind::AttentionGate, "self_attn.g_proj"),
                     sparse[layer] ? expert_sublayer(model.experts, "mlp.shared_expert")
                                   : mlp_sublayer(model.mlp)};
  });
  blueprint.expert_layouts = {kListedExperts, kStackedExperts};
  blueprint.router_biases = {"mlp.experts.e_score_correction_bias",
                             "mlp.gate.e_score_correction_bias"};
  return blueprint;
}

void describe(gguf::Keys& keys) {
  const Experts& experts = keys.model.experts;
  add_experts(keys);
  keys.count("leading_dense_block_count", keys.model.leading_dense_layers());
  keys.count("expert_shared_feed_forward_length", experts.shared_width);
  keys.count("expert_gating_func", 2);
  keys.real("expert_weights_scale", experts.multiplier);
  keys.flag("expert_weights_norm", true);
  if (const std::int64_t window = sliding_attention(keys.model).window; window > 0) {
    const std::vector<std::int64_t> windows = keys.model.windows();
    keys.count("attention.sliding_window", window);
    keys.flags("attention.sliding_window_pattern", {windows.begin(), windows.end()});
  }
  add_two_ropes(keys);
}

std::vector<gguf::Graph> graphs(const Source& source) {
  const Architecture& model = source.architecture();
  gguf::Graph graph = windowed_graph("laguna", describe, model);
  graph.since = gguf::Release::Newer;
  graph.yarn_betas = true;
  graph.biases = {Kind::Router};
  graph.require(model.experts.logits_cap == 0, "moe_router_logit_softcapping");
  graph.require(dense_layers_lead(model), kLateDenseLayer);
  return {graph};
}

void configure(mlx::Draft& draft) {
  const Architecture& model = draft.model;
  set_decoder(draft, {.windows = mlx::Abilities::Windows::Own});
  set_layer_windows(draft);
  mlx::require(model.attention.gate_by_head, "its laguna class has one gate for each head");
  mlx::require(std::ranges::count(model.windows(), 0) > 0, "it needs full attention in some layer");
  for (const char* key : {"rope_scaling", "rope_theta"}) draft.config.erase(key);
  for (const auto& [type, rope] : {std::pair{"full_attention", model.attention.rope},
                                   {"sliding_attention", sliding_attention(model).rope}}) {
    Json& own = draft.config["rope_parameters"][type] = mlx::rope_parameters(rope);
    own["partial_rotary_factor"] = rope.share;
  }
}

void place(const Source& /*source*/, Role role, Place& place) {
  if (role.kind == Kind::Router)
    place.name = role.bias ? "mlp.gate.e_score_correction_bias" : "mlp.gate.proj.weight";
}

// A gate for each head has fewer rows than the kernels' tiles.
void serve(Serving& serving) {
  if (serving.vllm && serving.source.architecture().attention.gate_by_head)
    serving.floats = {Kind::AttentionGate};
}

constexpr Formats kFormats{.gguf = graphs,
                           .mlx = {configure, place},
                           .serve = serve,
                           .module_alias = {"shared_expert.", R"(shared_experts?\.)"}};

}  // namespace

extern constexpr Family kLaguna{"Laguna", "laguna", read, nullptr, &kFormats};

}  // namespace bitwright
