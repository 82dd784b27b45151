#pragma once

#include <functional>
#include <string_view>

#include "base/progress.h"
#include "target/gguf/graph.h"
#include "target/gguf/header.h"

namespace bitwright::gguf {

/// Adds keys under a graph's name.
class Keys {
 public:
  Keys(Metadata& all, const Graph& own, const Source& of, Progress& to)
      : metadata(all), graph(own), source(of), model(of.architecture()), progress(to) {}

  [[nodiscard]] std::string name(std::string_view key) const;

  void count(std::string_view key, std::int64_t value) { metadata.add_count(name(key), value); }
  void real(std::string_view key, double value) { metadata.add_real(name(key), value); }
  void flag(std::string_view key, bool value) { metadata.add_flag(name(key), value); }
  void flags(std::string_view key, const std::vector<bool>& values) {
    metadata.add_flags(name(key), values);
  }

  /// One number if all layers agree, and otherwise a list.
  void by_layer(std::string_view key, const std::function<std::int64_t(int layer)>& value_in);

  Metadata& metadata;
  const Graph& graph;
  const Source& source;
  const Architecture& model;
  Progress& progress;
};

/// How many experts there are, how many are used, and their width.
void add_experts(Keys& keys);

/// Their scoring, scale and groups, the shared expert and the dense layers that come first.
void add_routing(Keys& keys);

/// The keys that describe the model, apart from its tokenizer and its types.
Metadata model_metadata(const Graph& graph, const Source& source, std::string_view name,
                        Progress& progress);

}  // namespace bitwright::gguf
