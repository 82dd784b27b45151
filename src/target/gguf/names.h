#pragma once

#include "target/gguf/graph.h"

namespace bitwright::gguf {

/// Names such as "blk.3.attn_q.weight". The routed experts of a projection share one.
Places places_in(const Graph& graph, const Source& source);

}  // namespace bitwright::gguf
