#pragma once

#include "pipeline/request.h"

namespace bitwright {

/// The checkpoint as the request's format sees it. A plan or costs that name no
/// multi-token-prediction layer were made without those, and hold so.
Source open_source(const Request& request, const fs::path& folder);

}  // namespace bitwright
