#include "model/fused.h"

#include "kernels/rows.h"

namespace bitwright {
namespace {

using torch::autograd::AutogradContext;

kernels::Values values_of(const Tensor& x) {
  TORCH_INTERNAL_ASSERT(x.is_contiguous());
  return values_in(x);
}

Tensor empty_as(const Tensor& x, at::ScalarType type) {
  return at::empty(x.sizes(), x.options().dtype(type));
}

bool has_norm_kernel(const Tensor& x, const Tensor& weight) {
  return x.is_cpu() && weight.dim() == 1 && weight.size(0) == x.size(-1);
}

Tensor inverse_rms(const Tensor& x, double epsilon) {
  return (at::linalg_vector_norm(x, 2, -1, true).square() / x.size(-1) + epsilon).rsqrt();
}

struct FusedNorm : torch::autograd::Function<FusedNorm> {
  static Tensor forward(AutogradContext* context, const Tensor& x, const Tensor& weight,
                        double epsilon, at::ScalarType type) {
    Tensor y = empty_as(x, type);
    kernels::normalize_rows({elements(weight), static_cast<float>(epsilon)}, x.numel() / x.size(-1),
                            values_of(x), values_of(y));
    context->save_for_backward({x, weight});
    context->saved_data["epsilon"] = epsilon;
    return y;
  }

  static std::vector<Tensor> backward(AutogradContext* context, const std::vector<Tensor>& at_y) {
    const std::vector<Tensor> saved = context->get_saved_variables();
    const Tensor sum = at::zeros(saved[0].sizes());
    add_rms_norm_gradient(saved[0], saved[1], context->saved_data["epsilon"].toDouble(), at_y[0],
                          sum);
    return {sum.to(saved[0].dtype()), {}, {}, {}};
  }
};

struct FusedSwiglu : torch::autograd::Function<FusedSwiglu> {
  static Tensor forward(AutogradContext* context, const Tensor& gate, const Tensor& up) {
    Tensor y = at::empty_like(gate);
    kernels::swiglu(y.numel(), values_of(gate), values_of(up), values_of(y));
    context->save_for_backward({gate, up});
    return y;
  }

  static std::vector<Tensor> backward(AutogradContext* context, const std::vector<Tensor>& at_y) {
    const std::vector<Tensor> saved = context->get_saved_variables();
    std::vector found{at::empty_like(saved[0]), at::empty_like(saved[1])};
    kernels::swiglu_gradient(saved[0].numel(), values_of(saved[0]), values_of(saved[1]),
                             values_of(at_y[0].contiguous()), values_of(found[0]),
                             values_of(found[1]));
    return found;
  }
};

Tensor turned_on_cpu(const Tensor& x, const Tensor& cos, const Tensor& sin) {
  Tensor y = empty_as(x, x.scalar_type());
  kernels::turn_heads(
      {elements(cos).data(), elements(sin).data(), x.size(1), x.size(2), x.size(3), cos.size(1)},
      x.size(0) * x.size(1), values_of(x.contiguous()), values_of(y));
  return y;
}

struct FusedTurn : torch::autograd::Function<FusedTurn> {
  static Tensor forward(AutogradContext* context, const Tensor& x, const Tensor& cos,
                        const Tensor& sin) {
    context->save_for_backward({cos, sin});
    return turned_on_cpu(x, cos, sin);
  }

  static std::vector<Tensor> backward(AutogradContext* context, const std::vector<Tensor>& at_y) {
    const std::vector<Tensor> saved = context->get_saved_variables();
    return {turned_on_cpu(at_y[0], saved[0], -saved[1]), {}, {}};
  }
};

}  // namespace

kernels::Values values_in(const Tensor& x) {
  const bool narrow = x.scalar_type() == at::kBFloat16;
  TORCH_INTERNAL_ASSERT(x.is_cpu() && (narrow || x.dtype() == at::kFloat));
  return {x.data_ptr(), narrow};
}

Tensor rms_norm(const Tensor& x, const Tensor& weight, double epsilon, at::ScalarType type) {
  if (has_norm_kernel(x, weight)) return FusedNorm::apply(x.contiguous(), weight, epsilon, type);
  const Tensor wide = x.to(at::kFloat);
  return (wide * inverse_rms(wide, epsilon) * weight).to(type);
}

void add_rms_norm_gradient(const Tensor& x, const Tensor& weight, double epsilon,
                           const Tensor& at_output, const Tensor& sum) {
  if (has_norm_kernel(x, weight)) {
    return kernels::add_norm_gradient({elements(weight), static_cast<float>(epsilon)},
                                      x.numel() / x.size(-1), values_of(x),
                                      values_of(at_output.contiguous()), elements(sum).data());
  }
  const Tensor wide = x.to(at::kFloat);
  const Tensor u = at_output * weight;
  const Tensor r = inverse_rms(wide, epsilon);
  sum.addcmul_(u, r).addcmul_(wide, (wide * u).mean(-1, true) * r.pow(3), -1);
}

Tensor swiglu(const Tensor& gate, const Tensor& up) {
  return gate.is_cpu() ? FusedSwiglu::apply(gate, up) : at::silu(gate) * up;
}

Tensor turn_heads(const Tensor& x, const Tensor& cos, const Tensor& sin) {
  if (x.is_cpu()) return FusedTurn::apply(x, cos, sin);
  const auto table = [&](const Tensor& first_half, const Tensor& second_half) {
    return at::cat({first_half, second_half}, 1).to(x.dtype()).unsqueeze(1);
  };
  const std::int64_t pairs = cos.size(1);
  const Tensor part = x.slice(3, 0, 2 * pairs);
  const Tensor turned = at::addcmul(part * table(cos, cos), part.roll(pairs, 3), table(-sin, sin));
  return 2 * pairs == x.size(3) ? turned : at::cat({turned, x.slice(3, 2 * pairs)}, 3);
}

Tensor weighted(const Tensor& x, const Tensor& weights) {
  const Tensor roots = weights.sqrt();
  if (!x.is_cpu()) return x * roots.to(x.dtype()).unsqueeze(1);
  Tensor y = empty_as(x, x.scalar_type());
  kernels::scale_rows(elements(roots), x.size(1), values_of(x.contiguous()), values_of(y));
  return y;
}

Tensor rounded_blocks(const Tensor& x, std::int64_t block) {
  if (!x.is_cpu()) {
    const Tensor blocks = x.reshape({-1, block}).to(at::kFloat);
    const Tensor steps = (blocks.abs().amax(1, /*keepdim=*/true) / 127).clamp_min_(1e-30);
    return (blocks / steps).round_().mul_(steps).view(x.sizes()).to(x.dtype());
  }
  Tensor y = empty_as(x, x.scalar_type());
  kernels::round_blocks(x.numel(), block, values_of(x.contiguous()), values_of(y));
  return y;
}

void add_multiple(const Tensor& sum, double factor, const Tensor& x) {
  if (!x.is_cpu()) return void(sum.add_(x, factor));
  kernels::add_multiple(elements(sum), static_cast<float>(factor), values_of(x.contiguous()));
}

float largest_element(const Tensor& x) {
  if (x.is_cpu()) return kernels::largest_magnitude(x.numel(), values_of(x.contiguous()));
  const auto [low, high] = at::aminmax(x);
  return std::max(-low.item<float>(), high.item<float>());
}

}  // namespace bitwright
