#pragma once

// How a path, or the head, reads the stream.

#include "model/model.h"
#include "model/tokens.h"

namespace bitwright {

/// An RMS norm; with several streams, also their mix. With no `weight`, the stream is read as it
/// is.
struct Norm {
  Tensor weight;
  Tensor down;  ///< this and the next two are StreamMix's, and undefined with one stream
  Tensor up;
  Tensor inject;
};

Norm read_norm(const Model& model, const std::optional<Role>& role);

/// Of rows that hold all streams, each stream by itself, in float32.
Tensor normalize_each(const Model& model, const Tensor& streams, const Tensor& weight);

/// What is read from some rows of the stream, in the model's type.
Tensor normed_rows(const Model& model, const Norm& norm, const Tensor& rows);

/// What those rows gain from the `output` of a path that read them so. Only with several streams.
Tensor injected(const Model& model, const Norm& norm, const Tensor& rows, const Tensor& output);

Tensor normed_stream(const Model& model, const Tokens& tokens, const Tensor& stream,
                     const Norm& norm);

/// The gradient at the norm's input, from the one at its output, added to `sum`.
void add_norm_gradient(const Model& model, const Tokens& tokens, const Tensor& stream,
                       const Norm& norm, const Tensor& at_output, const Tensor& sum);

}  // namespace bitwright
