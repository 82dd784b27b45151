#pragma once

#include <map>
#include <string>

#include "base/float_types.h"
#include "source/maps.h"
#include "source/stored_matrix.h"

namespace bitwright {

class Source;

/// A tensor of the source. A fused one, such as gate with up or a stack of experts, is one
/// SourceTensor for each role.
struct SourceTensor {
  std::string name;  ///< as in the checkpoint; the parts of a fused tensor share it
  std::string part;  ///< empty unless fused: "gate", "expert.17.gate", "key_up"
  Shape shape;
  FloatType type = FloatType::BF16;  ///< with `fp8` or `mxfp4`, that of the model's other matrices
  bool fp8 = false;
  bool mxfp4 = false;

  RowMap rows;      ///< among those of its fused tensor, or of its expert in a stack
  ValueMap values;  ///< `read` undoes it

  /// What pins and reports call it: "NAME" or "NAME:PART".
  [[nodiscard]] std::string label() const { return part.empty() ? name : name + ":" + part; }
};

/// What planning needs to know of a model as a whole.
struct Extent {
  int layers = 0;  ///< that run
  std::int64_t vocabulary = 0;
  std::int64_t context = 0;
  int experts = 0;  ///< in each layer that routes; 0 if none does
  int experts_used = 0;
  bool has_head = true;
};

/// The model to be quantized, as all but the engine that runs it see it.
class NamedWeights : public Weights {
 public:
  [[nodiscard]] virtual const std::map<Role, SourceTensor>& tensors() const = 0;
  [[nodiscard]] virtual Extent extent() const = 0;

  /// The number of weights. A tied embedding counts once.
  [[nodiscard]] virtual std::int64_t parameters() const = 0;

  /// False for a matrix that no pass measures.
  [[nodiscard]] virtual bool is_measured(Role role) const = 0;

  [[nodiscard]] virtual bool is_shared_expert(Role role) const = 0;

  /// Null unless it is a checkpoint, whose blocks we know.
  [[nodiscard]] virtual const Source* checkpoint() const { return nullptr; }
};

}  // namespace bitwright
