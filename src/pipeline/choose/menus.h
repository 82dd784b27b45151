#pragma once

#include "pipeline/choose/catalog.h"
#include "pipeline/options/request.h"

namespace bitwright {

/// --pin, and where that is silent llama-quantize's flags.
void apply_pins(Catalog& catalog, const Target& target, const Request& request, Progress& progress);

/// For a budget: offers each unit the types to choose from, and applies the pins.
void offer_menus(Catalog& catalog, const Target& target, const Request& request,
                 Progress& progress);

/// Adds the target's last resorts, if the budget is near the floor of the menus or under it.
void offer_last_resorts(Catalog& catalog, const Target& target, const Budget& budget);

/// A copy in which no last resort can be chosen that this rung alone would not have been offered.
CostTable without_last_resorts(const CostTable& table, const Request& request, const Rung& rung,
                               const FileBytes& file_bytes);

/// Copies costs that were measured before. Refuses a table that was made for other matrices.
void adopt_costs(CostTable& table, const CostTable& stored, Progress& progress);

/// Spends the rung's budget, or makes the first guess at the request's quality target.
Choice choose_by_costs(const CostTable& all, const Request& request, const Rung& rung,
                       const FileBytes& file_bytes, Progress& progress);

/// With no model: narrows a stored table by --types and --pin.
CostTable narrowed_costs(const Request& request, const CostsFile& costs);

}  // namespace bitwright
