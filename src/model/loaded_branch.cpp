#include "model/loaded_branch.h"

#include "model/attention.h"
#include "model/latent_attention.h"
#include "model/matmul.h"

namespace bitwright {

Parameters read_parameters(const Model& model, const Branch& branch) {
  std::vector<Role> roles = branch.norms;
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
  Tensor y = apply_matrix(tap.input(role, x), get(role));
  if (parameters_.contains(bias_of(role))) y = y + get(bias_of(role));
  tap.output(role, x, y);
  return y;
}

Tensor LoadedBranch::attention(const Tensor& x, std::int64_t length, Tap& tap) const {
  const Architecture& architecture = model_.architecture;
  const auto heads = [&](Kind kind) {
    return project(branch_.role(kind), x, tap)
        .view({x.size(0) / length, length, -1, architecture.head_dim});
  };
  const auto positioned = [&](Kind kind, Kind norm) {
    const Role weight = branch_.role(norm);
    const Tensor y = heads(kind);
    return rotate(parameters_.contains(weight) ? model_.normalize(y, get(weight)) : y,
                  architecture.rope);
  };
  const Tensor queries = positioned(Kind::Query, Kind::QueryNorm);
  const Tensor keys = positioned(Kind::Key, Kind::KeyNorm);
  const Tensor values = heads(Kind::Value);
  tap.cache(branch_.layer, keys, values);
  return attend(queries, keys, values, architecture.attention_scale,
                architecture.windows[branch_.layer])
      .reshape({x.size(0), -1});
}

Tensor LoadedBranch::stage_input(std::size_t stage, const Tensor& x, std::int64_t length,
                                 Tap& tap) const {
  if (stage == 0) return x;
  if (branch_.mixer == Mixer::Attention) return attention(x, length, tap);
  if (branch_.mixer == Mixer::LatentAttention)
    return latent_stage_input(*this, stage, x, length, tap);
  const Tensor gate = project(branch_.role(Kind::Gate), x, tap);
  return at::silu(gate) * project(branch_.role(Kind::Up), x, tap);
}

}  // namespace bitwright
