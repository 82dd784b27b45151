#pragma once

#include <functional>

#include "measure/measure.h"
#include "measure/measured.h"
#include "pipeline/choose/catalog.h"

namespace bitwright {

/// Gives a cost of 0 to each option that stores the source's own values.
void cost_lossless_options(Catalog& catalog);

/// The options that have no cost yet.
Menus unscored_menus(const Catalog& catalog);

/// Each takes what was measured for unscored_menus.
void cost_by_damage(Catalog& catalog, const Damage& damage);
void cost_by_output_error(Catalog& catalog, const std::map<Role, OutputError>& errors);

/// The same for the scores that run the model again: the units with options that have no cost yet,
/// and what was measured for them.
std::vector<Trial> unscored_trials(const Catalog& catalog);
void cost_by_trials(Catalog& catalog, const MeasuredCosts& costs);

/// Drops the options that cannot be chosen, for want of a finite cost. Refuses a unit that is left
/// with none, or whose pinned type cannot hold its values.
void drop_unusable_options(CostTable& table);

/// Whether some option would overflow on a matrix that turned out to be loud.
bool may_overflow(const Catalog& catalog);

/// Drops those options. A unit that is pinned or has no other keeps them, and rounding then warns.
void drop_overflowing_options(Catalog& catalog, const LoudMatrices& loud, Progress& progress);

/// Deals the trials to the first `workers` ranks, and gives every rank all that `score` returned.
MeasuredCosts score_among_ranks(
    const Ranks& ranks, const std::vector<Trial>& trials, int workers,
    const std::function<MeasuredCosts(const std::vector<Trial>&)>& score);

}  // namespace bitwright
