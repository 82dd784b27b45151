#pragma once

// libllama's models and contexts, and what it tells only its log.

#include <llama-cpp.h>

#include "protocol.h"

namespace bitwright::llama {

/// llama.cpp will not take the file.
class Unusable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Loads the back ends that `load` may use, and takes over the log.
void start_library(Load load);

bool has_gpu();

/// Throws Unusable, with the first error that llama.cpp has logged since it began `what`.
[[noreturn]] void reject(const std::string& what);

llama_model_ptr load_model(const std::string& path, Load load);

/// For one sequence of `length` tokens, which come `batch` at a time.
llama_context_params context_settings(std::size_t length, std::size_t batch, int threads);

llama_context_ptr make_context(llama_model* model, const llama_context_params& settings);

/// Runs tokens that stand from position `first` on, and asks for the logits of each. Returns
/// llama_decode's status.
int decode(llama_context* context, const std::vector<std::int32_t>& ids, std::int32_t first);

/// Each tensor whose type llama-quantize would change, given an imatrix, and then that type.
std::vector<std::string> preset_types(const std::string& path, std::int64_t file_type, bool pure);

/// What a context of so many tokens remembers. `model` may be one of Load::Shapes.
std::int64_t cache_bytes(llama_model* model, std::int64_t tokens);

}  // namespace bitwright::llama
