#include <algorithm>
#include <vector>

#include "eval/evaluate.h"
#include "model/machine.h"
#include "pipeline/dry_run.h"
#include "pipeline/job.h"
#include "pipeline/ladder.h"
#include "pipeline/resources.h"
#include "plan/quality.h"
#include "report/card.h"
#include "report/views.h"
#include "target/side_files.h"

namespace bitwright {
namespace {

Record write_once(Job& job, const Output& output) {
  job.write(output);
  job.verify(output);
  return job.record();
}

/// Leaves the smallest file that passed in `output`.
Record meet_quality(Job& job, const Quality& quality, const Output& output, Progress& progress) {
  std::vector<Attempt> attempts;
  std::optional<Record> best;
  const fs::path aside = output.scratch().path() / "aside";
  while (is_worth_trying(quality, attempts, job.record().bytes)) {
    Record record = write_once(job, output);
    const Evaluation evaluation = record.evaluation.value_or(Evaluation{});
    const double figure =
        (quality.measure == Quality::Measure::Kl ? evaluation.kl : evaluation.ear).value_or(0);
    attempts.push_back(
        {record.bytes, total_cost(record.costs, record.choice()).value_or(0), figure});
    progress.note(fmt::format("rounding {}: {} bytes give {}", attempts.size(), record.bytes,
                              quality.describe(figure)));
    if (quality.is_met_by(figure)) {
      best = std::move(record);
      output.move_to(aside);
    }
    output.clear();
    const std::optional<double> aim = next_aim(quality, attempts);
    if (!aim) break;
    job.choose_within(*aim);
  }
  if (!best) {
    output.scratch().set_kept(false);
    const Attempt nearest = std::ranges::min(
        attempts, {}, [&](const Attempt& attempt) { return quality.loss(attempt.measured); });
    fail("no plan reached {}: the best was {}, with {} bytes; {}", quality.describe(quality.bound),
         quality.describe(nearest.measured), nearest.bytes,
         attempts.size() < kMaxRoundings ? "allow wider --types, or relax the target"
                                         : "give a larger --size in its place");
  }
  output.take_back(aside);
  best->attempts = attempts;
  return *best;
}

/// Refuses whatever can be told without reading a weight.
Forecast look_ahead(Job& job, Output& output, const Request& request, const ModelFolder& model) {
  if (job.writes_projector()) output.expect_projector();
  const Forecast forecast = job.prepare();
  if (!output.ranks().leads()) return forecast;
  check_disks(forecast, output.scratch().path(), job.work());
  if (request.target.format != Format::Gguf && !request.is_ladder()) {
    output.expect_model(
        model.path,
        forecast.bytes.value_or(0) <= request.target.shard_bytes.value_or(kUsualFolderShardBytes));
  }
  return forecast;
}

Record write_one_size(Job& job, const Output& output, const Request& request, Journal& journal) {
  job.choose(0);
  Record record = request.quality ? meet_quality(job, *request.quality, output, journal)
                                  : write_once(job, output);
  if (!output.ranks().leads()) return record;
  job.plan_cache(output);
  record.cache = job.record().cache;
  write_record(record_path(output.staged()), record);
  if (!output.is_file()) write_text(output.folder() / kCardName, model_card({&record, 1}));
  return record;
}

View fill(const Context& context, Output& output, const Request& request,
          const std::vector<LadderSize>& earlier, Journal& journal) {
  const QuantizeOptions& options = request.options;
  const ModelFolder model = context.ranks.leader_first([&] {
    return fetch_folder(options.model, request.chat_template, output.scratch().path(), journal,
                        [&](const ModelFolder& outline) {
                          Journal unheard({});  // the run itself says it all again
                          Job trial(context, request, outline, output.scratch(), /*writes=*/true,
                                    unheard);
                          look_ahead(trial, output, request, outline);
                        });
  });
  output.protect_model(model.path);

  Job job(context, request, model, output.scratch(), /*writes=*/true, journal);
  check_source(job.record().origin.value(), earlier);
  journal.note(forecast_note(look_ahead(job, output, request, model)));
  if (!output.is_file() && !job.record().origin.value_or(Origin{}).repository)
    journal.note("the model card will name no base model; --base-model OWNER/NAME gives one");

  const std::vector<Record> records =
      request.is_ladder() ? write_ladder(job, output, options.out, earlier, journal)
                          : std::vector{write_one_size(job, output, request, journal)};
  if (!output.ranks().leads()) return {};
  if (!output.is_file() && !options.add) copy_legal_files(model.path, output.folder());
  return with_cautions(request.is_ladder() ? ladder_view(records) : summary_view(records.front()),
                       records, options.model, options.out);
}

void require_goal(const Request& request) {
  if (!request.rungs.empty()) return;
  const QuantizeOptions& options = request.options;
  refuse(
      "give a goal: --size, --bpw, --nominal-bits, --like, --fit, --max-kl, --min-ear, --bits, "
      "--scheme or --plan{}",
      !options.chat_template.empty() && fs::exists(options.out)
          ? "; or, for the template alone, run `bitwright edit OUT --chat-template FILE`"
          : "");
}

Output open_output(const QuantizeOptions& options, const Ranks& ranks) {
  // Told first, so that nobody is advised to --force an OUT that is the source.
  if (ranks.leads() && fs::is_directory(options.model))
    Output(options.out, Earlier::Replace).protect_model(options.model);
  if (options.add) return {options.out, Earlier::Keep, ranks};
  return {options.out, options.force ? Earlier::Replace : Earlier::Refuse, ranks};
}

}  // namespace

Outcome quantize(const QuantizeOptions& options, const Listener& listener) {
  return quantize_in({}, options, listener);
}

Outcome quantize_in(const Host& host, const QuantizeOptions& options, const Listener& listener) {
  return run_command(listener, options.resources.stop, [&](Journal& journal) {
    const auto earlier = options.add ? read_ladder(options.out) : std::vector<LadderSize>();
    const Request request = parse_request(options.add ? continuing(options, earlier) : options);
    require_goal(request);
    const Context context = context_for(host, options.resources, request.runs_model(), journal);
    const ThreadScope threads(context.threads);
    Output output = host.ranks.leader_first([&] { return open_output(options, host.ranks); });
    output.protect(options.resources.work, "the --work folder");
    if (options.dry_run) return dry_run(context, request, /*writes=*/true, journal);

    const ScratchFolder& scratch = output.scratch();
    View summary;
    try {
      summary = fill(context, output, request, earlier, journal);
    } catch (const InputError&) {
      // A slip in this call must not cost an earlier one's work.
      scratch.set_kept(scratch.was_left());
      throw;
    } catch (const NotFinite&) {
      scratch.set_kept(false);
      throw;
    } catch (const std::exception&) {
      if (scratch.is_kept())
        journal.note("the same command goes on from " + scratch.path().string());
      throw;
    }
    host.ranks.wait();  // until none has a file open in the scratch folder
    if (output.ranks().leads()) output.commit(journal);
    scratch.set_kept(false);
    journal.note("wrote " + options.out.string());
    return summary;
  });
}

}  // namespace bitwright
