#include "model/norm.h"

#include "model/fused.h"

namespace bitwright {

Norm read_norm(const Model& model, const std::optional<Role>& role) {
  Norm norm{.weight = model.read_if(role)};
  if (!role || model.architecture.streams == 1) return norm;
  const StreamMix mix = stream_mix_of(role->kind);
  norm.down = model.read({role->layer, mix.down});
  norm.up = model.read({role->layer, mix.up});
  if (mix.inject) norm.inject = model.read({role->layer, *mix.inject});
  return norm;
}

Tensor normalize_each(const Model& model, const Tensor& streams, const Tensor& weight) {
  const Model wide{model.context, model.architecture, model.weights};
  const std::int64_t hidden = model.architecture.hidden;
  return wide.normalize(streams.unflatten(-1, {-1, hidden}), weight.view({-1, hidden})).flatten(-2);
}

Tensor normed_rows(const Model& model, const Norm& norm, const Tensor& rows) {
  if (!norm.weight.defined()) return rows;
  if (!norm.down.defined()) return model.normalize(rows, norm.weight);
  const std::int64_t streams = model.architecture.streams;
  const Tensor z = normalize_each(model, rows, norm.weight);
  const Tensor shares =
      apply_matrix(at::silu(apply_matrix(z, norm.down) / streams), norm.up).sigmoid();
  return (shares * z).unflatten(1, {streams, -1}).mean(1).to(model.type);
}

Tensor injected(const Model& model, const Norm& norm, const Tensor& rows, const Tensor& output) {
  const Tensor logits = apply_matrix(normalize_each(model, rows, norm.weight), norm.inject);
  const Tensor gains = 2 * (logits / model.architecture.streams).sigmoid();
  return (gains.unsqueeze(2) * output.unsqueeze(1)).flatten(1);
}

Tensor normed_stream(const Model& model, const Tokens& tokens, const Tensor& stream,
                     const Norm& norm) {
  Tensor normed =
      token_zeros(model.context, {stream.size(0), model.architecture.hidden}, model.type);
  for (const Batch& batch : tokens.batches)
    batch.take(normed).copy_(normed_rows(model, norm, batch.take(stream)));
  return normed;
}

void add_norm_gradient(const Model& model, const Tokens& tokens, const Tensor& stream,
                       const Norm& norm, const Tensor& at_output, const Tensor& sum) {
  const Tensor& weight = norm.weight;
  if (norm.down.defined()) {
    for (const Batch& batch : tokens.batches) {
      const Tensor x = batch.take(stream).to(at::kFloat).detach().requires_grad_();
      const Tensor y = normed_rows(model, norm, x);
      batch.add(sum, torch::autograd::grad({y}, {x}, {batch.take(at_output).to(y.dtype())})[0]);
    }
    return;
  }
  if (!weight.defined()) {
    for (const Batch& batch : tokens.batches) batch.add(sum, batch.take(at_output));
    return;
  }
  for (const Batch& batch : tokens.batches) {
    add_rms_norm_gradient(batch.take(stream), weight, model.architecture.norm_epsilon,
                          batch.take(at_output), batch.take(sum));
  }
}

}  // namespace bitwright
