#pragma once

#include "model/loaded_branch.h"
#include "model/norm.h"

namespace bitwright {

/// Tensors with a row for each token, in the model's type.
using Sides = std::map<SideKey, Tensor>;

/// What passes from one block to the next. A block writes only the sides that it leaves.
struct Stream {
  Tensor values;  ///< float32 [tokens, streams x hidden]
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

}  // namespace bitwright
