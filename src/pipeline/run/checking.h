#pragma once

#include <memory>
#include <span>

#include "base/context.h"
#include "base/progress.h"
#include "base/windows.h"
#include "eval/evaluate.h"
#include "report/record.h"
#include "target/stored_model.h"

namespace bitwright {

/// --seq-len or its default, within the model's context and its indexer's top-k.
std::int64_t window_length(const Source& source, std::optional<std::int64_t> seq_len,
                           Progress& progress);

class Tokenizer;

/// Refuses, by id and spelling, a token that the embedding has no row for.
void check_token_ids(const Source& source, const Tokenizer& tokenizer, const Windows& windows);

/// Compares stored models with their source.
std::vector<Evaluation> evaluate_stored(const Context& context, const Source& source,
                                        std::span<const std::unique_ptr<StoredModel>> models,
                                        const Windows& windows, Progress& progress,
                                        Products products = Products::Exact);

}  // namespace bitwright
