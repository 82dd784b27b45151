#include "model/block.h"

#include "model/latent_attention.h"

namespace bitwright {
namespace {

Branch attention_branch(int layer) {
  Branch branch{.mixer = Mixer::Attention, .layer = layer};
  const auto role = [&](Kind kind) { return branch.role(kind); };
  branch.stages = {{.readers = {role(Kind::Query), role(Kind::Key), role(Kind::Value)}},
                   {.readers = {role(Kind::Output)}, .producer = role(Kind::Value)}};
  branch.norms = {role(Kind::QueryNorm), role(Kind::KeyNorm)};
  return branch;
}

Branch mlp_branch(int layer, int expert = -1) {
  Branch branch{.mixer = Mixer::Mlp, .layer = layer, .expert = expert};
  const auto role = [&](Kind kind) { return branch.role(kind); };
  branch.stages = {{.readers = {role(Kind::Gate), role(Kind::Up)}},
                   {.readers = {role(Kind::Down)}, .producer = role(Kind::Up)}};
  return branch;
}

Block mlp_block(const Experts& experts, int layer) {
  Block block{
      .index = 2 * layer + 1, .layer = layer, .norm = {.layer = layer, .kind = Kind::MlpNorm}};
  if (experts.replace_mlp(layer)) {
    block.router = Role{.layer = layer, .kind = Kind::Router};
    for (int expert = 0; expert < experts.count; ++expert)
      block.branches.push_back(mlp_branch(layer, expert));
  }
  // A shared expert comes last, so that it can make up for the errors of the routed ones.
  if (!block.router || experts.shared_width > 0) block.branches.push_back(mlp_branch(layer));
  return block;
}

}  // namespace

std::vector<Block> blocks_of(const Architecture& architecture, const Weights& weights) {
  std::vector<Block> blocks;
  for (int layer = 0; layer < architecture.layers; ++layer) {
    blocks.push_back({.index = 2 * layer,
                      .layer = layer,
                      .norm = {.layer = layer, .kind = Kind::AttentionNorm},
                      .branches = {architecture.latent.rank > 0
                                       ? latent_attention_branch(architecture, weights, layer)
                                       : attention_branch(layer)}});
    blocks.push_back(mlp_block(architecture.experts, layer));
  }
  return blocks;
}

}  // namespace bitwright
