#pragma once

#include "pipeline/journal.h"
#include "pipeline/options/request.h"
#include "report/views.h"

namespace bitwright {

/// --dry-run of `quantize`, which `writes`, or of `plan`.
View dry_run(const Context& context, const Request& request, bool writes, Journal& journal);

}  // namespace bitwright
