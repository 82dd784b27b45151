#include "model/loaded_branch.h"

#include "base/memory.h"
#include "model/attention.h"
#include "model/delta_rule.h"
#include "model/latent_attention.h"
#include "model/matmul.h"

namespace bitwright {

constexpr int kExpertsBetweenTrims = 4;

Parameters read_parameters(const Model& model, const Branch& branch) {
  // Experts' batches of ever other sizes leave holes in the heap, which would stay resident.
  if (branch.expert >= 0 && branch.expert % kExpertsBetweenTrims == 0) release_freed_memory();
  std::vector<Role> roles = branch.norms;
  roles.insert(roles.end(), branch.float_readers.begin(), branch.float_readers.end());
  for (const Stage& stage : branch.stages) {
    for (const Role role : stage.readers) roles.insert(roles.end(), {role, bias_of(role)});
  }
  Parameters parameters;
  for (const Role role : roles) {
    if (model.weights.has(role)) parameters[role] = model.read(role);
  }
  return parameters;
}

LoadedBranch::LoadedBranch(const Model& model, const Branch& branch, const Parameters& parameters)
    : model_(model), branch_(branch) {
  for (const auto& [role, values] : parameters) set(role, values);
}

void LoadedBranch::set(Role role, const Tensor& values) {
  parameters_[role] = is_matrix(role) || role.bias ? values.to(model_.type) : values;
}

Tensor LoadedBranch::project(Role role, const Tensor& x, Tap& tap) const {
  model_.context.check_stop();
  Tensor y = apply_matrix(tap.input(role, x), get(role));
  if (parameters_.contains(bias_of(role))) y = y + get(bias_of(role));
  tap.output(role, x, y);
  return y;
}

Tensor LoadedBranch::positioned(const Tensor& heads, Kind norm) const {
  const Role weight = branch_.role(norm);
  return rotate(has(weight) ? model_.normalize(heads, get(weight)) : heads,
                model_.architecture.rope_in(branch_.layer));
}

// As a side, a token's keys and values lie in one row, keys first.
KeysAndValues LoadedBranch::keys_and_values(const Tensor& x, std::int64_t length, Tap& tap,
                                            SideFlow* side) const {
  const Heads heads = model_.architecture.heads_in(branch_.layer);
  const auto by_head = [&](const Tensor& y) {
    return y.reshape({-1, length, heads.count, heads.width});
  };
  if (branch_.takes) {
    const auto halves = side->taken.chunk(2, 1);
    return {by_head(halves[0]), by_head(halves[1])};
  }
  const Tensor keys = by_head(project(branch_.role(Kind::Key), x, tap));
  // A layer with no value matrix makes both from the key's.
  const Role value = branch_.role(Kind::Value);
  Tensor values = has(value) ? by_head(project(value, x, tap)) : keys;
  if (model_.architecture.normed_values)
    values = model_.normalize(values, at::ones(1, on_device(model_.context)));
  KeysAndValues cached = tap.cache(branch_.layer, {positioned(keys, Kind::KeyNorm), values});
  if (branch_.leaves) {
    side->left = at::cat({cached.keys, cached.values}, 2).reshape({x.size(0), -1});
  }
  return cached;
}

Tensor LoadedBranch::attention(const Tensor& x, std::int64_t length, Tap& tap,
                               SideFlow* side) const {
  const Architecture& architecture = model_.architecture;
  const auto halves = project(branch_.role(Kind::Query), x, tap)
                          .view({x.size(0) / length, length, architecture.heads, -1})
                          .chunk(architecture.gated_queries ? 2 : 1, 3);
  const Tensor queries =
      grow_queries(positioned(halves.front(), Kind::QueryNorm), architecture.rope);
  const auto [keys, values] = keys_and_values(x, length, tap, side);
  const Tensor out = attend(queries, keys, values, architecture.attention_scale,
                            architecture.windows[branch_.layer]);
  return (architecture.gated_queries ? out * halves.back().sigmoid() : out)
      .reshape({x.size(0), -1});
}

Tensor LoadedBranch::activated(Kind gate, const Tensor& x, Tap& tap) const {
  const Tensor y = project(branch_.role(gate), x, tap);
  return model_.architecture.activation == Activation::Silu ? at::silu(y) : at::gelu(y, "tanh");
}

// The shared expert's gate scales its output, which comes to the same as scaling Down's input.
Tensor LoadedBranch::mlp(const Tensor& x, Tap& tap) const {
  const Tensor gate = activated(Kind::Gate, x, tap);
  const Tensor y = gate * project(branch_.role(Kind::Up), x, tap);
  const Role shared = branch_.role(Kind::SharedGate);
  return has(shared) ? y * apply_matrix(x.to(at::kFloat), get(shared)).sigmoid().to(y.dtype()) : y;
}

Tensor LoadedBranch::stage_input(std::size_t stage, const Tensor& x, std::int64_t length, Tap& tap,
                                 SideFlow* side) const {
  if (stage == 0) return x;
  switch (branch_.mixer) {
    case Mixer::Attention: return attention(x, length, tap, side);
    case Mixer::LatentAttention: return latent_stage_input(*this, stage, x, length, tap);
    case Mixer::Delta: return delta_mixed(*this, x, length, tap);
    case Mixer::LayerInput: return activated(Kind::LayerGate, x, tap) * side->taken;
    case Mixer::Mlp: break;
  }
  return mlp(x, tap);
}

}  // namespace bitwright
