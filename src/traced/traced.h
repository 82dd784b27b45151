#pragma once

// The passes over a GGUF source. llama.cpp gives the graph and computes all of it but the matrices'
// products, so nothing here knows an architecture. Each does what its namesake does for a
// checkpoint.

#include "eval/evaluate.h"
#include "llama/schedule.h"
#include "measure/measure.h"
#include "round/round_model.h"

namespace bitwright {

struct TracedModel {
  const NamedWeights& weights;
  llama::Launch launch;
};

llama::Matrices matrices_of(const NamedWeights& weights);

/// How measuring cuts up the statistics' text: into short windows, from the first half of each.
struct ProbeText {
  std::int64_t length = 0;
  std::int64_t windows = 0;
  std::int64_t probed = 0;  ///< the first so many carry the probes, and the rest give H
  std::int64_t probes = 0;  ///< that go through the model together
};

ProbeText probe_text(std::int64_t windows, std::int64_t length, const Method& method);

/// The most rows of a matrix that are in memory at once.
std::int64_t rows_at_once(const Device& device, std::int64_t cols);

/// The tokens whose logits the check holds together.
std::int64_t logits_at_once(const NamedWeights& weights, std::int64_t length);

/// Predicts the KL of each codec from forward passes alone.
Damage measure_by_probes(const Context& context, const TracedModel& model, const Menus& menus,
                         const Windows& statistics, const Method& method, const fs::path& work,
                         Savepoints& savepoints, Progress& progress);

std::vector<RoundingReport> round_traced(const Context& context, const TracedModel& model,
                                         std::span<const SizeToRound> sizes,
                                         const Windows& statistics, const Method& method,
                                         const fs::path& work, Savepoints& savepoints,
                                         Progress& progress);

/// As llama.cpp itself runs the source and each file, on its GPUs if it has some and `may_use_gpu`.
std::vector<Divergence> evaluate_in_llama(const TracedModel& model, std::span<const fs::path> files,
                                          const Windows& windows, bool may_use_gpu,
                                          Progress& progress);

}  // namespace bitwright
