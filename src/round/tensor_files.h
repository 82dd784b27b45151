#pragma once

#include <string>

#include "base/json.h"
#include "model/stream.h"

// Tensors in files, which pass through memory a stretch of rows at a time.
namespace bitwright {

/// Writes the bare values, as `type`.
void write_tensor(const fs::path& path, const Tensor& tensor, at::ScalarType type);

/// Fills `tensor` from such a file of its own type.
void read_tensor(const fs::path& path, const Tensor& tensor);

/// For a savepoint: writes a tensor with a row for each token under `folder`, and returns what
/// restore_tokens needs to read it back. It may be undefined.
Json save_tokens(const Tensor& tensor, const fs::path& folder, const std::string& name);
Tensor restore_tokens(const Context& context, const Json& entry, const fs::path& folder);

Json save_stream(const Stream& stream, const fs::path& folder, const std::string& name);
Stream restore_stream(const Context& context, const Json& entry, const fs::path& folder);

}  // namespace bitwright
