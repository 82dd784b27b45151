#include <deque>

#include "base/memory.h"
#include "base/random.h"
#include "base/utf8.h"
#include "pipeline/run/recording.h"
#include "pipeline/run/run.h"
#include "pipeline/workspace/scratch.h"
#include "pipeline/workspace/work_key.h"
#include "pipeline/workspace/writer_sink.h"
#include "report/interop/experts.h"
#include "target/stored_model.h"

namespace bitwright {
namespace {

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

std::int64_t statistics_tokens(const Prepared& run, const Rung& rung, bool on_text,
                               Progress& progress) {
  if (run.text && (on_text || run.is_weighed(rung) || run.cache_planner))
    return run.text->statistics.tokens();
  const QuantizeOptions& options = run.request.options;
  const bool asks_for_text = !options.calibration.empty() || options.tokens ||
                             (options.seq_len && !run.text) || run.request.settings.effort == "max";
  if (run.request.method.rounding != Rounding::Gptq && asks_for_text) {
    progress.warn("this run uses no text; add --rounding gptq to calibrate");
  }
  return 0;
}

Listener passing_to(Journal& journal) {
  return {.step = [&journal](auto... arguments) { journal.step(arguments...); },
          .note = [&journal](const std::string& text) { journal.note(text); },
          .warning = [&journal](const std::string& text) { journal.warn(text); }};
}

// One size on its way into its files. It keeps its own warnings, for its record.
class SizeWriter {
 public:
  SizeWriter(const Prepared& run, const Plan& plan, const Output& output, std::size_t index)
      : run_(run),
        plan_(plan),
        rounding_{.codecs = plan.assignment(),
                  .units = run.target->scale_sets(),
                  .importances = run.importances},
        journal_(passing_to(run.journal)),
        is_file_(output.is_file()),
        size_{plan.record, output.folder(), output.staged()} {
    if (run.request.is_ladder()) size_.model = size_.folder /= std::to_string(index);
    size_.record.tokens.statistics =
        statistics_tokens(run, plan.rung, rounds_on_text(run, plan), journal_);
  }

  SizeToRound open() {
    const bool leads = run_.context.ranks.leads();
    if (leads) fs::create_directories(size_.folder);
    const Destination destination{.folder = size_.folder,
                                  .file_name = is_file_ ? "" : size_name(run_, plan_) + ".gguf",
                                  .preset = size_.record.preset.value_or("")};
    writer_ =
        leads ? run_.target->create(destination, rounding_.codecs) : std::make_unique<NoWriter>();
    sink_ = std::make_unique<WriterSink>(*run_.target, *writer_);
    return {rounding_, *sink_, journal_};
  }

  [[nodiscard]] Json save() const {
    return {{"sink", sink_->save()}, {"warnings", journal_.warnings()}};
  }

  void restore(const Json& saved) {
    sink_->restore(saved.at("sink"));
    for (const std::string warning : saved.at("warnings")) journal_.warn(warning);
  }

  WrittenSize finish(const RoundingReport& report, const std::vector<double>& layer_seconds) {
    Record& record = size_.record;
    writer_->finish();
    run_.context.ranks.wait();
    if (run_.context.ranks.leads()) {
      record_rounding(plan_.catalog, report, layer_seconds, record);
      record_files();
    }
    for (const std::string& warning : journal_.warnings()) {
      if (std::ranges::count(record.warnings, warning) == 0) record.warnings.push_back(warning);
    }
    return std::move(size_);
  }

 private:
  void record_files() {
    Record& record = size_.record;
    if (record.is_gguf()) record.file = as_utf8(find_gguf(size_.model).value_or("").filename());
    if (!record.experts) return;
    if (const auto warning = cold_experts_warning(*record.experts, record.tokens.statistics))
      journal_.warn(*warning);
  }

  const Prepared& run_;
  const Plan& plan_;
  RoundingPlan rounding_;
  Journal journal_;
  bool is_file_;
  WrittenSize size_;
  std::unique_ptr<Writer> writer_;
  std::unique_ptr<WriterSink> sink_;
};

}  // namespace

std::uint64_t files_key(const Prepared& run, const Costs& costs, const Plan& plan) {
  Json types = Json::array();
  for (const auto& [role, codec] : plan.assignment()) types.push_back(codec.name);
  const TargetOptions& target = run.request.target;
  return work_key(
      run.context, run.engine->identity(), run.request.method,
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
       size_name(run, plan),
       run.request.options.kv_bits.value_or(0),
       run.request.chat_template,
       run.origin.repository.value_or(""),
       run.origin.fields,
       target.model_name,
       run.request.options.repo,
       run.request.options.quantized_by,
       run.request.options.imatrix.empty() ? Json()
                                           : file_stamps({&run.request.options.imatrix, 1})});
}

bool rounds_on_text(const Prepared& run, const Plan& plan) {
  return rounds_on_text(run, plan.rung, run.target->needs_ranges(plan.assignment()));
}

Written write(const Prepared& run, const Costs& costs, std::span<const Plan> plans,
              const Output& output, bool first) {
  const Method& method = run.request.method;
  std::deque<SizeWriter> writers;
  std::uint64_t key = 0;
  for (const Plan& plan : plans) {
    writers.emplace_back(run, plan, output, writers.size());
    key = keyed_bits({key, files_key(run, costs, plan)});
  }
  release_freed_memory();

  const auto save = [&](Json& values, const fs::path& /*folder*/) {
    for (const SizeWriter& writer : writers) values["writers"].push_back(writer.save());
    values["files"] = output.sizes();
    run.scratch.set_kept(true);
  };
  Written written{.savepoints = open_savepoints(run, output, first, key, save)};
  if (!written.savepoints.found()) output.clear();
  std::vector<SizeToRound> sizes;
  sizes.reserve(writers.size());
  for (SizeWriter& writer : writers) sizes.push_back(writer.open());
  if (const auto& saved = written.savepoints.found()) {
    run.journal.note(
        fmt::format("resuming the rounding after layer {}", saved->values.at("done").get<int>()));
    for (std::size_t i = 0; i < writers.size(); ++i)
      writers[i].restore(saved->values.at("writers").at(i));
  }

  std::vector<RoundingReport> reports;
  if (rounds_on_text(run, plans.front())) {
    reports = run.engine->round(run.context, sizes, run.text->statistics, run.text->check, method,
                                costs.statistics->folder(), written.savepoints, run.journal);
  } else {
    reports.push_back({round_data_free(run.context, run.weights(), sizes[0].plan, method.rounding,
                                       sizes[0].sink, written.savepoints, run.journal)});
  }
  const std::vector<double> layer_seconds = run.journal.layer_seconds();
  for (std::size_t i = 0; i < writers.size(); ++i)
    written.sizes.push_back(writers[i].finish(reports.at(i), layer_seconds));
  return written;
}

}  // namespace bitwright
