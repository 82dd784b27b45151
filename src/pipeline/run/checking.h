#pragma once

#include "pipeline/engine/engine.h"

namespace bitwright {

/// --seq-len or its default, within what the engine can run.
std::int64_t window_length(const Engine& engine, std::optional<std::int64_t> seq_len,
                           Progress& progress);

/// Refuses, by id and spelling, a token that the embedding has no row for.
void check_token_ids(const NamedWeights& source, const Tokenizer& tokenizer,
                     const Windows& windows);

}  // namespace bitwright
