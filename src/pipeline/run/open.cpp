#include "family/registry.h"
#include "pipeline/options/goals.h"
#include "pipeline/run/provenance.h"
#include "pipeline/run/recording.h"
#include "pipeline/run/run.h"
#include "pipeline/workspace/scratch.h"
#include "plan/names.h"

namespace bitwright {
namespace {

// A plan or costs that name no multi-token-prediction layer were made without those, and hold so.
Source open_source(const Request& request, const fs::path& folder) {
  Source source = view_for(Source(folder, identify), request.target);
  if (request.target.mtp || !(request.plan || request.costs)) return source;
  std::set<std::string> named;
  if (request.plan) {
    for (const auto& [name, type] : request.plan->tensors) named.insert(matrix_key(name));
  } else {
    for (const CostUnit& unit : request.costs->table.units)
      named.insert(matrix_key(unit.members.front()));
  }
  const auto is_named_mtp = [&](const auto& entry) {
    return entry.first.layer >= source.architecture().layers &&
           named.contains(matrix_key(entry.second.label()));
  };
  if (source.architecture().mtp_layers == 0 || std::ranges::any_of(source.tensors(), is_named_mtp))
    return source;
  SourceOptions options = source.options();
  options.keep_mtp = false;
  return source.with(options);
}

std::unique_ptr<Engine> open_engine(const Setting& setting, const ModelFolder& model) {
  const Request& request = setting.request;
  if (model.gguf.empty()) return checkpoint_engine(open_source(request, model.path));
  std::optional<std::int64_t> window;
  // To trace a model, llama.cpp reads all of it.
  if (request.runs_model() && model.download_bytes == 0 && !request.options.dry_run)
    window = request.options.seq_len.value_or(kDefaultWindow);
  return gguf_engine(model.gguf, request.options.resources, replaced_keys(request), window,
                     setting.journal);
}

/// A model with no language head has no KL.
Score score_for(const Request& request, const NamedWeights& source) {
  if (source.checkpoint() == nullptr) return Score::Probes;
  return request.options.score.empty() && !source.extent().has_head ? Score::RelativeMse
                                                                    : request.score;
}

void check_fit(const Opened& run) {
  if (run.request.costs && run.request.costs->selection) {
    refuse("a selection table is planned from without a model; drop MODEL or --costs");
  }
  const Source* source = run.weights().checkpoint();
  if (!run.request.options.vision.empty() && (source == nullptr || source->wrapper() == nullptr)) {
    run.journal.warn("this model has no vision tower, so --vision does nothing");
  }
  if (run.request.quality && !run.weights().extent().has_head) {
    refuse("this model has no head, so --{} has nothing to measure", run.request.settings.goal);
  }
  if (run.score != Score::RelativeMse && !run.weights().extent().has_head) {
    refuse("this model has no head, so it has no KL to predict; use --score relative-mse");
  }
}

}  // namespace

Opened open_model(const Setting& setting, const ModelFolder& model) {
  const QuantizeOptions& options = setting.request.options;
  std::unique_ptr<Engine> engine = open_engine(setting, model);
  Opened run{setting, origin_of(options, model, setting.journal), std::move(engine)};
  const Source* source = run.weights().checkpoint();
  run.score = score_for(run.request, run.weights());
  run.target = run.engine->make_target(credited(run.request.target, run.origin), run.journal);
  run.work = options.dry_run ? run.scratch.path()
                             : work_parent(options.resources.work, run.scratch.path());
  run.record.settings = run.request.settings;
  if (source != nullptr) {
    for (const std::string& warning : source->warnings()) run.journal.warn(warning);
  }
  check_fit(run);
  if (options.kv_bits) {
    run.cache_planner.emplace(run.checkpoint().architecture(), *options.kv_bits,
                              run.target->float_type(kFinalNorm));
  }
  if (source != nullptr) record_tower(*source, *run.target, run.record, run.journal);
  if (!options.imatrix.empty() && run.request.method.rounding == Rounding::Gptq) {
    run.journal.warn(
        "this run rounds on text, which tells more than an imatrix; to round by that alone, add "
        "--rounding search");
  }
  if (!options.imatrix.empty())
    run.importances = read_importances(options.imatrix, run.weights(), *run.target, run.journal);
  if (!run.writes) return run;
  if (model.download_bytes == 0 && !options.dry_run)
    run.origin.fingerprint = fingerprint_of(run.weights());
  run.record.origin = run.origin;
  if (const CacheNeed need = cache_need(run.request, *run.engine); need.bytes > 0)
    run.record.cache_need = need;
  return run;
}

}  // namespace bitwright
