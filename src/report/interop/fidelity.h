#pragma once

#include "report/record.h"

namespace bitwright {

/// `report --as fidelity`: how close the decoded weights are, under "DUTY@BITSbit". Matrices that
/// stayed float are left out.
nlohmann::ordered_json fidelity_document(const Record& record);

}  // namespace bitwright
