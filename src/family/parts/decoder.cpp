#include "family/parts/decoder.h"

#include <fmt/format.h>

#include <algorithm>

namespace bitwright {

Sublayer& Sublayer::rename(Kind kind, const std::string& name) { return fuse({kind}, name); }

Sublayer& Sublayer::fuse(const std::vector<Kind>& kinds, const std::string& name) {
  for (Module& module : modules) {
    if (module.kinds.front() == kinds.front()) module = {name, kinds, module.bias};
  }
  std::erase_if(modules, [&](const Module& module) {
    return module.name != name && std::ranges::count(kinds, module.kinds.front()) > 0;
  });
  return *this;
}

Biases read_biases(const Config& config, bool has_mlp_bias) {
  const bool attention = has_attention_bias(config);
  return {attention, attention, has_mlp_bias && config.flag("mlp_bias").value_or(false)};
}

Sublayer mixer_sublayer(const Mixer& mixer, Modules modules) {
  modules.insert(modules.begin(), {"input_layernorm", {Kind::AttentionNorm}});
  return {{.paths = {{.norm = Role{.kind = Kind::AttentionNorm}, .mixer = mixer}}}, modules};
}

Sublayer attention_sublayer(const Attention& attention, Biases biases) {
  const bool normed =
      attention.norms != Attention::Norms::None && attention.norms != Attention::Norms::Unweighted;
  Modules modules{{"self_attn.q_proj", {Kind::Query}, biases.query_key_value}};
  if (!attention.cache_owner) {
    modules.push_back({"self_attn.k_proj", {Kind::Key}, biases.query_key_value});
    if (!attention.keys_as_values)
      modules.push_back({"self_attn.v_proj", {Kind::Value}, biases.query_key_value});
    if (normed) modules.push_back({"self_attn.k_norm", {Kind::KeyNorm}});
  }
  if (normed) modules.push_back({"self_attn.q_norm", {Kind::QueryNorm}});
  if (attention.gate == Attention::Gate::Sigmoid || attention.gate == Attention::Gate::Softplus)
    modules.push_back({"self_attn.gate_proj", {Kind::AttentionGate}});
  if (attention.sinks) modules.push_back({"self_attn.sinks", {Kind::Sinks}});
  modules.push_back({"self_attn.o_proj", {Kind::Output}, biases.output});
  return mixer_sublayer(attention, modules);
}

Modules mlp_modules(const Mlp& mlp, std::string_view parent, bool biases) {
  Modules modules{{fmt::format("{}.gate_proj", parent), {Kind::Gate}, biases},
                  {fmt::format("{}.up_proj", parent), {Kind::Up}, biases},
                  {fmt::format("{}.down_proj", parent), {Kind::Down}, biases}};
  if (!mlp.is_gated()) modules.erase(modules.begin());
  return modules;
}

Sublayer mlp_sublayer(const Mlp& mlp, bool biases) {
  Modules modules = mlp_modules(mlp, "mlp", biases);
  modules.insert(modules.begin(), {"post_attention_layernorm", {Kind::MlpNorm}});
  return {{.paths = {{.norm = Role{.kind = Kind::MlpNorm}, .mixer = mlp}}}, modules};
}

std::pair<Layer, Modules> joined(const Sublayers& sublayers) {
  Layer blocks;
  Modules modules;
  for (const Sublayer& part : sublayers) {
    blocks.push_back(part.block);
    modules.insert(modules.end(), part.modules.begin(), part.modules.end());
  }
  return {blocks, modules};
}

Blueprint build_decoder(const Architecture& model, const std::function<Sublayers(int)>& layer_of) {
  Blueprint blueprint{.architecture = model};
  for (int layer = 0; layer < model.layers; ++layer) {
    auto [blocks, modules] = joined(layer_of(layer));
    blueprint.architecture.add_layer(std::move(blocks));
    blueprint.layers.push_back(std::move(modules));
  }
  return blueprint;
}

Blueprint plain_decoder(const Architecture& model, Biases biases,
                        const std::vector<std::int64_t>& windows) {
  return build_decoder(model, [&](int layer) {
    Attention attention = model.attention;
    if (!windows.empty()) attention.window = windows[layer];
    return Sublayers{attention_sublayer(attention, biases), mlp_sublayer(model.mlp, biases.mlp)};
  });
}

std::optional<int> full_attention_period(const Architecture& model) {
  const auto is_full = [&](int layer) {
    const auto* attention = model.find<Attention>(layer);
    return attention != nullptr && attention->window == 0;
  };
  int period = 1;
  while (period <= model.layers && !is_full(period - 1)) ++period;
  for (int layer = 0; layer < model.layers; ++layer) {
    if (is_full(layer) != ((layer + 1) % period == 0)) return std::nullopt;
  }
  return period;
}

}  // namespace bitwright
