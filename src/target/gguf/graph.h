#pragma once

#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/progress.h"
#include "target/places.h"

namespace bitwright::gguf {

class Keys;

/// An F32 vector that a graph wants and that no role supplies.
struct Constant {
  std::string name;
  std::vector<float> values;
};

/// Builds of llama.cpp, by age. Files are tested in the first and the last.
enum class Release : std::uint8_t { B9222, B11556, Newer };

/// Whether a graph reads rope_freqs.weight.
enum class Divisors : std::uint8_t { Never, IfPresent, Always };

/// What llama.cpp computes for one value of general.architecture, as it bears on one model. It
/// ignores, in silence, whatever is not granted here.
struct Graph {
  std::string_view name;
  std::vector<std::string_view> aliases;  ///< under which other tools write the same tensors
  Release since = Release::B9222;
  /// Adds the keys that follow the common sizes, and those of rope.
  void (*describe)(Keys& keys) = nullptr;
  /// Changes the usual place of a tensor, whose name is relative to its block.
  void (*place)(const Source& source, Role role, Place& place) = nullptr;
  /// A layer's feed_forward_length, where that is not the width of its dense MLP or the config's.
  std::int64_t (*feed_forward)(const Architecture& model, int layer) = nullptr;
  bool marks_attention = false;  ///< it knows the other layers by a head_count_kv of 0

  bool adjacent_pairs = false;  ///< rope turns rows 2j and 2j + 1 of a head, not j and j + half
  Divisors divisors = Divisors::Never;
  bool yarn_betas = false;   ///< it reads their keys
  bool rounds_ramp = false;  ///< published models have truncate = false, so that is only warned of
  std::set<Kind> biases;
  bool windows = false;
  bool tiles_value_heads = false;  ///< see Weights::tiles_value_heads
  bool classifier = false;         ///< scores a text by its last token, and takes their softmax
  bool merges_pieces = false;      ///< has a tokenizer for SentencePiece's tokens with BPE's merges
  int mtp_layers = 0;              ///< the most that it loads
  bool rotates = false;            ///< takes prism.hadamard
  std::vector<Constant> constants;

  std::string obstacle;  ///< the first thing that the model has and the graph does not compute

  void require(bool holds, std::string_view otherwise) {
    if (!holds && obstacle.empty()) obstacle = otherwise;
  }
};

/// "llama.cpp b9222"
std::string_view release_name(Release release);

/// The family's graphs, its own first. Refuses a family that has none.
std::vector<Graph> graphs_of(const Source& source);

/// The first that computes what `source` does. Throws InputError with the reason if there is none.
Graph choose_graph(const Source& source, Progress& progress);

}  // namespace bitwright::gguf
