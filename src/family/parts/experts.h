#pragma once

// The parts that families with experts are put together from.

#include "family/parts/decoder.h"
#include "target/gguf/graph.h"

namespace bitwright {

inline constexpr int kMaxExperts = 1 << 14;

/// Experts in a module list, each with the projections of a dense MLP.
inline constexpr ExpertLayout kListedExperts{.router = "mlp.gate.weight",
                                             .gate = "mlp.experts.{}.gate_proj.weight",
                                             .up = "mlp.experts.{}.up_proj.weight",
                                             .down = "mlp.experts.{}.down_proj.weight"};

/// Experts as transformers holds them in memory.
inline constexpr ExpertLayout kStackedExperts{.router = "mlp.gate.weight",
                                              .gate = "mlp.experts.gate_up_proj",
                                              .down = "mlp.experts.down_proj"};

/// Mixtral's.
inline constexpr ExpertLayout kNumberedExperts{.router = "block_sparse_moe.gate.weight",
                                               .gate = "block_sparse_moe.experts.{}.w1.weight",
                                               .up = "block_sparse_moe.experts.{}.w3.weight",
                                               .down = "block_sparse_moe.experts.{}.w2.weight"};

/// What a family's config class in transformers assumes for an absent key.
struct ExpertDefaults {
  std::int64_t count = 8;
  std::int64_t used = 2;
  std::int64_t width = 2048;  ///< this and the rest are for read_sigmoid_experts
  double multiplier = 1;
  std::int64_t groups = 1;
  std::int64_t groups_used = 1;
};

/// Softmax routing over experts of this width.
Experts read_experts(const Config& config, std::int64_t width, ExpertDefaults defaults = {});

/// DeepSeek-V3's keys: a shared expert, a scale, and groups. The scoring is left to the caller.
Experts read_grouped_experts(const Config& config, ExpertDefaults defaults);

/// The same with its sigmoid.
Experts read_sigmoid_experts(const Config& config, ExpertDefaults defaults);

/// True for the layers with experts: all but the first `first_k_dense_replace`.
std::vector<bool> read_sparse_layers(const Config& config, int layers, std::int64_t absent);

/// The second half of a layer, with the shared expert, if there is one, in the module `shared`.
Sublayer expert_sublayer(const Experts& experts, std::string_view shared = "mlp.shared_experts");

/// That, or else the config's MLP.
Sublayer sparse_or_dense(const Architecture& model, bool sparse);

/// DeepSeek-V3's layouts, selection bias and multi-token prediction, with this attention.
void add_deepseek_extras(Blueprint& blueprint, const Sublayer& attention);

/// For Formats::spell_out.
void spell_out_experts(const Architecture& model, nlohmann::json& config, const char* count_key);
void spell_out_grouped_experts(const Architecture& model, nlohmann::json& config);
void spell_out_sigmoid_experts(const Architecture& model, nlohmann::json& config);

/// For a graph that has experts in every layer, and always normalizes their weights.
void require_plain_experts(gguf::Graph& graph, const Architecture& model);

bool dense_layers_lead(const Architecture& model);
inline constexpr std::string_view kLateDenseLayer = "a dense layer after one with experts";

}  // namespace bitwright
