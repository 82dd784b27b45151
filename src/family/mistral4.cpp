// DeepSeek-V3 with softmax routing, and queries that grow beyond the original context.

#include "family/parts/latent.h"
#include "family/parts/llama.h"
#include "family/parts/rope.h"
#include "target/mlx/rope.h"
#include "target/mlx/vision.h"

namespace bitwright {
namespace {

// head_dim and partial_rotary_factor only say that all of qk_rope_head_dim turns.
Json plain_settings(const Config& config) {
  Json settings = config.json();
  if (!rope_settings(config)) {
    settings["rope_parameters"] = {{"rope_type", "yarn"},
                                   {"rope_theta", 1e4},
                                   {"factor", 128},
                                   {"original_max_position_embeddings", 8192},
                                   {"mscale", 1},
                                   {"mscale_all_dim", 1},
                                   {"llama_4_scaling_beta", 0.1}};
  }
  settings.erase("head_dim");
  settings.erase("partial_rotary_factor");
  for (const char* key : {"rope_scaling", "rope_parameters"}) {
    if (config.object(key)) settings[key].erase("partial_rotary_factor");
  }
  return settings;
}

Blueprint read(const Config& whole) {
  const Json settings = plain_settings(whole);
  const Config config = whole.view(settings);
  Architecture model = read_decoder(config, {.vocabulary = 131072,
                                             .intermediate = 12288,
                                             .context = 1048576,
                                             .head_dim = 64,
                                             .layers = 36});
  read_query_growth(config, model.attention.rope);
  const LatentAttention latent = read_latent(
      config, {.query_rank = 1024, .rank = 256, .key_width = 64, .value_width = 128}, model);
  model.experts = read_grouped_experts(config, {.count = 128, .used = 4});
  Blueprint blueprint =
      latent_decoder(config, model, latent, read_sparse_layers(config, model.layers, 0));
  blueprint.expert_layouts = {kStackedExperts};
  blueprint.router_biases = {};
  blueprint.mtp.reset();
  return blueprint;
}

void describe(gguf::Keys& keys) {
  const Rope& rope = keys.model.attention.rope;
  add_experts(keys);
  add_routing(keys);
  keys.real("attention.temperature_scale", rope.query_growth);
  keys.count("attention.temperature_length", rope.original_context);
  add_later_rope(keys);
}

void place_fused_experts(const Source& /*source*/, Role role, Place& place) {
  if (role.expert >= 0 && role.kind != Kind::Down) place.name = "ffn_gate_up_exps.weight";
}

std::vector<gguf::Graph> graphs(const Source& source) {
  gguf::Graph own = deepseek2_graph(source.architecture());
  own.name = "mistral4";
  own.describe = describe;
  gguf::Graph converted = own;  // as llama.cpp's converter writes it
  converted.place = place_fused_experts;
  return {own, converted};
}

// mlx-vlm leaves YaRN's gain out of the scores. So beside a tower, that goes into the norm that all
// of a query passes, and the config tells neither runtime of it.
bool carries_gain(const Source& source) { return !source.options().split_latent; }

void place(const Source& source, Role role, Place& place) {
  const Rope& rope = source.architecture().attention.rope;
  const double gain = yarn_gain(rope.factor, rope.mscale_all_dim);
  if (role.kind == Kind::QueryDownNorm && carries_gain(source))
    place.values.scale = static_cast<float>(gain * gain);
}

void configure(mlx::Draft& draft) {
  const Experts& experts = draft.model.experts;
  const LatentAttention& latent = *draft.model.find<LatentAttention>();
  set_latent_sizes(draft);
  set_growing_rope(draft);
  draft.config["rope_interleave"] = latent.interleaved;
  if (experts.shared_width == 0) draft.config["n_shared_experts"] = nullptr;
  if (experts.groups_used == experts.groups)
    draft.config.update({{"n_group", 1}, {"topk_group", 1}});
  if (!carries_gain(draft.source)) return;
  require_of_vlm(draft, experts.groups_used == experts.groups, "groups of experts");
  Rope rope = latent.rope;
  if (std::exchange(rope.mscale_all_dim, 0) == 0) return;
  mlx::require(latent.query_rank > 0, "beside a tower, YaRN's gain needs a q_lora_rank");
  Json& parameters = draft.config["rope_parameters"];
  parameters.erase("mscale_all_dim");
  parameters.update(mlx::rope_parameters(rope));
}

void serve(Serving& serving) { serving.leave_to_transformers(); }

constexpr Formats kFormats{
    .tokenizer = kMistralTokenizer,
    .gguf = graphs,
    .mlx = {.configure = configure, .place = place, .wrapped_latent_is_whole = true},
    .serve = serve,
    .spell_out = spell_out_grouped_experts,
    .alone = {"Mistral4ForCausalLM"}};

}  // namespace

extern constexpr Family kMistral4{"Mistral Small 4", "mistral4", read, nullptr, &kFormats};

}  // namespace bitwright
