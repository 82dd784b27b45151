#include "round/rounded_inputs.h"

#include "model/fused.h"
#include "round/rotated.h"
#include "round/round_tensor.h"

namespace bitwright {
namespace {

Tensor rounded(const InputRounding& rounding, const Tensor& x) {
  if (rounding.kind == InputKind::Int8In32) return rounded_blocks(x, 32);
  if (rounding.kind == InputKind::Int8In256) return rounded_blocks(x, 256);
  const Tensor wide = x.to(at::kFloat).contiguous();
  return rounded_values(input_codec(rounding.kind), wide, input_options(rounding));
}

}  // namespace

Tensor with_rounded_inputs(const InputRounding& rounding, const Tensor& x) {
  if (rounding.kind == InputKind::Float) return x;
  if (!rounding.rotation) return rounded(rounding, x).to(x.dtype());
  const Rotation& rotation = *rounding.rotation;
  return unrotated(rotation, rounded(rounding, rotated(rotation, x))).to(x.dtype());
}

Tensor input_error(const InputRounding& rounding, const Tensor& x) {
  const Tensor wide = x.to(at::kFloat);
  return with_rounded_inputs(rounding, wide) - wide;
}

Tensor RoundedInputs::input(Role role, const Tensor& x) {
  const auto found = roundings.find(role);
  if (found == roundings.end()) return x;
  if (!x.is_same(given_) || found->second != rounding_) {
    rounding_ = found->second;
    given_ = x;
    rounded_ = with_rounded_inputs(rounding_, x);
  }
  return rounded_;
}

void RoundedInputs::output(Role /*role*/, const Tensor& /*x*/, const Tensor& /*y*/) {
  given_.reset();
  rounded_.reset();
}

}  // namespace bitwright
