#include "model/loaded_branch.h"

#include "base/memory.h"
#include "model/matmul.h"

namespace bitwright {

constexpr int kExpertsBetweenTrims = 4;

Parameters read_parameters(const Model& model, const Branch& branch) {
  // Experts' batches of ever other sizes leave holes in the heap, which would stay resident.
  if (branch.expert >= 0 && branch.expert % kExpertsBetweenTrims == 0) release_freed_memory();
  std::vector<Role> roles = branch.floats;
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
  parameters_[role] = is_matrix({.kind = role.kind}) ? values.to(model_.type) : values;
}

Tensor LoadedBranch::project(Role role, const Tensor& x, Tap& tap) const {
  model_.context.check_stop();
  Tensor y = apply_matrix(tap.input(role, x), get(role), model_.precision);
  if (parameters_.contains(bias_of(role))) y = y + get(bias_of(role));
  tap.output(role, x, y);
  return y;
}

Tensor LoadedBranch::stage_input(std::size_t stage, const Tensor& x, std::int64_t length, Tap& tap,
                                 SideFlow* side) const {
  if (stage == 0) return x;
  const Pass pass{*this, x, length, tap, side};
  return std::visit([&](const auto& mixer) { return mixer.forward(pass, stage); }, branch_.mixer);
}

}  // namespace bitwright
