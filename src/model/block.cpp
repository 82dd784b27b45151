#include "model/block.h"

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

Branch mlp_branch(int layer) {
  Branch branch{.mixer = Mixer::Mlp, .layer = layer};
  const auto role = [&](Kind kind) { return branch.role(kind); };
  branch.stages = {{.readers = {role(Kind::Gate), role(Kind::Up)}},
                   {.readers = {role(Kind::Down)}, .producer = role(Kind::Up)}};
  return branch;
}

}  // namespace

std::vector<Block> blocks_of(const Architecture& architecture) {
  std::vector<Block> blocks;
  for (int layer = 0; layer < architecture.layers; ++layer) {
    blocks.push_back({.layer = layer,
                      .norm = {.layer = layer, .kind = Kind::AttentionNorm},
                      .branches = {attention_branch(layer)}});
    blocks.push_back({.layer = layer,
                      .norm = {.layer = layer, .kind = Kind::MlpNorm},
                      .branches = {mlp_branch(layer)}});
  }
  return blocks;
}

}  // namespace bitwright
