#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "checkpoint/safetensors.h"
#include "target/stored_model.h"

namespace bitwright {

/// A tensor of a safetensors folder as its runtime sees it: a quantized module is one tensor.
struct FolderTensor {
  std::string name;
  std::string type;
  std::vector<std::int64_t> shape;
  std::vector<const StoredTensor*> parts;
  /// From element `first` on. A quantized module gives only whole rows.
  std::function<void(std::int64_t first, std::span<float> values)> read;
  InputRounding inputs;
};

/// The quantized modules of a folder. They point into its Checkpoint.
struct PackedModules {
  std::vector<FolderTensor> tensors;
  std::string obstacle;  ///< why the folder can be described but not run; empty if it can
};

/// Refuses a tensor of another type or shape than the config implies.
void expect_layout(const StoredTensor& tensor, Dtype dtype, const std::vector<std::int64_t>& shape);

/// Refuses a tensor that is not F32, F16 or BF16.
FloatType float_type_of(const StoredTensor& tensor);

/// As open_stored_model and summarize_model, for MLX, compressed-tensors and float folders.
std::unique_ptr<StoredModel> open_folder_model(const fs::path& folder, const Source& source);
ModelSummary summarize_folder(const fs::path& path);

}  // namespace bitwright
