#include "model/block.h"

#include "model/delta_rule.h"
#include "model/latent_attention.h"

namespace bitwright {
namespace {

Branch attention_branch(const Architecture& architecture, const Weights& weights, int layer) {
  Branch branch{.mixer = Mixer::Attention, .layer = layer};
  const auto role = [&](Kind kind) { return branch.role(kind); };
  branch.stages = {{.readers = {role(Kind::Query), role(Kind::Key), role(Kind::Value)}},
                   {.readers = {role(Kind::Output)}}};
  std::erase_if(branch.stages.front().readers, [&](Role reader) { return !weights.has(reader); });
  if (!architecture.normed_values) branch.stages.back().producer = role(Kind::Value);
  branch.norms = {role(Kind::QueryNorm), role(Kind::KeyNorm)};
  const SideKey cache{architecture.cache_owner(layer), Kind::Key};
  if (cache.layer != layer) branch.takes = cache;
  for (int later = layer + 1; later < architecture.layers; ++later) {
    if (architecture.cache_owner(later) == layer) branch.leaves = cache;
  }
  return branch;
}

Branch mixer_branch(const Architecture& architecture, const Weights& weights, int layer) {
  if (architecture.delta.replaces_attention(layer)) return delta_branch(layer);
  return architecture.latent.rank > 0 ? latent_attention_branch(architecture, weights, layer)
                                      : attention_branch(architecture, weights, layer);
}

Branch mlp_branch(int layer, int expert = -1) {
  Branch branch{.mixer = Mixer::Mlp, .layer = layer, .expert = expert};
  const auto role = [&](Kind kind) { return branch.role(kind); };
  branch.stages = {{.readers = {role(Kind::Gate), role(Kind::Up)}},
                   {.readers = {role(Kind::Down)}, .producer = role(Kind::Up)}};
  branch.float_readers = {role(Kind::SharedGate)};
  return branch;
}

Branch layer_input_branch(int layer) {
  Branch branch{.mixer = Mixer::LayerInput, .layer = layer};
  branch.stages = {{.readers = {branch.role(Kind::LayerGate)}},
                   {.readers = {branch.role(Kind::LayerOutput)}}};
  branch.takes = branch.role(Kind::LayerEmbedding);
  return branch;
}

std::vector<Path> mlp_paths(const Experts& experts, int layer) {
  const auto role = [&](Kind kind) { return Role{layer, kind}; };
  Path dense{.norm = role(Kind::MlpNorm), .branches = {mlp_branch(layer)}};
  if (!experts.replace_mlp(layer)) return {dense};
  Path routed{.norm = dense.norm, .router = role(Kind::Router)};
  for (int expert = 0; expert < experts.count; ++expert) {
    routed.branches.push_back(mlp_branch(layer, expert));
  }
  // A shared expert comes last, so that it can make up for the errors of the routed ones.
  if (experts.shared_width > 0) routed.branches.push_back(mlp_branch(layer));
  if (!experts.beside_mlp) return {routed};
  dense.post_norm = role(Kind::DensePostNorm);
  routed.norm = role(Kind::ExpertNorm);
  routed.router_norm = role(Kind::RouterNorm);
  routed.post_norm = role(Kind::ExpertPostNorm);
  return {dense, routed};
}

}  // namespace

std::vector<Block> blocks_of(const Architecture& architecture, const Weights& weights) {
  std::vector<Block> blocks;
  for (int layer = 0; layer < architecture.layers; ++layer) {
    const auto if_stored = [&](Kind kind) {
      return weights.has({layer, kind}) ? std::optional(Role{layer, kind}) : std::nullopt;
    };
    const auto add = [&](std::vector<Path> paths, Kind post_norm) {
      blocks.push_back({.index = static_cast<int>(blocks.size()),
                        .layer = layer,
                        .paths = std::move(paths),
                        .post_norm = if_stored(post_norm)});
    };
    add({{.norm = Role{layer, Kind::AttentionNorm},
          .branches = {mixer_branch(architecture, weights, layer)}}},
        Kind::AttentionPostNorm);
    add(mlp_paths(architecture.experts, layer), Kind::MlpPostNorm);
    if (architecture.layer_input > 0) {
      add({{.branches = {layer_input_branch(layer)}}}, Kind::LayerPostNorm);
    }
    blocks.back().scale = if_stored(Kind::LayerScale);
  }
  return blocks;
}

}  // namespace bitwright
