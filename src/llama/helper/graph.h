#pragma once

// A model's graph for one window, taken out of llama.cpp so that any of its nodes can be computed
// for any window, in memory that bitwright lays out.

#include <ggml-cpp.h>

#include <cstddef>

#include "library.h"

namespace bitwright::llama {

class Graph {
 public:
  /// Has llama.cpp build the graph for this window, and computes none of it.
  Graph(llama_model* model, const std::vector<std::int32_t>& window, int threads);

  [[nodiscard]] const std::vector<Node>& nodes() const { return nodes_; }

  /// One spot for each node.
  void place(std::byte* arena, std::vector<Spot> spots);

  /// Gives each lane the inputs of its window. `ids` has them end to end.
  void start(const std::vector<std::int32_t>& ids, const std::vector<std::int64_t>& lanes);

  /// Clears the window's `blanks`, and computes `nodes` in order. Those that are `held` are copied
  /// from its leader, if that is another.
  void run(const std::vector<std::int32_t>& nodes, const std::vector<std::int32_t>& blanks,
           const std::vector<std::int32_t>& held, Follower window);

 private:
  [[nodiscard]] std::byte* address(std::int32_t node, std::int64_t lane) const;
  void compute(const std::vector<std::int32_t>& nodes, std::int64_t lane);

  llama_model* model_;
  std::size_t length_;
  int threads_;
  std::vector<Node> nodes_;
  std::vector<ggml_tensor> tensors_;  // copies, which point at each other
  std::vector<std::vector<std::byte>> constants_;
  ggml_backend_ptr cpu_;
  std::byte* arena_ = nullptr;
  std::vector<Spot> spots_;
};

}  // namespace bitwright::llama
