#pragma once

// What the runtimes do for Llama, which several families borrow.

#include "family/parts/decoder.h"
#include "target/gguf/rope.h"
#include "target/mlx/config.h"

namespace bitwright {

/// AutoTokenizer takes Mistral's files as they are, and its tekken.json first.
inline constexpr TokenizerRule kMistralTokenizer{.overrides = true, .prefers_tekken = true};

/// The keys of experts, if there are any, and of rope.
void describe_plain(gguf::Keys& keys);

/// With experts or without.
gguf::Graph llama_graph();

/// For Formats::gguf and MlxClass::configure.
std::vector<gguf::Graph> llama_graphs(const Source& source);
void configure_llama(mlx::Draft& draft);

/// For a graph that takes a head's width to be the hidden size over the heads.
void require_usual_heads(gguf::Graph& graph, const Architecture& model);

/// For a graph that calls the norm before the MLP post_attention_norm.
void place_post_attention_norm(const Source& source, Role role, Place& place);

/// For a graph that requires output.weight.
void require_own_head(gguf::Graph& graph, const Architecture& model);

/// full_attention_period, for a class that finds its first full layer by it and so needs one.
int period_for_mlx(const Architecture& model);

/// For a class that reads rope_parameters alone, with the growth of queries.
void set_growing_rope(mlx::Draft& draft);

}  // namespace bitwright
