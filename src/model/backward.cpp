#include "model/backward.h"

#include "model/matmul.h"
#include "model/ngram_memory.h"

namespace bitwright {
namespace {

struct Tape : Tap {
  void output(Role role, const Tensor& x, const Tensor& y) override {
    inputs[role] = x.detach();
    outputs[role] = y;
  }

  Parameters inputs;
  Parameters outputs;
};

// The gradient through a post norm or into several streams depends on the sums, so such a block
// first runs forward again. In the second case, some of it goes straight to `gradient`.
std::vector<Tensor> gradients_at_sums(const Model& model, const Block& block, const Tokens& tokens,
                                      Stream& input, const Tensor& gradient) {
  if (!model.architecture.sums_apart(block)) return {gradient};
  std::vector<Tensor> sums = path_sums(model, block, input.values);
  Tap untapped;
  for (std::size_t i = 0; i < sums.size(); ++i) {
    run_path(model, block.paths[i], tokens, input, sums[i], untapped);
  }
  const BlockOutput output(model, block);
  for (const Batch& batch : tokens.batches) {
    std::vector<Tensor> parts = batch.take(sums);
    for (Tensor& part : parts) part = part.clone().requires_grad_();
    Tensor rows = batch.take(input.values);
    std::vector<Tensor> wanted = parts;
    if (model.architecture.streams > 1)
      wanted.push_back(rows = rows.to(at::kFloat).detach().requires_grad_());
    const auto found =
        torch::autograd::grad({output.apply(parts, rows)}, wanted, {batch.take(gradient)});
    if (found.size() > sums.size()) batch.add(gradient, found.back());
    for (std::size_t i = 0; i < sums.size(); ++i) batch.take(sums[i]).copy_(found[i]);
  }
  return sums;
}

}  // namespace

BackwardPass::BackwardPass(const Model& model, const Path& path, const Tokens& tokens,
                           const Stream& input, Tensor at_sum, Stream& gradient)
    : model_(model),
      tokens_(tokens),
      input_(input),
      at_sum_(std::move(at_sum)),
      gradient_(gradient),
      norm_(read_norm(model, path.norm)),
      normed_(normed_stream(model, tokens, input.values, norm_)),
      normed_gradient_(token_zeros(model.context, normed_.sizes(), model.type)),
      routing_(model, path, tokens, input.values, normed_) {}

// The last matrix is never run forward: only its gradient is wanted.
std::vector<StageTrace> BackwardPass::trace(const LoadedBranch& loaded, const Batch& batch) {
  const Branch& branch = loaded.branch();
  Tape tape;
  const Tensor x = batch.take(normed_).detach().requires_grad_();
  SideFlow side = take_side(branch, input_.sides, batch);
  if (branch.takes) side.taken = side.taken.detach().requires_grad_();
  const Tensor mixed = loaded.mixed(x, batch.length, tape, &side);
  Tensor at_writer =
      (batch.take(at_sum_) * model_.architecture.residual_multiplier).to(model_.type);
  Tensor at_mixed = loaded.matrix(branch.writer()).backward(at_writer);
  if (batch.gains.defined()) {
    routing_.add_gain_gradient(batch, (at_mixed * mixed.detach()).sum(1, false, at::kFloat));
    const Tensor gains = batch.gains.to(model_.type).unsqueeze(1);
    at_writer.mul_(gains);
    at_mixed.mul_(gains);
  }

  const auto inner_stages = std::span(branch.stages).first(branch.stages.size() - 1);
  std::vector<Tensor> wanted{x};
  for (const Stage& stage : inner_stages) {
    for (const Role role : stage.readers) wanted.push_back(tape.outputs.at(role));
  }
  if (branch.takes) wanted.push_back(side.taken);
  std::vector outputs{mixed};
  std::vector at_outputs{at_mixed};
  if (branch.leaves) {
    outputs.push_back(side.left);
    at_outputs.push_back(batch.take(gradient_.sides.at(*branch.leaves)));
  }
  const std::vector<Tensor> gradients = torch::autograd::grad(outputs, wanted, at_outputs);
  batch.add(normed_gradient_, gradients.front());
  if (branch.takes) {
    Tensor& at_side = gradient_.sides[*branch.takes];
    if (!at_side.defined())
      at_side = token_zeros(model_.context, input_.sides.at(*branch.takes).sizes(), model_.type);
    batch.add(at_side, gradients.back());
  }

  std::vector<StageTrace> traces;
  auto next = gradients.begin() + 1;
  for (const Stage& stage : inner_stages) {
    StageTrace& trace =
        traces.emplace_back(StageTrace{.input = tape.inputs.at(stage.readers.front())});
    for (std::size_t i = 0; i < stage.readers.size(); ++i) {
      trace.gradients.push_back(next++->contiguous());
    }
  }
  traces.push_back({.input = mixed.detach(), .gradients = {at_writer}});
  return traces;
}

void BackwardPass::finish() {
  routing_.add_router_gradient(normed_gradient_, gradient_.values);
  add_norm_gradient(model_, tokens_, input_.values, norm_, normed_gradient_, gradient_.values);
}

void run_backward(const Model& model, const Block& block, const Tokens& tokens, Stream input,
                  Stream& gradient, const std::function<void(const Path&, BackwardPass&)>& visit) {
  if (block.scale) scale_tokens(gradient.values, model.read(*block.scale));
  const Stream before = input;
  if (block.memory) {
    input.values = token_zeros(model.context, before.values.sizes());
    for (const Batch& batch : tokens.batches) batch.add(input.values, batch.take(before.values));
    add_memory(model, block, tokens, input);
  }
  const std::vector<Tensor> at_sums =
      gradients_at_sums(model, block, tokens, input, gradient.values);
  for (std::size_t i = 0; i < at_sums.size(); ++i) {
    BackwardPass pass(model, block.paths[i], tokens, input, at_sums[i], gradient);
    visit(block.paths[i], pass);
    pass.finish();
  }
  if (block.memory) add_memory_gradient(model, block, tokens, before, gradient);
}

}  // namespace bitwright
