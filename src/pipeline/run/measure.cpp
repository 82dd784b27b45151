#include "pipeline/choose/menus.h"
#include "pipeline/choose/rotations.h"
#include "pipeline/choose/scoring.h"
#include "pipeline/run/run.h"
#include "pipeline/workspace/scratch.h"

namespace bitwright {
namespace {

Damage take(const Prepared& run, Costs& costs, const Menus& menus, const Windows& scoring) {
  return choose_bases(
      costs.catalog,
      costs.statistics->take(*run.engine, in_both_bases(costs.catalog, menus), run.text->statistics,
                             scoring, run.request.method, run.journal));
}

void score_in_one_pass(const Prepared& run, Costs& costs) {
  const Windows scoring = run.workload.scoring > 0 ? run.text->scoring : Windows();
  costs.scoring_tokens =
      run.engine->scored_tokens(run.text->statistics, scoring, run.request.method);
  cost_by_damage(costs.catalog, take(run, costs, unscored_menus(costs.catalog), scoring));
}

void score_options(const Prepared& run, Costs& costs) {
  costs.catalog.table.score = score_name(run.score);
  if (run.score == Score::RelativeMse) {
    cost_by_output_error(costs.catalog, measure_output_error(run.context, run.checkpoint(),
                                                             unscored_menus(costs.catalog),
                                                             run.text->statistics, run.journal));
    return;
  }
  if (run.score == Score::Fisher || run.score == Score::Probes)
    return score_in_one_pass(run, costs);
  const Windows& all = run.text->scoring;
  const Windows scoring = first_tokens(all, run.request.method.replay_tokens + all.length - 1);
  costs.scoring_tokens = scoring.tokens();
  const ScratchFolder scratch(run.work);
  // A unit's KL stands alone, so ranks take turns. An order of Shapley's needs every unit.
  const bool alone = run.score == Score::Kl;
  const auto score = alone ? measure_kl : measure_shapley;
  cost_by_trials(costs.catalog, score_among_ranks(run.context.ranks, unscored_trials(costs.catalog),
                                                  alone ? run.context.ranks.count() : 1,
                                                  [&](const std::vector<Trial>& own) {
                                                    return score(run.context, run.checkpoint(), own,
                                                                 scoring, run.request.method,
                                                                 scratch.path(), run.journal);
                                                  }));
}

void take_statistics(const Prepared& run, Costs& costs) {
  if (!costs.statistics->taken()) take(run, costs, reference_menus(costs.catalog), {});
}

// Stored costs may be from other text, so the pass that rounding will need anyway is asked too.
LoudMatrices loud_matrices(const Prepared& run, Costs& costs) {
  const Measurements& statistics = *costs.statistics;
  if (run.request.costs) {
    if (!run.writes || run.request.method.rounding != Rounding::Gptq) return {};
    take_statistics(run, costs);
  }
  return statistics.taken()
             ? read_loud_matrices(statistics.folder())
             : find_loud_matrices(run.context, run.checkpoint(), run.text->statistics, run.journal);
}

void weigh(const Prepared& run, Costs& costs) {
  Catalog& catalog = costs.catalog;
  cost_lossless_options(catalog);
  if (run.request.costs) {
    adopt_costs(catalog.table, run.request.costs->table, run.journal);
  } else {
    score_options(run, costs);
  }
  drop_unusable_options(catalog.table);
  if (run.request.target.format == Format::Gguf && may_overflow(catalog))
    drop_overflowing_options(catalog, loud_matrices(run, costs), run.journal);
  catalog.estimate_overhead();
}

}  // namespace

Costs measure(const Prepared& run) {
  Costs costs{run.catalog, std::make_unique<Measurements>(run.context, run.work, [&run] {
                run.scratch.set_kept(run.writes);
              })};
  if (run.weighs_any()) weigh(run, costs);
  if (run.workload.calibrates) take_statistics(run, costs);
  costs.warnings = run.journal.warnings().size();
  return costs;
}

}  // namespace bitwright
