#include <unistd.h>

#include "base/json.h"
#include "checkpoint/hub.h"
#include "pipeline/dry_run.h"
#include "pipeline/job.h"
#include "pipeline/menus.h"
#include "report/views.h"

namespace bitwright {
namespace {

fs::path costs_path(fs::path plan) { return plan.replace_extension(".costs.json"); }

void check_destination(const fs::path& file, bool force) {
  const fs::path folder = fs::absolute(file).parent_path();
  if (!fs::is_directory(folder) || access(folder.c_str(), W_OK) != 0) {
    refuse("cannot write {}: its folder is missing or read-only", file.string());
  }
  if (!fs::exists(file)) return;
  if (!fs::is_regular_file(file)) refuse("{} is not a plain file; name one", file.string());
  if (!force && !fs::is_empty(file)) {
    refuse("{} exists; choose another name, or replace it with --force", file.string());
  }
}

Record plan_from_table(const Request& request, Journal& journal) {
  if (!request.costs) refuse("name a MODEL, or give --costs FILE");
  if (!request.weighs_types()) {
    refuse("with no MODEL, the goal must be --size, --bpw, --nominal-bits, --max-kl or --min-ear");
  }
  if (request.costs->selection && !request.options.goal.nominal_bits) {
    refuse("a selection table does not know the size of the files; use --nominal-bits");
  }
  const CostTable table = narrowed_costs(request, *request.costs);
  const FileBytes file_bytes = [&](const Choice& choice) {
    return table.overhead_bytes + unit_bytes(table, choice);
  };
  const Choice choice = choose_by_costs(table, request, file_bytes, journal);
  return {.settings = request.settings,
          .costs = table,
          .plan = make_plan(table, choice),
          .bytes = file_bytes(choice),
          .warnings = journal.warnings()};
}

void check_prediction(const Record& record, const Quality& quality, Journal& journal) {
  const double predicted = total_cost(record.costs, record.choice()).value_or(0);
  if (predicted > quality.loss(quality.bound)) {
    fail("no plan is predicted to reach {}: the best predicts a KL of {:.4g}; allow wider --types",
         quality.describe(quality.bound), predicted);
  }
  journal.note("this size is a prediction; `quantize` measures the file and corrects it");
}

Record plan_from_model(const Request& request, Journal& journal) {
  const ScratchFolder scratch(
      work_parent(request.options.resources.work, fs::temp_directory_path()));
  Job job(request, resolve_model(request.options.model, journal, Source::check_config), scratch,
          /*writes=*/false, journal);
  const Forecast forecast = job.prepare();
  check_disks(forecast, scratch.path(), job.work());
  if (forecast.disk_bytes > 0) journal.note(forecast_note(forecast));
  job.choose();
  return job.record();
}

}  // namespace

Outcome plan(const QuantizeOptions& options, const Listener& listener) {
  return run_command(listener, [&](Journal& journal) {
    const Request request = parse_request(options);
    use_resources(options.resources);
    const bool saves_plan = !options.out.empty();
    const bool saves_costs = saves_plan && request.weighs_types() && !request.costs;
    if (names_gguf_file(options.out)) refuse("`plan` writes JSON; use `quantize` for a GGUF file");
    if (options.kv_bits) refuse("--kv-bits measures the written model, so it needs `quantize`");
    if (saves_plan) check_destination(options.out, options.force);
    if (saves_costs) check_destination(costs_path(options.out), options.force);

    if (options.dry_run) return dry_run(request, /*writes=*/false, journal);
    const Record record = options.model.empty() ? plan_from_table(request, journal)
                                                : plan_from_model(request, journal);
    if (request.quality) check_prediction(record, *request.quality, journal);
    View view = request.mix ? accounted_summary(record, request.mix->view) : summary_view(record);
    if (request.costs && request.costs->selection) view.json = named_view(record, "selection").json;
    if (saves_costs) {
      write_json(costs_path(options.out), costs_document(record.costs));
      journal.note("wrote " + costs_path(options.out).string());
    }
    if (saves_plan) {
      write_json(options.out, plan_document(record.plan));
      journal.note("wrote " + options.out.string());
    }
    return view;
  });
}

}  // namespace bitwright
