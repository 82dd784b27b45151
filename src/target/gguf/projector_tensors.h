#pragma once

#include <functional>
#include <string>
#include <vector>

#include "family/tower.h"
#include "text/tokenizer.h"

namespace bitwright::gguf {

struct ProjectorTensor {
  std::string name;
  std::vector<std::int64_t> shape;  ///< outermost first
  std::function<std::vector<float>()> values;
  const TowerTensor* origin = nullptr;  ///< null for a vector that the decoder supplies
};

/// The vision tower, as llama.cpp names and arranges it. `source` must outlive the result.
std::vector<ProjectorTensor> projector_tensors(const Source& source, const Tokenizer& tokenizer,
                                               const TowerSizes& sizes);

}  // namespace bitwright::gguf
