#pragma once

#include <vector>

#include "pipeline/choose/catalog.h"
#include "report/record.h"
#include "round/round_model.h"

// Puts what the stages give into the terms of the record.
namespace bitwright {

/// How the vision tower is stored, or what stripping it does. Tells the user of each such edit.
void record_tower(const Source& source, const Target& target, Record& record, Progress& progress);

/// The costs, the plan, its sizes and each matrix.
void record_choice(const Target& target, const Catalog& catalog, const Choice& choice,
                   Record& record);

/// Adds the errors to the matrices of record_choice. `seconds` has an entry for each layer.
void record_rounding(const Catalog& catalog, const RoundingReport& report,
                     const std::vector<double>& seconds, Record& record);

}  // namespace bitwright
