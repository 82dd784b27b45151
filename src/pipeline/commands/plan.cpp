#include <algorithm>

#include "base/json.h"
#include "model/machine.h"
#include "pipeline/choose/menus.h"
#include "pipeline/commands/dry_run.h"
#include "pipeline/options/resources.h"
#include "pipeline/run/run.h"
#include "plan/curve.h"
#include "report/views.h"

namespace bitwright {
namespace {

fs::path costs_path(fs::path plan) { return plan.replace_extension(".costs.json"); }

/// The costs, and a plan for each size that was asked for.
struct Plans {
  CostTable costs;
  std::vector<Record> records;
};

Plans plan_from_table(const Request& request, Journal& journal) {
  if (!request.costs) refuse("name a MODEL, or give --costs FILE");
  const Goal& goal = request.options.goal;
  if (!request.weighs_types() || !goal.like.empty() || !goal.fit.empty()) {
    refuse("with no MODEL, the goal must be --size, --bpw, --nominal-bits, --max-kl or --min-ear");
  }
  if (request.costs->selection && !goal.nominal_bits) {
    refuse("a selection table does not know the size of the files; use --nominal-bits");
  }
  Plans plans{.costs = narrowed_costs(request, *request.costs)};
  const CostTable& table = plans.costs;
  const FileBytes file_bytes = estimated_bytes(table);
  for (const Rung& rung : request.rungs) {
    const Choice choice = choose_by_costs(table, request, rung, file_bytes, journal);
    plans.records.push_back({.settings = request.settings,
                             .costs = table,
                             .plan = make_plan(table, choice),
                             .bytes = file_bytes(choice),
                             .warnings = journal.warnings()});
    plans.records.back().settings.goal_value = rung.value;
  }
  std::ranges::stable_sort(plans.records, {}, &Record::bytes);
  return plans;
}

void check_prediction(const Record& record, const Quality& quality, Journal& journal) {
  const double predicted = total_cost(record.costs, record.choice()).value_or(0);
  if (predicted > quality.loss(quality.bound)) {
    fail("no plan is predicted to reach {}: the best predicts a KL of {:.4g}; allow wider --types",
         quality.describe(quality.bound), predicted);
  }
  journal.note("this size is a prediction; `quantize` measures the file and corrects it");
}

Plans plan_from_model(const Context& context, const Request& request, Journal& journal) {
  const ScratchFolder scratch(
      work_parent(request.options.resources.work, fs::temp_directory_path()));
  const auto look_ahead = [&](const ModelFolder& model, Journal& told) {
    Prepared run = prepare(context, open_model({request, scratch, told}, model));
    check_disks(run.forecast, scratch.path(), run.work);
    return run;
  };
  const auto check = [&](const ModelFolder& outline) {
    Journal unheard({});
    look_ahead(outline, unheard);
  };
  const ModelFolder model =
      fetch_folder(request.options.model, request.chat_template, scratch.path(), journal, check);
  const Prepared run = look_ahead(model, journal);
  if (run.forecast.disk_bytes > 0) journal.note(forecast_note(run.forecast));
  const Costs costs = measure(run);
  Plans plans;
  for (const Rung& rung : run.rungs) plans.records.push_back(choose(run, costs, rung).record);
  if (request.weighs_types()) plans.costs = costs.catalog.table;
  return plans;
}

View view_of(const Plans& plans, const Request& request) {
  if (plans.records.empty())
    return curve_view(plans.costs, size_curve(plans.costs, request.solver));
  if (request.is_ladder()) return ladder_view(plans.records);
  const Record& record = plans.records.front();
  View view = request.mix ? accounted_summary(record, request.mix->view) : summary_view(record);
  if (request.costs && request.costs->selection) view.json = named_view(record, "selection").json;
  return view;
}

}  // namespace

Outcome plan(const QuantizeOptions& options, const Listener& listener) {
  return plan_in({}, options, listener);
}

Outcome plan_in(const Host& host, const QuantizeOptions& options, const Listener& listener) {
  return run_command(listener, options.resources.stop, [&](Journal& journal) {
    const Request request = parse_request(options);
    const Context context = context_for(host, options.resources, request.runs_model(), journal);
    const ThreadScope threads(context.threads);
    if (options.add) refuse("--add writes a size, so it needs `quantize`");
    if (names_gguf_file(options.out)) refuse("`plan` writes JSON; use `quantize` for a GGUF file");
    if (options.kv_bits) refuse("--kv-bits measures the written model, so it needs `quantize`");
    // With no goal or several there is no one plan, and OUT takes the costs.
    const bool saves_plan = !options.out.empty() && request.rungs.size() == 1;
    fs::path costs_file = saves_plan ? costs_path(options.out) : options.out;
    if (saves_plan && (!request.weighs_types() || request.costs)) costs_file.clear();
    if (!costs_file.empty() && !request.weighs_types())
      refuse("-o saves one plan; give one width, or drop -o");
    if (saves_plan) check_destination(options.out, options.force);
    if (!costs_file.empty()) check_destination(costs_file, options.force);

    if (options.dry_run) return dry_run(context, request, /*writes=*/false, journal);
    const Plans plans = options.model.empty() ? plan_from_table(request, journal)
                                              : plan_from_model(context, request, journal);
    if (request.quality) check_prediction(plans.records.front(), *request.quality, journal);
    View view = view_of(plans, request);
    if (!costs_file.empty()) {
      write_json(costs_file, costs_document(plans.costs));
      journal.note("wrote the costs to " + costs_file.string());
    }
    if (saves_plan) {
      write_json(options.out, plan_document(plans.records.front().plan));
      journal.note("wrote " + options.out.string());
    }
    return view;
  });
}

}  // namespace bitwright
