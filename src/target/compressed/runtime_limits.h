#pragma once

#include <vector>

#include "target/target.h"

namespace bitwright {

/// What a runtime can load of one source: vLLM 0.35 on its default CUDA kernels, or transformers.
class RuntimeLimits {
 public:
  /// Refuses an unknown runtime, and a number of ranks that the model does not split into.
  RuntimeLimits(const Source& source, const TargetOptions& options);

  /// As in Target, for a codec that is not a float one.
  [[nodiscard]] bool accepts(Role role, const Codec& codec) const;
  [[nodiscard]] std::vector<std::vector<Role>> units() const;

 private:
  [[nodiscard]] Shape shape_on_rank(Role role) const;
  [[nodiscard]] bool vllm_accepts(Role role, const Codec& codec) const;

  const Source& source_;
  bool vllm_;
  std::int64_t ranks_;
};

}  // namespace bitwright
