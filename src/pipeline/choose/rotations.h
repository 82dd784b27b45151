#pragma once

#include "measure/measure.h"
#include "pipeline/choose/catalog.h"

// Each unit is scored with and without its rotation, and each input takes the basis that costs
// less.
namespace bitwright {

/// One type for each unit that may rotate, to choose by where no costs are measured.
Menus reference_menus(const Catalog& catalog);

/// Adds each codec once more, rotated, wherever the unit allows that.
Menus in_both_bases(const Catalog& catalog, Menus menus);

/// From the damage of those menus, chooses each unit's basis, and leaves the damage in that one.
Damage choose_bases(Catalog& catalog, Damage damage);

}  // namespace bitwright
