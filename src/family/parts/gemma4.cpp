#include "family/parts/gemma4.h"

#include <algorithm>

#include "target/mlx/rope.h"

namespace bitwright {
namespace {

struct Heads {
  std::int64_t count = 0;
  std::int64_t width = 0;

  bool operator==(const Heads&) const = default;
};

// transformers saves an entry for each layer that differs; published configs have two keys.
Heads read_heads_of(const Config& config, const Gemma& gemma, int layer) {
  Heads heads{gemma.sliding.kv_heads, gemma.sliding.width};
  if (!config.mentions("per_layer_config")) {
    if (gemma.slides[layer]) return heads;
    const bool own_count = config.flag("attention_k_eq_v").value_or(false);
    if (own_count) heads.count = config.count("num_global_key_value_heads").value_or(heads.count);
    return {heads.count, config.count("global_head_dim").value_or(512)};
  }
  const auto all = config.object("per_layer_config");
  if (!all) return heads;
  for (const auto& entry : all->json().items()) {
    const auto own = all->object(entry.key());
    if (!own || entry.key() != fmt::format("{:0{}}", layer, entry.key().size())) continue;
    const auto count = own->count("num_key_value_heads");
    const auto width = own->count("head_dim");
    if (own->json().size() > (count ? 1U : 0U) + (width ? 1U : 0U)) {
      own->reject("only head_dim and num_key_value_heads may differ by layer");
    }
    heads = {count.value_or(heads.count), width.value_or(heads.width)};
  }
  return heads;
}

void read_full_heads(const Config& config, Gemma& gemma) {
  Attention& full = gemma.model.attention;
  const Heads last = read_heads_of(config, gemma, gemma.model.layers - 1);
  if (full.heads % last.count != 0 || last.width % 2 != 0) {
    config.reject(fmt::format("full attention cannot have {} key heads of width {} for {} heads",
                              last.count, last.width, full.heads));
  }
  full.kv_heads = last.count;
  full.width = last.width;
  full.keys_as_values = config.flag("attention_k_eq_v").value_or(false);
  for (int layer = 0; layer < gemma.model.layers; ++layer) {
    const Attention& own = gemma.attention_in(layer);
    if (read_heads_of(config, gemma, layer) == Heads{own.kv_heads, own.width}) continue;
    config.reject("per_layer_config must give all layers of one type the same heads");
  }
}

// Each of the last layers attends to the latest cache that has its window.
void share_caches(const Config& config, std::vector<Attention>& layers) {
  const int count = static_cast<int>(layers.size());
  const std::int64_t sharing = config.count("num_kv_shared_layers", 0).value_or(0);
  const int first = count - static_cast<int>(std::min<std::int64_t>(sharing, count));
  for (int layer = first; layer < count; ++layer) {
    int owner = first - 1;
    while (owner >= 0 && layers[owner].window != layers[layer].window) --owner;
    if (owner < 0)
      config.reject(
          fmt::format("num_kv_shared_layers leaves layer {} no keys to attend to", layer));
    layers[layer].cache_owner = owner;
    layers[owner].lends_cache = true;
  }
}

int sharing_layers(const Architecture& model) {
  int count = 0;
  for (int layer = 0; layer < model.layers; ++layer)
    count += model.attention_in(layer).cache_owner ? 1 : 0;
  return count;
}

void describe(gguf::Keys& keys) {
  const Architecture& model = keys.model;
  const std::vector<std::int64_t> windows = model.windows();
  add_experts(keys);
  add_window_and_cap(keys);
  keys.flags("attention.sliding_window_pattern", {windows.begin(), windows.end()});
  keys.count("attention.key_length_swa", sliding_attention(model).width);
  keys.count("attention.value_length_swa", sliding_attention(model).width);
  keys.count("attention.shared_kv_layers", sharing_layers(model));
  keys.count("embedding_length_per_layer_input", model.layer_input);
  add_two_ropes(keys);
}

}  // namespace

Gemma4 read_gemma4(const Config& config, std::int64_t window, std::int64_t context) {
  Gemma gemma = read_gemma(config, {.vocabulary = 262144,
                                    .layers = 30,
                                    .window = window,
                                    .context = context,
                                    .full_rope_share = 0.25});
  gemma.slides.back() = false;  // transformers forces this
  for (Attention* attention : {&gemma.model.attention, &gemma.sliding}) {
    attention->scale = 1;
    attention->normed_values = true;
  }
  read_full_heads(config, gemma);
  Gemma4 result{.model = gemma.model,
                .wide_sharing_mlp = config.flag("use_double_wide_mlp").value_or(false)};
  for (int layer = 0; layer < gemma.model.layers; ++layer)
    result.attention.push_back(gemma.attention_in(layer));
  share_caches(config, result.attention);
  return result;
}

Blueprint gemma4_decoder(const Config& config, const Gemma4& gemma,
                         const std::function<void(Sublayers&)>& extend) {
  std::vector<std::string> unused;
  Blueprint blueprint = build_decoder(gemma.model, [&](int layer) {
    const Attention& attention = gemma.attention[layer];
    Mlp mlp = gemma.model.mlp;
    if (attention.cache_owner) {
      if (gemma.wide_sharing_mlp) mlp.width *= 2;
      for (const char* part : {"k_", "v_"})
        unused.push_back(fmt::format("layers.{}.self_attn.{}", layer, part));
    }
    Sublayers sublayers =
        with_post_norms(attention_sublayer(attention, read_biases(config)), mlp_sublayer(mlp));
    if (extend) extend(sublayers);
    sublayers.back().block.scale = Role{.kind = Kind::LayerScale};
    sublayers.back().modules.push_back({"layer_scalar", {Kind::LayerScale}});
    return sublayers;
  });
  blueprint.unused = unused;
  return blueprint;
}

std::vector<gguf::Graph> gemma4_graphs(const Source& source) {
  const Rope::Scaling scaling = source.architecture().attention.rope.scaling;
  gguf::Graph graph = windowed_graph("gemma4", describe, source.architecture());
  graph.divisors = gguf::Divisors::Always;
  graph.merges_pieces = true;
  graph.require(scaling == Rope::Scaling::None || scaling == Rope::Scaling::Proportional,
                "this rope scaling");
  return {graph};
}

void configure_gemma4(mlx::Draft& draft) {
  const Architecture& model = draft.model;
  const Attention& full = model.attention;
  const Attention& sliding = sliding_attention(model);
  set_decoder(draft, {.windows = mlx::Abilities::Windows::Own});
  set_layer_windows(draft);
  mlx::require(full.kv_heads == sliding.kv_heads || full.keys_as_values,
               "its full attention has key heads of its own only with attention_k_eq_v");
  for (const char* key : {"per_layer_config", "rope_scaling", "rope_theta"})
    draft.config.erase(key);
  draft.config.update(
      {{"num_key_value_heads", sliding.kv_heads},
       {"head_dim", sliding.width},
       {"global_head_dim", full.width},
       {"num_global_key_value_heads", full.kv_heads},
       {"attention_k_eq_v", full.keys_as_values},
       {"num_kv_shared_layers", sharing_layers(model)},
       {"use_double_wide_mlp", model.find<Mlp>(model.layers - 1)->width != model.mlp.width},
       {"hidden_size_per_layer_input", model.layer_input},
       {"vocab_size_per_layer_input", model.vocabulary},
       {"final_logit_softcapping", model.logits_cap > 0 ? Json(model.logits_cap) : Json()},
       {"rope_parameters",
        {{"full_attention", mlx::rope_parameters(full.rope)},
         {"sliding_attention", mlx::rope_parameters(sliding.rope)}}}});
}

std::int64_t colour_last(std::int64_t index, std::int64_t area) {
  const std::int64_t within = index % (3 * area);
  return index - within + 3 * (within % area) + within / area;
}

}  // namespace bitwright
