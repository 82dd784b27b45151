#include "base/memory.h"
#include "base/utf8.h"
#include "distil/distil.h"
#include "pipeline/run/recording.h"
#include "pipeline/run/run.h"
#include "pipeline/workspace/scratch.h"
#include "pipeline/workspace/work_key.h"
#include "pipeline/workspace/writer_sink.h"
#include "report/interop/experts.h"
#include "target/stored_model.h"

namespace bitwright {
namespace {

bool will_distil(const Prepared& run, const RoundingPlan& plan) {
  if (!run.request.method.distil) return false;
  const std::string_view obstacle =
      obstacle_to_distilling(run.source->architecture(), plan, text_to_distil(*run.text));
  if (!obstacle.empty())
    run.journal.warn(fmt::format("there is no distillation, since {}", obstacle));
  return obstacle.empty();
}

// A later size or rounding finds this run's own savepoint of the one before, which is no news.
Savepoints open_savepoints(const Prepared& run, const Output& output, bool first, std::uint64_t key,
                           Savepoints::Fill fill) {
  const fs::path folder = run.scratch.path() / "rounding";
  const bool left = first && fs::exists(folder);
  Savepoints savepoints(folder, key, std::move(fill), run.context.ranks);
  if (const auto& saved = savepoints.found();
      saved && !output.return_to(saved->values.at("files"))) {
    savepoints.clear();
    run.journal.note("the rounding that an earlier run saved has lost a file; rounding again");
  } else if (left && !saved) {
    run.journal.note(fmt::format("the rounding that an earlier run saved cannot be used, since {}",
                                 why_unusable(run.context, run.scratch.path())));
  }
  mark_conditions(run.context, run.scratch.path());
  return savepoints;
}

std::int64_t statistics_tokens(const Prepared& run, const Rung& rung, bool on_text) {
  if (run.text && (on_text || run.is_weighed(rung) || run.cache_planner))
    return run.text->statistics.tokens();
  const Method& method = run.request.method;
  const QuantizeOptions& options = run.request.options;
  if (method.rounding != Rounding::Gptq && (!options.calibration.empty() || options.tokens ||
                                            (options.seq_len && !run.text) || method.rescore)) {
    run.journal.warn("this run uses no text; add --rounding gptq to calibrate");
  }
  return 0;
}

void resume(const Savepoints::Saved& saved, WriterSink& sink, Journal& journal) {
  journal.note(
      fmt::format("resuming the rounding after layer {}", saved.values.at("done").get<int>()));
  sink.restore(saved.values.at("sink"));
  for (const std::string warning : saved.values.at("warnings")) journal.warn(warning);
}

void record_files(const Prepared& run, const Output& output, Record& record) {
  if (record.is_gguf()) record.file = as_utf8(find_gguf(output.staged()).value_or("").filename());
  if (!record.experts) return;
  if (const auto warning = cold_experts_warning(*record.experts, record.tokens.statistics))
    run.journal.warn(*warning);
}

}  // namespace

std::uint64_t files_key(const Prepared& run, const Costs& costs, const Plan& plan) {
  Json types = Json::array();
  for (const auto& [role, codec] : plan.assignment()) types.push_back(codec.name);
  const TargetOptions& target = run.request.target;
  return work_key(run.context, *run.source, run.request.method,
                  {types,
                   costs.statistics->key(),
                   run.text ? Json(run.text->check.ids) : Json(),
                   plan.record.bytes,
                   run.target->plain_config(),
                   target.format,
                   target.file_name,
                   target.runtime,
                   target.tensor_parallel,
                   target.fp8_cache,
                   target.vision,
                   target.shard_bytes.value_or(0),
                   run.request.method.distil,
                   size_name(run, plan),
                   run.request.options.kv_bits.value_or(0),
                   run.request.chat_template,
                   run.origin.repository.value_or(""),
                   run.origin.fields,
                   target.model_name,
                   run.request.options.repo,
                   run.request.options.quantized_by});
}

Written write(const Prepared& run, const Costs& costs, const Plan& plan, const Output& output,
              bool first) {
  const Context& context = run.context;
  const Source& source = *run.source;
  const Method& method = run.request.method;
  const RoundingPlan rounding{.codecs = plan.assignment(), .units = run.target->scale_sets()};
  const bool on_text = rounds_on_text(run, plan.rung, run.target->needs_ranges(rounding.codecs));
  Record record = plan.record;
  record.tokens.statistics = statistics_tokens(run, plan.rung, on_text);
  release_freed_memory();

  std::optional<WriterSink> sink;
  std::optional<HeldModel> held;  // stands before the sink until it is distilled
  const fs::path held_folder = run.scratch.path() / "held";
  Savepoints savepoints = open_savepoints(run, output, first, files_key(run, costs, plan),
                                          [&](Json& values, const fs::path&) {
                                            if (held) held->sync();
                                            values["sink"] = sink->save();
                                            values["files"] = output.sizes();
                                            values["warnings"] = run.journal.warnings();
                                            run.scratch.set_kept(true);
                                          });
  if (!savepoints.found()) {
    output.clear();
    fs::remove_all(held_folder);
  }
  const Destination destination{.folder = output.folder(),
                                .file_name = output.is_file() ? "" : size_name(run, plan) + ".gguf",
                                .preset = record.preset.value_or("")};
  const std::unique_ptr<Writer> writer = context.ranks.leads()
                                             ? run.target->create(destination, rounding.codecs)
                                             : std::make_unique<NoWriter>();
  TensorSink* first_sink = &sink.emplace(*run.target, *writer);
  if (on_text && will_distil(run, rounding) && context.ranks.leads())
    first_sink = &held.emplace(source, rounding, held_folder, *sink);
  if (const auto& saved = savepoints.found()) resume(*saved, *sink, run.journal);

  const RoundingReport report =
      on_text ? round_calibrated(context, source, rounding, run.text->statistics, run.text->check,
                                 method, costs.statistics->folder(), *first_sink, savepoints,
                                 run.journal)
              : RoundingReport{round_data_free(context, source, rounding, method.rounding, *sink,
                                               savepoints, run.journal)};
  const std::vector<double> layer_seconds = run.journal.layer_seconds();
  if (held) {
    const Windows windows = text_to_distil(*run.text);
    const auto [before, after] =
        distil(context, *held, report.weights, windows, method.seed, run.journal);
    record.distillation = {.tokens = windows.tokens(), .kl_before = before, .kl_after = after};
  }
  writer->finish();
  context.ranks.wait();
  if (context.ranks.leads()) {
    record_rounding(plan.catalog, report, layer_seconds, record);
    record_files(run, output, record);
  }
  return {std::move(record), std::move(savepoints)};
}

}  // namespace bitwright
