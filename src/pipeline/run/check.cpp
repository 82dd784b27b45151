#include <array>

#include "base/memory.h"
#include "pipeline/run/checking.h"
#include "pipeline/run/run.h"

namespace bitwright {

Record check(const Prepared& run, Written written, const Output& output) {
  Record record = std::move(written.record);
  const std::array models{open_stored_model(output.staged(), *run.source)};
  const std::uintmax_t apart =
      run.target->writes_projector()
          ? fs::file_size(projector_path(output.folder() / run.request.target.file_name))
          : 0;
  const std::int64_t bytes = models[0]->bytes() + static_cast<std::int64_t>(apart);
  if (bytes != record.bytes) fail("wrote {} bytes of weights, but planned {}", bytes, record.bytes);
  if (run.text) {
    release_freed_memory();
    record.evaluation =
        evaluate_stored(run.context, *run.source, models, run.text->check, run.journal).front();
    record.tokens.check = run.text->check.tokens();
    if (const Windows& builtin = run.text->builtin_check; builtin.tokens() > 0)
      record.builtin_evaluation =
          evaluate_stored(run.context, *run.source, models, builtin, run.journal).front();
  }
  run.context.ranks.wait();
  if (run.request.quality)
    written.savepoints.clear();  // another rounding's files may take these ones' place
  record.warnings = run.journal.warnings();
  return record;
}

std::optional<std::vector<CacheLayer>> plan_cache(const Prepared& run, const Output& output) {
  if (!run.cache_planner) return std::nullopt;
  const Windows windows = first_tokens(run.text->statistics, run.request.method.replay_tokens);
  const auto model = open_stored_model(output.staged(), *run.source);
  std::vector<CacheLayer> layers =
      run.cache_planner->plan(run.context, *model, windows, run.work, run.journal);
  write_cache_config(output.folder(), layers);
  return layers;
}

}  // namespace bitwright
