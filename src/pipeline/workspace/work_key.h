#pragma once

// What saved work depends on, so that none is taken for another's.

#include "base/context.h"
#include "round/method.h"

namespace bitwright {

/// A hash of the program's sources.
const char* build_identity();

/// Names the work that is done under `method` on the `source` with that Engine::identity, with
/// whatever else it depends on.
std::uint64_t work_key(const Context& context, const Json& source, const Method& method,
                       const Json& inputs);

/// Notes in `folder` which build works there, with what arithmetic, threads and ranks.
void mark_conditions(const Context& context, const fs::path& folder);

/// Why the work in such a folder does not have this run's key: "it was made with ...".
std::string why_unusable(const Context& context, const fs::path& folder);

}  // namespace bitwright
