#include <algorithm>
#include <vector>

#include "eval/evaluate.h"
#include "model/machine.h"
#include "pipeline/commands/dry_run.h"
#include "pipeline/commands/ladder.h"
#include "pipeline/options/resources.h"
#include "pipeline/run/run.h"
#include "plan/quality.h"
#include "report/card.h"
#include "report/views.h"
#include "target/side_files.h"

namespace bitwright {
namespace {

WrittenSize write_checked(const Prepared& run, const Costs& costs, const Plan& plan,
                          const Output& output, bool first) {
  return std::move(check(run, write(run, costs, {&plan, 1}, output, first)).front());
}

/// Leaves the smallest file that passed in `output`.
Record meet_quality(const Prepared& run, const Costs& costs, const Output& output) {
  const Quality& quality = *run.request.quality;
  const Rung& rung = run.rungs.front();
  std::optional<Plan> plan = choose(run, costs, rung);
  std::vector<Attempt> attempts;
  std::optional<Record> best;
  const fs::path aside = output.scratch().path() / "aside";
  while (is_worth_trying(quality, attempts, plan->record.bytes)) {
    Record record = write_checked(run, costs, *plan, output, attempts.empty()).record;
    const Evaluation evaluation = record.evaluation.value_or(Evaluation{});
    const double figure =
        (quality.measure == Quality::Measure::Kl ? evaluation.kl : evaluation.ear).value_or(0);
    attempts.push_back(
        {record.bytes, total_cost(record.costs, record.choice()).value_or(0), figure});
    run.journal.note(fmt::format("rounding {}: {} bytes give {}", attempts.size(), record.bytes,
                                 quality.describe(figure)));
    if (quality.is_met_by(figure)) {
      best = std::move(record);
      output.move_to(aside);
    }
    output.clear();
    const std::optional<double> aim = next_aim(quality, attempts);
    if (!aim) break;
    plan.emplace(choose_within(run, costs, rung, *aim));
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
Prepared look_ahead(const Context& context, Opened opened, Output& output) {
  if (opened.target->writes_projector()) output.expect_projector();
  Prepared run = prepare(context, std::move(opened));
  if (!output.ranks().leads()) return run;
  const Request& request = run.request;
  check_disks(run.forecast, output.scratch().path(), run.work);
  if (request.target.format != Format::Gguf && !request.is_ladder()) {
    output.expect_model(run.checkpoint().folder(),
                        run.forecast.bytes.value_or(0) <=
                            request.target.shard_bytes.value_or(kUsualFolderShardBytes));
  }
  return run;
}

Record write_once(const Prepared& run, const Costs& costs, const Output& output) {
  const Plan plan = choose(run, costs, run.rungs.front());
  return write_checked(run, costs, plan, output, /*first=*/true).record;
}

Record write_one_size(const Prepared& run, const Costs& costs, const Output& output) {
  Record record = (run.request.quality ? meet_quality : write_once)(run, costs, output);
  if (!output.ranks().leads()) return record;
  record.cache = plan_cache(run, {{}, output.folder(), output.staged()});
  write_record(record_path(output.staged()), record);
  if (!output.is_file()) write_text(output.folder() / kCardName, model_card({&record, 1}));
  return record;
}

View fill(const Context& context, Output& output, const Request& request,
          const std::vector<LadderSize>& earlier, Journal& journal) {
  const QuantizeOptions& options = request.options;
  const ModelFolder model = context.ranks.leader_first([&] {
    return fetch_folder(
        options.model, request.chat_template, output.scratch().path(), journal,
        [&](const ModelFolder& outline) {
          Journal unheard({});  // the run itself says it all again
          look_ahead(context,
                     open_model({request, output.scratch(), unheard, /*writes=*/true}, outline),
                     output);
        });
  });
  model.gguf.empty() ? output.protect_model(model.path) : output.protect_gguf(model.gguf);
  Opened opened = open_model({request, output.scratch(), journal, /*writes=*/true}, model);
  check_source(opened.origin, earlier);
  const Prepared run = look_ahead(context, std::move(opened), output);
  journal.note(forecast_note(run.forecast));
  if (!output.is_file() && !run.origin.repository)
    journal.note("the model card will name no base model; --base-model OWNER/NAME gives one");
  const Costs costs = measure(run);
  const std::vector<Record> records = request.is_ladder()
                                          ? write_ladder(run, costs, output, earlier)
                                          : std::vector{write_one_size(run, costs, output)};
  if (!output.ranks().leads()) return {};
  if (!output.is_file() && !options.add && !model.path.empty())
    copy_legal_files(model.path, output.folder());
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
  if (ranks.leads() && fs::is_regular_file(options.model) && !options.add)
    Output(options.out, Earlier::Replace).protect_gguf(options.model);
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
    if (output.is_file()) output.protect(options.imatrix, "the imatrix");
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
