#include "pipeline/run/checking.h"

#include <algorithm>

#include "base/error.h"
#include "text/tokenizer.h"

namespace bitwright {
namespace {

constexpr std::int64_t kDefaultWindow = 512;

Evaluation evaluation_of(const Fidelity& fidelity) {
  if (!fidelity.divergence) return {.hidden_error = fidelity.hidden_error};
  const Divergence& divergence = *fidelity.divergence;
  return {.hidden_error = fidelity.hidden_error,
          .kl = divergence.kl,
          .kl_error = divergence.kl_error,
          .kl_p99 = divergence.kl_p99,
          .top1 = divergence.top1,
          .ear = divergence.ear,
          .perplexity = divergence.perplexity,
          .source_perplexity = divergence.source_perplexity};
}

}  // namespace

std::int64_t window_length(const Source& source, std::optional<std::int64_t> seq_len,
                           Progress& progress) {
  // The passes attend to every position, which an indexer does only up to its top-k.
  const Architecture& model = source.architecture();
  const bool sparse = model.indexer().top_k > 0 && model.indexer().top_k < model.context;
  const std::int64_t most = sparse ? model.indexer().top_k : model.context;
  if (seq_len > most) {
    progress.warn(fmt::format("--seq-len is cut to the {} of {} tokens",
                              sparse ? "sparse-attention indexer's top-k" : "model's context",
                              most));
  }
  return std::min(seq_len.value_or(kDefaultWindow), most);
}

void check_token_ids(const Source& source, const Tokenizer& tokenizer, const Windows& windows) {
  const std::int64_t rows = source.shape(kEmbedding).rows;
  for (const std::int32_t id : windows.ids) {
    if (id < rows) continue;
    refuse(
        "the text uses token {} ({:?}), but the embedding has only {} rows; the tokenizer does not "
        "match the weights",
        id, tokenizer.vocabulary().tokens.at(id).text, rows);
  }
}

std::vector<Evaluation> evaluate_stored(const Context& context, const Source& source,
                                        std::span<const std::unique_ptr<StoredModel>> models,
                                        const Windows& windows, Progress& progress,
                                        Products products) {
  std::vector<Candidate> candidates;
  for (const auto& weights : models) {
    candidates.push_back({.weights = weights.get(),
                          .inputs = weights->input_roundings(),
                          .half = weights->runs_in_half(),
                          .half_inputs = weights->half_inputs()});
  }
  std::vector<Evaluation> evaluations;
  for (const Fidelity& fidelity :
       evaluate(context, source, candidates, windows, progress, products)) {
    evaluations.push_back(evaluation_of(fidelity));
  }
  return evaluations;
}

}  // namespace bitwright
