#pragma once

// What DeepSeek-V3 and its descendants share: latent attention, a shared expert and leading dense
// layers.

#include "family/parts/experts.h"
#include "target/compressed/runtime_limits.h"
#include "target/gguf/rope.h"
#include "target/mlx/config.h"

namespace bitwright {

/// What a family's config class in transformers assumes for an absent key.
struct LatentDefaults {
  std::int64_t query_rank = 0;
  std::int64_t rank = 512;
  std::int64_t key_width = 0;
  std::int64_t value_width = 0;
};

/// Also makes `model.attention` agree with it.
LatentAttention read_latent(const Config& config, const LatentDefaults& defaults,
                            Architecture& model);

/// Refuses a latent attention that the indexer's families do not have.
Indexer read_indexer(const Config& config, const LatentAttention& latent, std::int64_t heads);

/// `mlp_layer_types`, where the config has that.
std::vector<bool> read_mlp_layer_types(const Config& config, std::vector<bool> absent);

Sublayer latent_sublayer(const Config& config, const LatentAttention& latent);

/// With DeepSeek-V3's extras. Where `indexed` is false, a layer shares the indexer before it.
Blueprint latent_decoder(const Config& config, const Architecture& model,
                         const LatentAttention& latent, const std::vector<bool>& sparse,
                         const std::vector<bool>& indexed = {});

/// The K for which a graph multiplies scores by (the rope's magnitude x (1 + K ln(factor)))^2.
float yarn_log_multiplier(const Architecture& model);

/// For the graphs after deepseek2, which take the rope's magnitude from that gain.
void add_later_rope(gguf::Keys& keys);

void add_indexer(gguf::Keys& keys);

/// With the limits that all these graphs have.
gguf::Graph latent_graph(std::string_view name, const Architecture& model);

/// The newer llama.cpp runs the indexer, and puts its queries and keys through a Hadamard matrix.
void require_running_indexer(gguf::Graph& graph, const Architecture& model);

/// latent_graph, for a graph that knows the models with no low-rank query by their sizes.
gguf::Graph deepseek2_graph(const Architecture& model);
std::vector<gguf::Graph> deepseek2_graphs(const Source& source);

void set_latent_sizes(mlx::Draft& draft);

/// The limits of DeepSeek-V3's experts in mlx-lm.
void set_deepseek_experts(mlx::Draft& draft);

void configure_deepseek(mlx::Draft& draft);
void set_indexer(mlx::Draft& draft);

void serve_deepseek(Serving& serving);

}  // namespace bitwright
