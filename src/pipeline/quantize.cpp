#include <algorithm>
#include <vector>

#include "base/ranks.h"
#include "checkpoint/hub.h"
#include "pipeline/dry_run.h"
#include "pipeline/job.h"
#include "pipeline/ladder.h"
#include "plan/quality.h"
#include "report/card.h"
#include "report/views.h"
#include "target/side_files.h"

namespace bitwright {
namespace {

void protect_inputs(const Output& output, const QuantizeOptions& options) {
  for (const fs::path& file : options.calibration) output.protect(file, "a --calibration file");
  output.protect(options.resources.work, "the --work folder");
  for (const fs::path& file : {options.goal.plan, options.costs}) {
    std::error_code absent;  // the record is the one input that a new run may replace
    if (!fs::equivalent(file, record_path(options.out), absent))
      output.protect(file, file.string());
  }
}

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

View fill(Output& output, const Request& request, Journal& journal) {
  const fs::path model = leader_first(
      [&] { return resolve_model(request.options.model, journal, Source::check_config); });
  output.protect_model(model);

  Job job(request, model, output.scratch(), /*writes=*/true, journal);
  if (job.writes_projector()) output.expect_projector();
  const Forecast forecast = job.prepare();
  if (is_leader()) check_disks(forecast, output.scratch().path(), job.work());
  journal.note(forecast_note(forecast));
  if (!output.is_file() && !job.record().origin.value_or(Origin{}).repository)
    journal.note("the model card will name no base model; --base-model OWNER/NAME gives one");

  if (request.is_ladder()) {
    const std::vector<Record> records = write_ladder(job, output, journal);
    if (!is_leader()) return {};
    copy_legal_files(model, output.folder());
    return ladder_view(records);
  }
  job.choose(0);
  Record record = request.quality ? meet_quality(job, *request.quality, output, journal)
                                  : write_once(job, output);
  if (!is_leader()) return {};
  job.plan_cache(output);
  record.cache = job.record().cache;
  write_record(record_path(output.staged()), record);
  if (!output.is_file()) {
    copy_legal_files(model, output.folder());
    write_text(output.folder() / kCardName, model_card({&record, 1}));
  }
  return summary_view(record);
}

}  // namespace

Outcome quantize(const QuantizeOptions& options, const Listener& listener) {
  return run_command(listener, [&](Journal& journal) {
    const Request request = parse_request(options);
    if (request.rungs.empty()) {
      refuse(
          "give a goal: --size, --bpw, --nominal-bits, --like, --fit, --max-kl, --min-ear, --bits, "
          "--scheme or --plan");
    }
    use_resources(options.resources);
    Output output = leader_first([&] {
      // Told first, so that nobody is advised to --force an OUT that is the source.
      if (is_leader() && fs::is_directory(options.model))
        Output(options.out, true).protect_model(options.model);
      return Output(options.out, options.force);
    });
    protect_inputs(output, options);
    if (options.dry_run) return dry_run(request, /*writes=*/true, journal);

    const ScratchFolder& scratch = output.scratch();
    View summary;
    try {
      summary = fill(output, request, journal);
    } catch (const InputError&) {
      scratch.set_kept(
          scratch.was_left());  // a slip in this call must not cost an earlier one's work
      throw;
    } catch (const std::exception&) {
      if (scratch.is_kept())
        journal.note("the same command goes on from " + scratch.path().string());
      throw;
    }
    wait_for_ranks();  // until none has a file open in the scratch folder
    if (is_leader()) output.commit();
    scratch.set_kept(false);
    journal.note("wrote " + options.out.string());
    return summary;
  });
}

}  // namespace bitwright
