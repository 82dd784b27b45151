#include "pipeline/choose/menus.h"
#include "pipeline/choose/pace.h"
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
  plan.record.oldest_runtime = run.target->oldest_runtime(plan.assignment());
  if (plan.record.is_gguf()) {
    plan.record.speed = estimate_speed(
        *run.engine, plan.catalog, run.request.tune_for.value_or(Backend::Cpu), rung, plan.choice);
  }
  return plan;
}

Choice tuned_for(const Prepared& run, const Catalog& catalog, Backend backend, const Rung& rung,
                 const Budget& budget) {
  const std::int64_t bytes = most_bytes(catalog.table, budget) - catalog.table.overhead_bytes;
  return spend_at_pace(without_last_resorts(catalog.table, run.request, rung, catalog.sizer()),
                       budget, run.request.solver,
                       pace_for(*run.engine, catalog, backend, rung, bytes), catalog.sizer());
}

// A plan that keeps pace needs a few more bytes for the same KL.
Choice smallest_choice(const Prepared& run, const Catalog& catalog, const Rung& rung, double kl) {
  Choice choice =
      smallest_within(without_last_resorts(catalog.table, run.request, rung, catalog.sizer()), kl,
                      run.request.solver);
  if (!run.request.tune_for) return choice;
  const auto least = static_cast<double>(catalog.file_bytes(choice));
  for (int percent = 1; percent < 100; percent += 1 + percent / 4) {
    const Budget budget{Budget::Measure::Bytes, least * (1 + percent / 100.0)};
    Choice tuned = tuned_for(run, catalog, *run.request.tune_for, rung, budget);
    if (total_cost(catalog.table, tuned) <= kl) return tuned;
  }
  return choice;
}

Choice weighed_choice(const Prepared& run, const Catalog& catalog, const Rung& rung) {
  const Request& request = run.request;
  if (!request.tune_for)
    return choose_by_costs(catalog.table, request, rung, catalog.sizer(), run.journal);
  if (rung.budget) return tuned_for(run, catalog, *request.tune_for, rung, *rung.budget);
  return smallest_choice(run, catalog, rung,
                         next_aim(request.quality.value_or(Quality{}), {}).value_or(0));
}

// The warning is about the preset that the summary shows, which the bytes spent decide.
Plan weighed_plan(const Prepared& run, const Catalog& catalog, const Rung& rung, Choice choice) {
  const CostTable& table = catalog.table;
  if (const std::optional<Backend> backend = run.request.tune_for) {
    const Pace pace = pace_for(*run.engine, catalog, *backend, rung, unit_bytes(table, choice));
    warn_if_slow(table, choice, pace, run.journal);
  }
  return settled(run, catalog, rung, std::move(choice));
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
  return weighed_plan(run, costs.catalog, rung, weighed_choice(run, costs.catalog, rung));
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
  run.journal.keep_warnings(costs.warnings);
  Choice choice = smallest_choice(run, costs.catalog, rung, predicted_kl);
  return brought_up_to_date(weighed_plan(run, costs.catalog, rung, std::move(choice)), run, costs);
}

std::string size_name(const Prepared& run, const Plan& plan) {
  return fmt::format("{}-{:.2f}bpw{}{}", file_stem(run.request.target.model_name),
                     bits_per_weight(plan.catalog.table, plan.record.bytes),
                     plan.record.rotated_matrices() > 0 ? "-needs-b11556" : "",
                     plan.record.preset ? "-" + *plan.record.preset : "");
}

}  // namespace bitwright
