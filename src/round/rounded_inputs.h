#pragma once

#include "codec/input_rounding.h"
#include "model/loaded_branch.h"
#include "round/round_tensor.h"

namespace bitwright {

/// `x` [tokens, width] as the runtime would multiply it.
inline Tensor with_rounded_inputs(const InputRounding& rounding, const Tensor& x) {
  if (rounding.kind == InputKind::Float) return x;
  const Tensor wide = x.to(at::kFloat).contiguous();
  return rounded_values(input_codec(rounding.kind), wide, input_options(rounding)).to(x.dtype());
}

/// Rounds the inputs of the matrices that it lists.
struct RoundedInputs : Tap {
  Tensor input(Role role, const Tensor& x) override {
    const auto found = roundings.find(role);
    return found == roundings.end() ? x : with_rounded_inputs(found->second, x);
  }

  std::map<Role, InputRounding> roundings;
};

}  // namespace bitwright
