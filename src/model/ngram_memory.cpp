#include "model/ngram_memory.h"

#include <cmath>

#include "base/parallel.h"
#include "model/matmul.h"
#include "model/recurrence.h"

namespace bitwright {
namespace {

class LoadedMemory {
 public:
  LoadedMemory(const Model& model, const Block& block)
      : model_(model), spacing_(block.memory->order()) {
    for (const Kind kind : {Kind::NgramKey, Kind::NgramValue, Kind::NgramKeyNorm,
                            Kind::NgramQueryNorm, Kind::NgramOutputNorm, Kind::NgramConvolution})
      tensors_[kind] = model.read({block.layer(), kind});
  }

  [[nodiscard]] Tensor gain(const Tensor& streams, const Tensor& recalled,
                            std::int64_t length) const {
    constexpr double kLeastScore = 1e-6;
    const std::int64_t hidden = model_.architecture.hidden;
    const Tensor e = recalled.to(at::kFloat);
    const Tensor keys = normed(apply_matrix(e, tensors_.at(Kind::NgramKey)), Kind::NgramKeyNorm);
    const Tensor scores =
        (keys * normed(streams, Kind::NgramQueryNorm)).unflatten(1, {-1, hidden}).sum(2, true) /
        std::sqrt(hidden);
    const Tensor gates = (scores.sign() * scores.abs().clamp_min(kLeastScore).sqrt()).sigmoid();
    const Tensor gated =
        (gates * apply_matrix(e, tensors_.at(Kind::NgramValue)).unsqueeze(1)).flatten(1);
    const Tensor mixed = convolve(normed(gated, Kind::NgramOutputNorm).unflatten(0, {-1, length}),
                                  tensors_.at(Kind::NgramConvolution), spacing_);
    return gated + at::silu(mixed).flatten(0, 1);
  }

 private:
  [[nodiscard]] Tensor normed(const Tensor& streams, Kind weight) const {
    return normalize_each(model_, streams, tensors_.at(weight));
  }

  const Model& model_;
  std::int64_t spacing_;
  std::map<Kind, Tensor> tensors_;
};

}  // namespace

std::vector<TableRow> hashed_rows(const Model& model, int layer, const Tokens& tokens,
                                  const Batch& batch) {
  const NgramMemory& memory = *model.architecture.memory_in(layer);
  const auto part = [&](std::int64_t number) {
    return Role{.layer = layer, .kind = Kind::NgramTable, .part = static_cast<int>(number)};
  };
  std::vector<std::int64_t> starts;
  for (std::int64_t row = 0; row < memory.rows;
       row += model.weights.shape(part(std::ssize(starts) - 1)).rows)
    starts.push_back(row);
  const Tensor ids = to_host(batch.take(tokens.ids));
  std::vector<TableRow> found;
  for (std::int64_t first = 0; first < batch.count; first += batch.length) {
    for (const std::int64_t row :
         memory.rows_of(elements<std::int64_t>(ids).subspan(first, batch.length))) {
      const auto start = std::ranges::upper_bound(starts, row) - 1;
      found.push_back({part(start - starts.begin()), row - *start});
    }
  }
  return found;
}

Tensor read_table_rows(const Model& model, const std::vector<TableRow>& rows) {
  model.context.check_stop();
  const std::int64_t width = model.weights.shape(rows.front().part).cols;
  const Tensor values = at::empty({std::ssize(rows), width});
  const std::span all = elements(values);
  parallel_for(std::ssize(rows), [&](std::int64_t i) {
    model.weights.read(rows[i].part, rows[i].row, all.subspan(i * width, width));
  });
  return to_device(model.context, values);
}

Tensor recalled_rows(const Model& model, int layer, const Tokens& tokens) {
  const NgramMemory& memory = *model.architecture.memory_in(layer);
  Tensor all =
      token_zeros(model.context, {tokens.size(), memory.hashes() * memory.width}, model.type);
  for (const Batch& batch : tokens.batches) {
    const Tensor rows = read_table_rows(model, hashed_rows(model, layer, tokens, batch));
    batch.take(all).copy_(rows.view({batch.count, -1}));
  }
  return all;
}

void add_memory(const Model& model, const Block& block, const Tokens& tokens,
                const Stream& stream) {
  if (!block.memory) return;
  const LoadedMemory memory(model, block);
  const Tensor& recalled = stream.sides.at({block.layer(), Kind::NgramTable});
  for (const Batch& batch : tokens.batches)
    batch.add(stream.values,
              memory.gain(batch.take(stream.values), batch.take(recalled), batch.length));
}

void add_memory_gradient(const Model& model, const Block& block, const Tokens& tokens,
                         const Stream& input, Stream& gradient) {
  const LoadedMemory memory(model, block);
  const SideKey key{block.layer(), Kind::NgramTable};
  const Tensor& recalled = input.sides.at(key);
  const Tensor& at_recalled = gradient.sides[key] =
      token_zeros(model.context, recalled.sizes(), model.type);
  for (const Batch& batch : tokens.batches) {
    const Tensor x = batch.take(input.values).to(at::kFloat).detach().requires_grad_();
    const Tensor e = batch.take(recalled).detach().requires_grad_();
    const auto found = torch::autograd::grad({memory.gain(x, e, batch.length)}, {x, e},
                                             {batch.take(gradient.values)});
    batch.add(gradient.values, found[0]);
    batch.add(at_recalled, found[1]);
  }
}

}  // namespace bitwright
