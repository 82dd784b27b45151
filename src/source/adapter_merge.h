#pragma once

#include "source/adapter.h"
#include "source/binding.h"

namespace bitwright {

/// Makes `binding` read as the model does with `adapter` loaded. A head that was tied is bound
/// beside the embedding if the adapter touches either. Refuses a tensor that does not fit.
void merge_adapter(const Adapter& adapter, const Blueprint& blueprint, const Stored& stored,
                   Binding& binding);

}  // namespace bitwright
