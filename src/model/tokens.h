#pragma once

#include <functional>

#include "model/device.h"

namespace bitwright {

/// Zeros with a row for each token. In a frugal run on the CPU they lie in a file, and stay out of
/// memory as long as they are reached through Batch or for_each_stretch alone. On a GPU that
/// spills, their pages move to the host by themselves.
Tensor token_zeros(const Context& context, at::IntArrayRef sizes, at::ScalarType type = at::kFloat);

/// If `all` is such a file, drops the pages of every one that its run has.
void release_spilled(const Tensor& all);

/// Calls `body` with successive rows of such a tensor, and the number of the first.
void for_each_stretch(const Tensor& all,
                      const std::function<void(const Tensor& rows, std::int64_t first)>& body);

/// all *= factor
void scale_tokens(const Tensor& all, const Tensor& factor);

/// The float32 length of each row.
Tensor token_lengths(const Tensor& all);

/// The first two parts are the halves of the statistics' text. Codecs are tried under the Hessian
/// of the first, and scored on the others.
enum class Part : std::uint8_t { Fitted, Scored, HeldOut };

/// Tokens of one part of the text that pass through a branch together: whole sequences, or those
/// routed to an expert, padded with repeats whose gain is 0.
struct Batch {
  Part part = Part::Fitted;
  std::int64_t length = 0;  ///< of each sequence
  std::int64_t first = 0;
  std::int64_t count = 0;  ///< without the padding

  Tensor rows;   ///< int64: each token's place; undefined unless routed, as are the next two
  Tensor gains;  ///< the router's weight on the expert's output
  Tensor slots;  ///< int64: where Routing keeps that gain

  [[nodiscard]] bool gives_statistics() const { return part != Part::HeldOut; }

  /// This batch's rows of a tensor that has one row a token.
  [[nodiscard]] Tensor take(const Tensor& all) const;
  [[nodiscard]] std::vector<Tensor> take(const std::vector<Tensor>& several) const;

  /// The same for token weights, with 0 for the padding.
  [[nodiscard]] Tensor take_weights(const Tensor& all) const;

  /// Adds `values` to those rows.
  void add(const Tensor& all, const Tensor& values) const;

  /// Adds `factor` x gain x a branch's `output` to those rows of the stream.
  void add_output(const Tensor& stream, const Tensor& output, double factor) const;
};

/// The text of a pass: its parts, end to end. It holds only the `share` of what it is given.
struct Tokens {
  /// In one part.
  Tokens(const Context& context, const Windows& text, Share share = {});

  /// In all three.
  Tokens(const Context& context, const Windows& statistics, const Windows& held_out, Share share);

  /// The tokens in the parts before this one.
  [[nodiscard]] std::int64_t start_of(Part part) const;

  [[nodiscard]] std::int64_t size() const { return ids.size(0); }

  Tensor ids;        ///< int64 [tokens]
  Tensor sequences;  ///< int64 [tokens]: the number of each token's window
  Tensor places;     ///< int64 [tokens]: where each is in the whole text; kept by the CPU
  std::vector<Batch> batches;

 private:
  struct Pick;
  void lay_out(const Context& context, std::initializer_list<Pick> parts);
};

}  // namespace bitwright
