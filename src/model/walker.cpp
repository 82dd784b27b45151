#include "model/walker.h"

#include "model/matmul.h"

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

}  // namespace

void walk(const Model& model, Direction direction, std::string_view stage, Progress& progress,
          const std::function<void(const Block&)>& visit) {
  const Architecture& architecture = model.architecture;
  std::vector<Block> blocks = blocks_of(architecture, model.weights);
  if (direction == Direction::Backward) std::ranges::reverse(blocks);
  std::int64_t done = 0;
  progress.step(stage, "layer", done, architecture.layers);
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    visit(blocks[i]);
    if (i + 1 == blocks.size() || blocks[i + 1].layer != blocks[i].layer) {
      progress.step(stage, "layer", ++done, architecture.layers);
    }
  }
}

Tensor normed_stream(const Model& model, const Tokens& tokens, const Tensor& stream,
                     const Tensor& weight) {
  Tensor normed = at::empty(stream.sizes(), model.type);
  for (const Batch& batch : tokens.batches) {
    batch.take(normed).copy_(model.normalize(batch.take(stream), weight));
  }
  return normed;
}

void run_block(const Model& model, const Block& block, const Tokens& tokens, const Tensor& stream,
               Tap& tap) {
  const Tensor normed = normed_stream(model, tokens, stream, model.read(block.norm));
  const Routing routing(model, block, tokens, normed);
  for (const Branch& branch : block.branches) {
    const std::vector<Batch> batches = routing.batches(branch);
    if (batches.empty()) continue;
    const LoadedBranch loaded(model, branch, read_parameters(model, branch));
    for (const Batch& batch : batches) {
      const Tensor mixed = loaded.mixed(batch.take(normed), batch.length, tap);
      batch.add_output(stream, loaded.project(branch.writer(), mixed, tap),
                       model.architecture.residual_multiplier);
    }
  }
}

// With y = w x r and r = (mean x^2 + eps)^-1/2, and u = w dy: dx = r u - r^3 x mean(x u).
void add_norm_gradient(const Model& model, const Tokens& tokens, const Tensor& stream,
                       const Tensor& weight, const Tensor& at_output, const Tensor& sum) {
  const auto width = static_cast<double>(stream.size(1));
  for (const Batch& batch : tokens.batches) {
    const Tensor x = batch.take(stream).to(at::kFloat);
    const Tensor u = batch.take(at_output) * weight;
    const Tensor mean_square = at::linalg_vector_norm(x, 2, 1, true).square() / width;
    const Tensor r = (mean_square + model.architecture.norm_epsilon).rsqrt();
    const Tensor along = (x * u).mean(1, true) * r.pow(3);
    batch.take(sum).addcmul_(u, r).addcmul_(x, along, -1);
  }
}

BackwardPass::BackwardPass(const Model& model, const Block& block, const Tokens& tokens,
                           Tensor stream, Tensor gradient)
    : model_(model),
      tokens_(tokens),
      stream_(std::move(stream)),
      gradient_(std::move(gradient)),
      norm_(model.read(block.norm)),
      normed_(normed_stream(model, tokens, stream_, norm_)),
      normed_gradient_(at::zeros_like(normed_)),
      routing_(model, block, tokens, normed_) {}

// The last matrix is never run forward: only its gradient is wanted.
std::vector<StageTrace> BackwardPass::trace(const LoadedBranch& loaded, const Batch& batch) {
  const Branch& branch = loaded.branch();
  Tape tape;
  const Tensor x = batch.take(normed_).detach().requires_grad_();
  const Tensor mixed = loaded.mixed(x, batch.length, tape);
  Tensor at_writer =
      (batch.take(gradient_) * model_.architecture.residual_multiplier).to(model_.type);
  Tensor at_mixed = product(at_writer, loaded.get(branch.writer()), model_.type);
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
  const std::vector<Tensor> gradients = torch::autograd::grad({mixed}, wanted, {at_mixed});
  batch.add(normed_gradient_, gradients.front());

  std::vector<StageTrace> traces;
  auto next = gradients.begin() + 1;
  for (const Stage& stage : inner_stages) {
    StageTrace& trace = traces.emplace_back(tape.inputs.at(stage.readers.front()));
    for (std::size_t i = 0; i < stage.readers.size(); ++i) {
      trace.gradients.push_back(next++->contiguous());
    }
  }
  traces.push_back({.input = mixed.detach(), .gradients = {at_writer}});
  return traces;
}

void BackwardPass::finish() {
  routing_.add_router_gradient(normed_, normed_gradient_);
  add_norm_gradient(model_, tokens_, stream_, norm_, normed_gradient_, gradient_);
}

}  // namespace bitwright
