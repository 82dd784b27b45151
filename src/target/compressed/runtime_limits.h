#pragma once

#include <set>
#include <vector>

#include "target/target.h"

namespace bitwright {

/// What a family adds to the limits below, in Formats::serve.
struct Serving {
  const Source& source;
  Progress& progress;
  bool vllm = true;    ///< otherwise the runtime is transformers
  bool named = false;  ///< by the user
  bool fp8_cache = false;
  std::set<Kind> floats;  ///< what the runtime cannot load quantized

  /// Refuses the model for vLLM unless `holds`.
  void require_of_vllm(bool holds, std::string_view feature) const;

  /// For what vLLM cannot load. By default that is the family, for which it has no class.
  void leave_to_transformers(std::string_view feature = {});
};

/// What a runtime can load of one source: vLLM 0.35 on its default CUDA kernels, or transformers.
class RuntimeLimits {
 public:
  /// Refuses an unknown runtime, a model that it runs wrongly, and a number of ranks that the model
  /// does not split into.
  RuntimeLimits(const Source& source, const TargetOptions& options, Progress& progress);

  /// As in Target, for a codec that is not a float one.
  [[nodiscard]] bool accepts(Role role, const Codec& codec) const;
  [[nodiscard]] bool is_usual(Role role, const Codec& codec) const;
  [[nodiscard]] std::vector<std::vector<Role>> units() const;

  /// The matrices that are the rows of one, in the runtime or in the file.
  [[nodiscard]] std::vector<std::vector<Role>> fused_sets() const;

 private:
  [[nodiscard]] Role first_fused_part(Role role) const;
  [[nodiscard]] bool has_fused_part_below(Role role) const;
  [[nodiscard]] bool experts_accept(const Codec& codec) const;
  [[nodiscard]] Shape shape_on_rank(Role role) const;
  [[nodiscard]] bool vllm_accepts(Role role, const Codec& codec) const;

  const Source& source_;
  bool vllm_;
  std::set<Kind> floats_;
  std::int64_t ranks_;
};

}  // namespace bitwright
