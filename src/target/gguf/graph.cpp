#include "target/gguf/graph.h"

#include "base/error.h"
#include "target/formats.h"
#include "target/gguf/rope.h"

namespace bitwright::gguf {
namespace {

void check_classifier(Graph& graph, const Source& source) {
  if (!source.has(kScore)) return;
  const Classifier& classifier = source.architecture().classifier;
  graph.require(graph.classifier, "a classifier or reward head");
  graph.require(!classifier.by_token, "a score for each token");
  graph.require(
      classifier.chooses_one,
      "a reward, or scores that are not one choice among labels, since it takes their softmax");
}

// Adds the limits that all graphs share.
void complete(Graph& graph, const Source& source) {
  const Architecture& model = source.architecture();
  check_classifier(graph, source);
  if (model.experts.count > 512) graph.since = Release::Newer;
  graph.require(model.experts.count <= 1024, "more than 1024 experts");
  for (const auto& [role, tensor] : source.tensors()) {
    if (role.bias && !graph.biases.contains(role.kind))
      graph.require(false, "the tensor " + tensor.name);
  }
  if (std::vector<float> divisors = rope_divisors(graph, model); !divisors.empty()) {
    graph.require(graph.divisors != Divisors::Never,
                  "this rope scaling (only linear, and yarn with its default ramp)");
    graph.constants.push_back({std::string(kRopeDivisorsName), std::move(divisors)});
  }
}

}  // namespace

std::string_view release_name(Release release) {
  if (release == Release::B11556) return "llama.cpp b11556";
  return release == Release::B9222 ? "llama.cpp b9222" : "llama.cpp f5e6915c2 (2026-11-23)";
}

std::vector<Graph> graphs_of(const Source& source) {
  const auto describe = formats_of(source).gguf;
  if (describe == nullptr) {
    refuse("llama.cpp has no architecture for {} models; choose another --format",
           source.family().name);
  }
  return describe(source);
}

Graph choose_graph(const Source& source, Progress& progress) {
  std::vector<Graph> graphs = graphs_of(source);
  const Graph& own = graphs.front();
  if (source.architecture().mtp_layers > own.mtp_layers) {
    refuse("{}'s {} loads {} multi-token-prediction layer; use --mtp strip",
           release_name(own.since), own.name, own.mtp_layers > 0 ? "only one" : "no");
  }
  std::string reason;
  for (Graph& graph : graphs) {
    complete(graph, source);
    if (!graph.obstacle.empty()) {
      reason = fmt::format("llama.cpp's {} does not support {}", own.name, own.obstacle);
      continue;
    }
    if (!reason.empty())
      progress.note(fmt::format("{}, so the file is written as {}", reason, graph.name));
    return graph;
  }
  refuse("{}; choose another --format", reason);
}

}  // namespace bitwright::gguf
