#pragma once

// What users bring along from llama-quantize: its flags for types, its imatrix, and its files.

#include <bitwright/bitwright.h>

#include <map>
#include <regex>

#include "target/target.h"

namespace bitwright {

struct TensorType {
  std::string text;  ///< as it was typed
  std::regex pattern;
  std::string type;
};

/// Reads "REGEX=TYPE".
TensorType parse_tensor_type(const std::string& text);

/// The type that the three flags give each matrix that they name. As in llama-quantize, the first
/// pattern that is found in a name holds, and a type gives way to one that fits the rows.
Assignment flagged_types(const QuantizeOptions& options, std::span<const TensorType> patterns,
                         const NamedWeights& source, const Target& target, Progress& progress);

struct StoredType {
  std::string type;
  std::int64_t weights = 0;
};

/// By the name of each tensor of a GGUF file.
using StoredTypes = std::map<std::string, StoredType>;

StoredTypes read_stored_types(const fs::path& file);

/// For RoundingPlan::importances. Refuses an imatrix that is of another model.
std::map<Role, std::vector<float>> read_importances(const fs::path& imatrix,
                                                    const NamedWeights& source,
                                                    const Target& target, Progress& progress);

}  // namespace bitwright
