#pragma once

#include "model/loaded_branch.h"
#include "model/tokens.h"

namespace bitwright {

/// Tensors with a row for each token, in the model's type.
using Sides = std::map<SideKey, Tensor>;

/// What passes from one block to the next. A block writes only the sides that it leaves.
struct Stream {
  Tensor values;  ///< float32 [tokens, hidden]
  Sides sides;
};

/// The stream before the first layer.
Stream start_stream(const Model& model, const Tokens& tokens);

/// The same from the tokens' rows of each table. `layer_rows` is undefined if there is only one.
Stream start_stream(const Model& model, const Tokens& tokens, const Tensor& rows,
                    const Tensor& layer_rows);

/// Gradients at the tokens' rows of the two tables.
struct TableGradients {
  Tensor rows;
  Tensor layer_rows;
};

/// From the gradient at the stream before the first layer, which it takes over.
TableGradients table_gradients(const Model& model, const Tokens& tokens, Stream gradient);

/// A batch's part of what `branch` takes.
SideFlow take_side(const Branch& branch, const Sides& sides, const Batch& batch);

/// LoadedBranch::mixed for one batch of the normed stream, with the sides taken and left.
Tensor mix(const LoadedBranch& loaded, const Tensor& normed, Sides& sides, const Batch& batch,
           Tap& tap);

/// The stream after a norm, in the model's type; with an undefined `weight`, the stream as it is.
Tensor normed_stream(const Model& model, const Tokens& tokens, const Tensor& stream,
                     const Tensor& weight);

/// The gradient at that norm's input, from the one at its output, added to `sum`.
void add_norm_gradient(const Model& model, const Tokens& tokens, const Tensor& stream,
                       const Tensor& weight, const Tensor& at_output, const Tensor& sum);

}  // namespace bitwright
