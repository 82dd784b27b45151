#include "model/stream.h"

#include <cmath>
#include <numbers>

#include "model/matmul.h"
#include "model/ngram_memory.h"

namespace bitwright {
namespace {

/// Each layer's own input is (its part of the second table + a normed projection of the stream)
/// over the root of 2.
class LayerInputs {
 public:
  explicit LayerInputs(const Model& model)
      : model_(model),
        projection_((model.read({.kind = Kind::LayerInputProjection}) /
                     std::sqrt(model.architecture.hidden))
                        .to(model.type)),
        norm_(model.read({.kind = Kind::LayerInputNorm}) / std::numbers::sqrt2) {}

  /// [tokens, layers, width]
  [[nodiscard]] Tensor projected(const Tensor& stream) const {
    const Tensor all = apply_matrix(stream.to(model_.type), projection_);
    return model_.normalize(all.unflatten(1, {model_.architecture.layers, -1}), norm_);
  }

  [[nodiscard]] double table_multiplier() const {
    return std::sqrt(model_.architecture.layer_input) / std::numbers::sqrt2;
  }

 private:
  const Model& model_;
  Tensor projection_;
  Tensor norm_;
};

Tensor rows_of(const Model& model, Role table, const Tokens& tokens) {
  return model.mix_rows(table, tokens.ids.unsqueeze(1),
                        at::ones({tokens.size(), 1}, on_device(model.context)));
}

Norm unweighted(const Model& model) { return {at::ones(1, on_device(model.context))}; }

// Every stream starts as the embedding.
Stream spread(const Model& model, const Tokens& tokens, const Tensor& rows) {
  const Architecture& architecture = model.architecture;
  Stream stream{token_zeros(model.context, {tokens.size(), architecture.stream_width()})};
  for (const Batch& batch : tokens.batches)
    batch.take(stream.values).copy_(batch.take(rows).repeat({1, architecture.streams}));
  for (int layer = 0; layer < architecture.layers; ++layer) {
    if (architecture.memory_in(layer) != nullptr)
      stream.sides[{layer, Kind::NgramTable}] = recalled_rows(model, layer, tokens);
  }
  return stream;
}

// From the gradient at the streams, or at the normed rows, to that at the rows.
Tensor gradient_at_rows(const Model& model, const Tokens& tokens, const Tensor& gradient) {
  const Architecture& architecture = model.architecture;
  if (architecture.streams == 1 && !architecture.normed_embedding) return gradient;
  Tensor sum = token_zeros(model.context, {tokens.size(), architecture.hidden});
  if (architecture.normed_embedding) {
    add_norm_gradient(model, tokens, rows_of(model, kEmbedding, tokens), unweighted(model),
                      gradient, sum);
    return sum;
  }
  for (const Batch& batch : tokens.batches)
    batch.add(sum, batch.take(gradient).unflatten(1, {architecture.streams, -1}).sum(1));
  return sum;
}

}  // namespace

Stream start_stream(const Model& model, const Tokens& tokens) {
  const bool two_tables = model.architecture.layer_input > 0;
  return start_stream(model, tokens, rows_of(model, kEmbedding, tokens),
                      two_tables ? rows_of(model, kLayerEmbedding, tokens) : Tensor());
}

Stream start_stream(const Model& model, const Tokens& tokens, const Tensor& rows,
                    const Tensor& layer_rows) {
  const Architecture& architecture = model.architecture;
  scale_tokens(rows, at::scalar_tensor(architecture.embedding_multiplier));
  if (architecture.streams > 1) return spread(model, tokens, rows);
  if (architecture.normed_embedding) {
    for (const Batch& batch : tokens.batches)
      batch.take(rows).copy_(
          normalize_each(model, batch.take(rows), at::ones(architecture.hidden, rows.options())));
  }
  Stream stream{.values = rows};
  if (!layer_rows.defined()) return stream;
  const LayerInputs inputs(model);
  const Tensor all = token_zeros(
      model.context, {architecture.layers, tokens.size(), architecture.layer_input}, model.type);
  for (const Batch& batch : tokens.batches) {
    const Tensor projected = inputs.projected(batch.take(stream.values));
    batch.take(all.transpose(0, 1))
        .copy_(batch.take(layer_rows).view(projected.sizes()) * inputs.table_multiplier() +
               projected);
  }
  for (int layer = 0; layer < architecture.layers; ++layer) {
    stream.sides[{layer, Kind::LayerEmbedding}] = all[layer];
  }
  return stream;
}

TableGradients table_gradients(const Model& model, const Tokens& tokens, Stream gradient) {
  const Architecture& architecture = model.architecture;
  Tensor layer_rows;
  if (architecture.layer_input > 0) {
    layer_rows = token_zeros(
        model.context, {tokens.size(), architecture.layers * architecture.layer_input}, model.type);
    const LayerInputs inputs(model);
    const Tensor stream = model.embed(tokens.ids);
    std::vector<Tensor> layers(architecture.layers);
    for (int layer = 0; layer < architecture.layers; ++layer) {
      layers[layer] = gradient.sides.at({layer, Kind::LayerEmbedding});
    }
    for (const Batch& batch : tokens.batches) {
      const Tensor all = at::stack(batch.take(layers), 1);
      const Tensor x = batch.take(stream).detach().requires_grad_();
      batch.add(gradient.values, torch::autograd::grad({inputs.projected(x)}, {x}, {all})[0]);
      batch.take(layer_rows).copy_(all.flatten(1) * inputs.table_multiplier());
    }
  }
  scale_tokens(gradient.values, at::scalar_tensor(architecture.embedding_multiplier));
  return {gradient_at_rows(model, tokens, gradient.values), layer_rows};
}

SideFlow take_side(const Branch& branch, const Sides& sides, const Batch& batch) {
  return {.taken = branch.takes ? batch.take(sides.at(*branch.takes)) : Tensor()};
}

Tensor mix(const LoadedBranch& loaded, const Tensor& normed, Sides& sides, const Batch& batch,
           Tap& tap) {
  const Branch& branch = loaded.branch();
  SideFlow side = take_side(branch, sides, batch);
  Tensor mixed = loaded.mixed(batch.take(normed), batch.length, tap, &side);
  if (branch.leaves) {
    Tensor& all = sides[*branch.leaves];  // a new one, since copies of the stream may share the old
    if (batch.first == 0)
      all = token_zeros(loaded.model().context, {normed.size(0), side.left.size(1)},
                        side.left.scalar_type());
    batch.take(all).copy_(side.left);
  }
  return mixed;
}

}  // namespace bitwright
