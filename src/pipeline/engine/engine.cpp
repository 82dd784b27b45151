#include "pipeline/engine/engine.h"

namespace bitwright {

Evaluation evaluation_of(const Divergence& divergence) {
  Evaluation evaluation{.kl = divergence.kl,
                        .kl_error = divergence.kl_error,
                        .kl_p99 = divergence.kl_p99,
                        .top1 = divergence.top1,
                        .ear = divergence.ear,
                        .perplexity = divergence.perplexity,
                        .source_perplexity = divergence.source_perplexity,
                        .kl_second_half = divergence.kl_second_half};
  if (!divergence.kl_by_kind.empty()) evaluation.kl_by_kind = divergence.kl_by_kind;
  return evaluation;
}

Json file_stamps(std::span<const fs::path> files) {
  Json stamps = Json::object();
  for (const fs::path& file : files) {
    const auto changed = fs::last_write_time(file).time_since_epoch().count();
    const auto name = std::hash<std::string>()(fs::canonical(file).string());
    stamps[std::to_string(name)] = {fs::file_size(file), static_cast<std::int64_t>(changed)};
  }
  return stamps;
}

}  // namespace bitwright
