#pragma once

#include <string>

#include "family/architecture.h"
#include "family/role.h"

namespace bitwright::gguf {

/// "blk.3.attn_q.weight". The routed experts of a projection share a name.
std::string tensor_name(Role role, const Architecture& model);

}  // namespace bitwright::gguf
