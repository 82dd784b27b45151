#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/progress.h"
#include "family/source.h"

namespace bitwright::gguf {

/// What llama.cpp computes for one value of general.architecture. It ignores, in silence, the keys
/// of whatever is false here.
struct Graph {
  std::string_view name;
  bool adjacent_pairs = false;  ///< rope turns rows 2j and 2j + 1 of a head, not j and j + half
  bool head_norms = false;      ///< norms on queries and keys, which it then requires
  bool all_biases = false;      ///< on the attention output and the MLP, besides q, k and v
  bool any_head_size = false;   ///< heads x head_dim may differ from the hidden size
  bool rope_divisors = false;   ///< reads the tensor rope_freqs.weight
  bool multipliers = false;     ///< of the embedding, residuals, attention and logits
  bool dense = true;            ///< runs a model without experts
  bool experts = false;         ///< without `latent`: in every layer, by a normalized softmax
  bool latent = false;          ///< latent attention, with DeepSeek's routing and a shared expert
  bool indexer = false;         ///< in every layer
  bool classifier = false;      ///< scores a text by its last token, and takes their softmax
  bool gemma = false;      ///< windows with their own rope, GELU, post norms and a scaled embedding
  bool exclusive = false;  ///< computes what is special to its own family, and serves no other
};

/// Null for an architecture that we do not know.
const Graph* find_graph(std::string_view name);

/// Whether the family's graph in llama.cpp b9222 loads so many multi-token-prediction layers. Its
/// converter keeps them then.
bool loads_mtp(const Architecture& model, int layers);

/// The family's own graph, or another if only that one computes what `source` does.
/// Throws InputError with the reason if there is none.
const Graph& choose_graph(const Source& source, Progress& progress);

/// Where the rows of one tensor go. Each entry of a bias counts as a row.
class RowOrder {
 public:
  RowOrder() = default;
  RowOrder(const Graph& graph, const Architecture& architecture, Role role);

  /// How many of `count` adjacent rows can be moved in one piece.
  [[nodiscard]] std::int64_t run(std::int64_t count) const { return head_ == 0 ? count : 1; }

  /// The file's row for a row of the source.
  [[nodiscard]] std::int64_t operator()(std::int64_t row) const;

 private:
  std::int64_t head_ = 0;  // 0 if no row moves
};

}  // namespace bitwright::gguf
