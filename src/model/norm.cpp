#include "model/norm.h"

#include "model/matmul.h"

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

// With y = w x r and r = (mean x^2 + eps)^-1/2, and u = w dy: dx = r u - r^3 x mean(x u).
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

}  // namespace bitwright
