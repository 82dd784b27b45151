#include "traced/statistics.h"

#include "model/fused.h"
#include "round/factor.h"

namespace bitwright {
namespace {

Role key_of(std::size_t stage) { return {.layer = static_cast<int>(stage)}; }

}  // namespace

// Every later norm divides by the length of the stream, so what is written to a loud token's counts
// for little. Without that, upstream correction ruins a matrix to mend one such token's drift.
Tensor row_weights(const Lanes& lanes, const llama::Stage& stage, Rows rows) {
  Tensor weights = at::ones({std::ssize(rows)}, on_device(lanes.context()));
  const llama::Use& use = stage.uses.front();
  if (rows.empty() || !(stage.gains || use.stream)) return weights;
  lanes.for_each_batch(rows, [&](Rows batch, std::int64_t first) {
    Tensor values = lanes.outputs(stage.gains ? *stage.gains : *use.stream, batch);
    if (!stage.gains) values.add_(lanes.outputs(use.output, batch), use.factor);
    weights.narrow(0, first, std::ssize(batch)).copy_(values.square_().sum(1));
  });
  if (stage.gains) return weights;
  const Tensor usual = weights.log().mean().exp().clamp_min(1e-30);  // the geometric mean
  return usual / weights.clamp_min(usual / 4);
}

bool pools(const Lanes& lanes, const llama::Stage& stage) {
  return stage.choices && lanes.schedule().nodes[stage.input].sizes[1] == 1;
}

std::vector<Row> pooled_rows(const Lanes& lanes, const llama::Stage& stage,
                             const std::vector<std::vector<Row>>& by_slice) {
  const std::int64_t used = lanes.schedule().nodes[*stage.choices].sizes[0];
  std::vector<Row> rows;
  for (const std::vector<Row>& own : by_slice) {
    std::ranges::copy_if(own, std::back_inserter(rows),
                         [&](const Row& row) { return row.output % used == 0; });
  }
  std::ranges::sort(rows, {}, [](const Row& row) { return std::pair(row.lane, row.output); });
  return rows;
}

Hessian hessian_of(const Lanes& lanes, const llama::Stage& stage, Rows rows) {
  const Tensor weights = row_weights(lanes, stage, rows);
  Gram gram(lanes.context(), lanes.schedule().nodes[stage.input].sizes[0]);
  lanes.for_each_batch(rows, [&](Rows batch, std::int64_t first) {
    gram.add(weighted(lanes.inputs(stage, batch), weights.narrow(0, first, std::ssize(batch)))
                 .to(lanes.type()));
  });
  return {gram.take(), effective_tokens({}, weights)};
}

void keep_hessian(const WorkFolder& work, std::size_t stage, const Hessian& hessian) {
  work.save(Kept::Hessian, key_of(stage), hessian.matrix);
  work.save(Kept::TokenWeights, key_of(stage), at::full({1}, hessian.tokens));
}

// Each use counts alike, however loud its input is.
Hessian kept_hessian(const WorkFolder& work, const Lanes& lanes, Role role) {
  const std::int64_t cols = lanes.weights().shape(role).cols;
  Hessian sum;
  for (std::size_t i = 0; i < lanes.schedule().stages.size(); ++i) {
    if (std::ranges::count(lanes.schedule().stages[i].uses, role, &llama::Use::role) == 0 ||
        !work.has(Kept::Hessian, key_of(i)))
      continue;
    const Tensor own = work.load(Kept::Hessian, key_of(i), {cols, cols});
    own.div_(own.trace().clamp_min(1e-30));
    sum.matrix = sum.matrix.defined() ? sum.matrix.add_(own) : own;
    sum.tokens += work.load(Kept::TokenWeights, key_of(i)).item<double>();
  }
  return sum;
}

}  // namespace bitwright
