#pragma once

#include "codec/input_rounding.h"
#include "model/loaded_branch.h"

namespace bitwright {

/// `x` [tokens, width] as the runtime would multiply it, in the source's basis.
Tensor with_rounded_inputs(const InputRounding& rounding, const Tensor& x);

/// What that adds to x, in float32.
Tensor input_error(const InputRounding& rounding, const Tensor& x);

/// Rounds the inputs of the matrices that it lists.
class RoundedInputs : public Tap {
 public:
  Tensor input(Role role, const Tensor& x) override;
  void output(Role role, const Tensor& x, const Tensor& y) override;

  std::map<Role, InputRounding> roundings;

 private:
  // The latest rounding, which the next matrix of its stage may share.
  InputRounding rounding_;
  Tensor given_;
  Tensor rounded_;
};

}  // namespace bitwright
