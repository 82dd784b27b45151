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

/// Whether a graph reads rope_freqs.weight.
enum class Divisors : std::uint8_t { Never, IfPresent, Always };

/// What llama.cpp computes for one value of general.architecture, as it bears on one model. It
/// ignores, in silence, whatever is not granted here.
struct Graph {
  std::string_view name;
  std::vector<std::string_view> aliases;  ///< under which other tools write the same tensors
  /// Adds the keys that follow the common sizes, and those of rope.
  void (*describe)(Keys& keys) = nullptr;
  /// Changes the usual place of a tensor, whose name is relative to its block.
  void (*place)(const Architecture& model, Role role, Place& place) = nullptr;

  bool adjacent_pairs = false;  ///< rope turns rows 2j and 2j + 1 of a head, not j and j + half
  Divisors divisors = Divisors::Never;
  std::set<Kind> biases;
  bool windows = false;
  bool tiles_value_heads = false;  ///< see Weights::tiles_value_heads
  bool classifier = false;         ///< scores a text by its last token, and takes their softmax
  bool merges_pieces = false;      ///< has a tokenizer for SentencePiece's tokens with BPE's merges
  int mtp_layers = 0;              ///< the most that it loads
  std::vector<Constant> constants;

  std::string obstacle;  ///< the first thing that the model has and the graph does not compute

  void require(bool holds, std::string_view otherwise) {
    if (!holds && obstacle.empty()) obstacle = otherwise;
  }
};

/// The family's graphs, its own first. Refuses a family that has none.
std::vector<Graph> graphs_of(const Source& source);

/// The first that computes what `source` does. Throws InputError with the reason if there is none.
Graph choose_graph(const Source& source, Progress& progress);

}  // namespace bitwright::gguf
