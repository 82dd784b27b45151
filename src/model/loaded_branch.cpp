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
  if (is_matrix(role)) {
    matrices_.insert_or_assign(role, Matrix(values, model_.type, model_.precision));
  } else {
    floats_[role] = is_matrix({.kind = role.kind}) ? values.to(model_.type) : values;
  }
}

Tensor LoadedBranch::get(Role role) const {
  return floats_.contains(role) ? floats_.at(role) : matrix(role).values();
}

Tensor LoadedBranch::project(Role role, const Tensor& x, Tap& tap) const {
  return project({&role, 1}, x, tap).front();
}

std::vector<Tensor> LoadedBranch::project(std::span<const Role> roles, const Tensor& x,
                                          Tap& tap) const {
  model_.context.check_stop();
  std::vector<Tensor> outputs;
  Tensor shared = x;
  std::vector<Matrix> sharing;  // the latest ones, which read that
  const auto multiply = [&] {
    if (sharing.empty()) return;
    std::ranges::copy(apply_matrices(shared, std::exchange(sharing, {})),
                      std::back_inserter(outputs));
  };
  for (const Role role : roles) {
    const Tensor input = tap.input(role, x);
    if (!input.is_same(shared)) multiply();
    shared = input;
    sharing.push_back(matrix(role));
  }
  multiply();
  for (std::size_t i = 0; i < roles.size(); ++i) {
    if (has(bias_of(roles[i]))) outputs[i] = outputs[i] + get(bias_of(roles[i]));
    tap.output(roles[i], x, outputs[i]);
  }
  return outputs;
}

void LoadedBranch::release() const {
  for (const auto& [role, matrix] : matrices_) matrix.release();
}

std::vector<Tensor> Pass::project_all(const std::vector<Kind>& kinds) const {
  std::vector<Role> roles;
  roles.reserve(kinds.size());
  for (const Kind kind : kinds) roles.push_back(loaded.branch().role(kind));
  return loaded.project(roles, x, tap);
}

Tensor LoadedBranch::stage_input(std::size_t stage, const Tensor& x, std::int64_t length, Tap& tap,
                                 SideFlow* side) const {
  if (stage == 0) return x;
  const Pass pass{*this, x, length, tap, side};
  return std::visit([&](const auto& mixer) { return mixer.forward(pass, stage); }, branch_.mixer);
}

}  // namespace bitwright
