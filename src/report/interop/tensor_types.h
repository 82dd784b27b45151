#pragma once

#include "report/record.h"

namespace bitwright {

/// `report --as tensor-types`: a file for llama-quantize's --tensor-type-file.
std::string tensor_types_text(const Record& record);

}  // namespace bitwright
