#pragma once

// The commands as the program calls them: with what only the owner of a process may decide.

#include <bitwright/bitwright.h>

#include "base/ranks.h"

namespace bitwright {

/// A library's caller gives none of this.
struct Host {
  Ranks ranks;
  std::function<void(bool frugal)> tune_allocator;
};

Outcome quantize_in(const Host& host, const QuantizeOptions& options, const Listener& listener);
Outcome plan_in(const Host& host, const QuantizeOptions& options, const Listener& listener);
Outcome eval_in(const Host& host, const EvalOptions& options, const Listener& listener);

// The next two serve the Python package alone.

/// Makes `scratch`/found a folder with MODEL's config and tokenizer, and gives its chat templates.
/// Fetches no weights.
Outcome outline(const std::string& model, const fs::path& chat_template, const fs::path& scratch,
                const Listener& listener);

/// Rounds a small matrix to every type on the GPU and on the CPU, and lists how far they agree.
Outcome check_kernels();

}  // namespace bitwright
