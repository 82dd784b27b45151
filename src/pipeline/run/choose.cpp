#include "pipeline/choose/menus.h"
#include "pipeline/choose/recipes.h"
#include "pipeline/run/provenance.h"
#include "pipeline/run/recording.h"
#include "pipeline/run/run.h"

namespace bitwright {
namespace {

Plan settled(const Prepared& run, Catalog catalog, const Rung& rung, Choice choice) {
  Plan plan{rung, std::move(catalog), std::move(choice), run.record};
  plan.catalog.estimate_overhead();
  record_choice(*run.target, plan.catalog, plan.choice, plan.record);
  plan.record.settings.goal_value = rung.value;
  plan.record.preset = run.target->preset_of(plan.assignment(), rung.preset);
  return plan;
}

// Adds what has come about since the run was prepared.
Plan brought_up_to_date(Plan plan, const Prepared& run, const Costs& costs) {
  plan.record.tokens = run.record.tokens;
  plan.record.tokens.scoring = costs.scoring_tokens;
  plan.record.warnings = run.journal.warnings();
  return plan;
}

Plan plan_for(const Prepared& run, const Costs& costs, const Rung& rung) {
  if (run.only_plan) return *run.only_plan;
  if (!run.is_weighed(rung)) return dictated_plan(run, costs.catalog, rung, run.journal);
  return settled(
      run, costs.catalog, rung,
      choose_by_costs(costs.catalog.table, run.request, rung, costs.catalog.sizer(), run.journal));
}

}  // namespace

Plan dictated_plan(const Prepared& run, Catalog catalog, const Rung& rung, Progress& progress) {
  Choice choice = choose_fixed(catalog, *run.target, run.request, rung, progress);
  catalog.table.score.reset();
  if (run.request.costs && rung.type.empty())
    adopt_costs(catalog.table, run.request.costs->table, progress);
  return settled(run, std::move(catalog), rung, std::move(choice));
}

Plan choose(const Prepared& run, const Costs& costs, const Rung& rung) {
  run.journal.keep_warnings(costs.warnings);
  return brought_up_to_date(plan_for(run, costs, rung), run, costs);
}

Plan choose_within(const Prepared& run, const Costs& costs, const Rung& rung, double predicted_kl) {
  Choice choice = smallest_within(costs.catalog.table, predicted_kl, run.request.solver);
  return brought_up_to_date(settled(run, costs.catalog, rung, std::move(choice)), run, costs);
}

std::string size_name(const Prepared& run, const Plan& plan) {
  return fmt::format("{}-{:.2f}bpw{}", file_stem(run.request.target.model_name),
                     bits_per_weight(plan.catalog.table, plan.record.bytes),
                     plan.record.preset ? "-" + *plan.record.preset : "");
}

}  // namespace bitwright
