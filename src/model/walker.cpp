#include "model/walker.h"

#include "model/ngram_memory.h"

namespace bitwright {

namespace {

// A mixture's later experts are read when their turn comes, so that memory does not grow with them.
std::vector<Role> first_matrices(const Model& model, const Block& block) {
  std::vector<Role> roles;
  for (const Path& path : block.paths) {
    const Branch first = path.first_branch(model.weights);
    for (const Stage& stage : first.stages)
      roles.insert(roles.end(), stage.readers.begin(), stage.readers.end());
  }
  return roles;
}

// Has the disk read a block's matrices while the one before is computed.
std::future<void> prefetch(const Weights& weights, const Block& block) {
  constexpr std::int64_t kMostWeights = 1 << 30;  // more could push itself out of the cache
  std::vector<Role> roles;
  std::int64_t count = 0;
  for (const Path& path : block.paths) {
    for (const Branch& branch : path.branches(weights)) {
      for (const Stage& stage : branch.stages) {
        for (const Role role : stage.readers) {
          count += weights.shape(role).size();
          if (count <= kMostWeights) roles.push_back(role);
        }
      }
    }
  }
  return std::async(std::launch::async, [&weights, roles] {
    for (const Role role : roles) weights.prefetch(role);
  });
}

}  // namespace

void walk(const Model& model, Direction direction, std::string_view stage, Progress& progress,
          const std::function<void(const Block&)>& visit, const Milestones& milestones) {
  const Architecture& architecture = model.architecture;
  std::vector<Block> blocks = architecture.blocks();
  if (direction == Direction::Backward) std::ranges::reverse(blocks);
  int done = milestones.done;
  std::erase_if(blocks, [&](const Block& block) {
    return (direction == Direction::Forward ? block.layer()
                                            : architecture.layers - 1 - block.layer()) < done;
  });
  progress.step(stage, "layer", done, architecture.layers);
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    std::future<void> fetching;
    if (i + 1 < blocks.size()) {
      fetching = prefetch(model.weights, blocks[i + 1]);
      // On the CPU, converting them would only take threads from the products.
      if (model.context.device.is_gpu()) model.read_ahead(first_matrices(model, blocks[i + 1]));
    }
    visit(blocks[i]);
    // An expert that got no token was never asked for.
    for (const Role role : first_matrices(model, blocks[i])) model.coming.erase(role);
    if (i + 1 == blocks.size() || blocks[i + 1].layer() != blocks[i].layer()) {
      ++done;
      if (milestones.reached) milestones.reached(done);
      progress.step(stage, "layer", done, architecture.layers);
    }
  }
}

std::vector<Tensor> path_sums(const Model& model, const Block& block, const Tensor& stream) {
  if (!model.architecture.sums_apart(block)) return {stream};
  std::vector<Tensor> sums(block.paths.size());
  for (Tensor& sum : sums)
    sum = token_zeros(model.context, {stream.size(0), model.architecture.hidden});
  return sums;
}

void run_path(const Model& model, const Path& path, const Tokens& tokens, Stream& stream,
              const Tensor& sum, Tap& tap) {
  const Tensor normed = normed_stream(model, tokens, stream.values, read_norm(model, path.norm));
  const Routing routing(model, path, tokens, stream.values, normed);
  for (const Branch& branch : path.branches(model.weights)) {
    const std::vector<Batch> batches = routing.batches(branch);
    if (batches.empty()) continue;
    const LoadedBranch loaded(model, branch, read_parameters(model, branch));
    for (const Batch& batch : batches) {
      const Tensor mixed = mix(loaded, normed, stream.sides, batch, tap);
      batch.add_output(sum, loaded.project(branch.writer(), mixed, tap),
                       model.architecture.residual_multiplier);
    }
  }
}

BlockOutput::BlockOutput(const Model& model, const Block& block)
    : model_{model.context, model.architecture, model.weights},
      of_block_(model.read_if(block.post_norm)) {
  for (const Path& path : block.paths) of_paths_.push_back(model.read_if(path.post_norm));
  if (model.architecture.streams > 1) of_streams_ = read_norm(model, block.paths.front().norm);
}

Tensor BlockOutput::apply(const std::vector<Tensor>& sums, const Tensor& rows) const {
  if (of_streams_.inject.defined()) return injected(model_, of_streams_, rows, sums.front());
  Tensor total;
  for (std::size_t i = 0; i < sums.size(); ++i) {
    const Tensor part = of_paths_[i].defined() ? model_.normalize(sums[i], of_paths_[i]) : sums[i];
    total = i == 0 ? part : total + part;
  }
  return model_.normalize(total, of_block_, model_.architecture.post_norm_epsilon);
}

void end_block(const Model& model, const Block& block, const Tokens& tokens,
               const std::vector<Tensor>& sums, const Tensor& stream) {
  if (model.architecture.sums_apart(block)) {
    const BlockOutput output(model, block);
    for (const Batch& batch : tokens.batches)
      batch.add(stream, output.apply(batch.take(sums), batch.take(stream)));
  }
  if (block.scale) scale_tokens(stream, model.read(*block.scale));
}

void run_block(const Model& model, const Block& block, const Tokens& tokens, Stream& stream,
               Tap& tap) {
  add_memory(model, block, tokens, stream);
  const std::vector<Tensor> sums = path_sums(model, block, stream.values);
  for (std::size_t i = 0; i < sums.size(); ++i)
    run_path(model, block.paths[i], tokens, stream, sums[i], tap);
  end_block(model, block, tokens, sums, stream.values);
}

}  // namespace bitwright
