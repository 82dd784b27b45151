#include "model/matmul.h"

#include <array>
#include <oneapi/dnnl/dnnl.hpp>

#include "kernels/integer_product.h"

namespace bitwright {
namespace {

constexpr std::size_t kCachedPrimitives = 2048;

const dnnl::engine& cpu_engine() {
  static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  return engine;
}

// The stride of an axis of length 1 is arbitrary in LibTorch, but must be plain for oneDNN.
std::array<std::int64_t, 2> strides_of(const Tensor& matrix) {
  if (matrix.is_contiguous()) return {matrix.size(1), 1};
  return {matrix.stride(0), matrix.stride(1)};
}

dnnl::memory::desc describe(const Tensor& matrix) {
  using Type = dnnl::memory::data_type;
  const auto [outer, inner] = strides_of(matrix);
  return {matrix.sizes().vec(), matrix.scalar_type() == at::kFloat ? Type::f32 : Type::bf16,
          dnnl::memory::dims{outer, inner}};
}

struct Multiplier {
  dnnl::matmul primitive;
  std::unordered_map<int, dnnl::memory> arguments;
  std::int64_t scratch_bytes;
};

Multiplier make_multiplier(const Tensor& out, const Tensor& a, const Tensor& b, bool add) {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  if (add) {
    dnnl::post_ops operations;
    operations.append_sum();
    attributes.set_post_ops(operations);
  }
  const auto unbound = [](const Tensor& matrix) {
    return dnnl::memory(describe(matrix), cpu_engine(), DNNL_MEMORY_NONE);
  };
  const dnnl::matmul::primitive_desc chosen(cpu_engine(), describe(a), describe(b), describe(out),
                                            attributes);
  return {.primitive = dnnl::matmul(chosen),
          .arguments = {{DNNL_ARG_SRC, unbound(a)},
                        {DNNL_ARG_WEIGHTS, unbound(b)},
                        {DNNL_ARG_DST, unbound(out)},
                        {DNNL_ARG_SCRATCHPAD,
                         dnnl::memory(chosen.scratchpad_desc(), cpu_engine(), DNNL_MEMORY_NONE)}},
          .scratch_bytes = static_cast<std::int64_t>(chosen.scratchpad_desc().get_size())};
}

// One for all of a thread's products. Left to oneDNN, each cached product would keep its own.
void* scratchpad(std::int64_t bytes) {
  thread_local Tensor buffer;
  if (!buffer.defined() || buffer.numel() < bytes) buffer = at::empty({bytes}, at::kByte);
  return buffer.data_ptr();
}

bool cpu_has(dnnl::cpu_isa isa) {
#ifdef __x86_64__
  static const auto present = static_cast<unsigned>(dnnl::get_effective_cpu_isa());
#else
  const unsigned present = 0;  // oneDNN numbers Arm's instruction sets with the same bits
#endif
  return (present & static_cast<unsigned>(isa)) == static_cast<unsigned>(isa);
}

kernels::Values values_of(const Tensor& matrix) {
  return {matrix.data_ptr(), matrix.scalar_type() == at::kBFloat16};
}

kernels::Lines lines_of(const Tensor& matrix, int axis) {
  return {.values = values_of(matrix),
          .count = matrix.size(axis),
          .line_stride = matrix.stride(axis),
          .depth_stride = matrix.stride(1 - axis)};
}

void multiply_on_gpu(const Tensor& out, const Tensor& a, const Tensor& b, bool add) {
  if (a.dtype() == out.dtype()) {
    out.addmm_(a, b, /*beta=*/add ? 1 : 0);
  } else if (add) {
    out.add_(at::mm(a, b, out.scalar_type()));
  } else {
    out.copy_(at::mm(a, b, out.scalar_type()));
  }
}

void multiply(const Tensor& out, const Tensor& a, const Tensor& b, bool add, Precision precision) {
  TORCH_INTERNAL_ASSERT(a.device() == out.device() && b.device() == out.device());
  if (!out.is_cpu()) return multiply_on_gpu(out, a, b, add);
  if (!multiplies_as_integers()) precision = Precision::Full;
  if (precision != Precision::Full ||
      (a.scalar_type() == at::kBFloat16 && !cpu_has(dnnl::cpu_isa::avx512_core_bf16))) {
    using enum kernels::Integers;
    TORCH_INTERNAL_ASSERT(b.dtype() == a.dtype() && b.size(0) == a.size(1) &&
                          strides_of(out)[1] == 1);
    return kernels::integer_product(lines_of(a, 0), lines_of(b, 1), a.size(1),
                                    {values_of(out), out.stride(0), add},
                                    precision == Precision::Rough ? Of8Bits : Of16Bits);
  }
  // Describing a product costs as much as running one of attention's, so each thread keeps its own.
  thread_local std::map<std::vector<std::int64_t>, Multiplier> cache;
  thread_local dnnl::stream stream(cpu_engine());
  std::vector<std::int64_t> key{static_cast<std::int64_t>(add)};
  for (const Tensor* matrix : {&out, &a, &b}) {
    const auto [outer, inner] = strides_of(*matrix);
    key.insert(key.end(), {matrix->size(0), matrix->size(1), outer, inner, matrix->element_size()});
  }
  auto found = cache.find(key);
  if (found == cache.end()) {
    if (cache.size() == kCachedPrimitives) cache.clear();
    found = cache.emplace(std::move(key), make_multiplier(out, a, b, add)).first;
  }
  auto& [primitive, arguments, scratch_bytes] = found->second;
  arguments[DNNL_ARG_SCRATCHPAD].set_data_handle(scratchpad(scratch_bytes));
  arguments[DNNL_ARG_SRC].set_data_handle(a.data_ptr());
  arguments[DNNL_ARG_WEIGHTS].set_data_handle(b.data_ptr());
  arguments[DNNL_ARG_DST].set_data_handle(out.data_ptr());
  primitive.execute(stream, arguments);
  stream.wait();
}

struct Linear : torch::autograd::Function<Linear> {
  static Tensor forward(torch::autograd::AutogradContext* context, const Tensor& x,
                        const Tensor& weight, Precision precision) {
    context->save_for_backward({weight});
    context->saved_data["precision"] = static_cast<std::int64_t>(precision);
    return product(x.contiguous(), weight.t(), x.scalar_type(), precision);
  }

  static std::vector<Tensor> backward(torch::autograd::AutogradContext* context,
                                      const std::vector<Tensor>& gradients) {
    const Tensor weight = context->get_saved_variables()[0];
    const auto precision = static_cast<Precision>(context->saved_data["precision"].toInt());
    return {product(gradients[0].contiguous(), weight, weight.scalar_type(), precision), {}, {}};
  }
};

std::int64_t gram_step(std::int64_t width) {
  return std::max<std::int64_t>(256, width / 1024 * 128);
}

}  // namespace

// With AVX-512 alone, float32 has twice the lanes of the integer kernel.
bool multiplies_as_integers() {
  return cpu_has(dnnl::cpu_isa::avx2) && !cpu_has(dnnl::cpu_isa::avx512_core);
}

at::ScalarType fast_type(const Device& device) {
  const bool narrow = device.is_gpu()
                          ? device.bfloat16
                          : cpu_has(dnnl::cpu_isa::avx512_core_bf16) || multiplies_as_integers();
  return narrow ? at::kBFloat16 : at::kFloat;
}

Tensor product(const Tensor& a, const Tensor& b, at::ScalarType type, Precision precision) {
  Tensor out = at::empty({a.size(0), b.size(1)}, a.options().dtype(type));
  set_product(out, a, b, precision);
  return out;
}

void set_product(const Tensor& out, const Tensor& a, const Tensor& b, Precision precision) {
  multiply(out, a, b, false, precision);
}

void add_product(const Tensor& sum, const Tensor& a, const Tensor& b, Precision precision) {
  multiply(sum, a, b, true, precision);
}

Tensor apply_matrix(const Tensor& x, const Tensor& weight, Precision precision) {
  return Linear::apply(x, weight, precision);
}

void Gram::add(const Tensor& x) {
  const std::int64_t step = gram_step(x.size(1));
  for (std::int64_t first = 0; first < x.size(1); first += step) {
    add_product(upper_.slice(0, first, first + step).slice(1, first),
                x.slice(1, first, first + step).t(), x.slice(1, first), Precision::Rough);
  }
}

const Tensor& Gram::whole() {
  const std::int64_t step = gram_step(upper_.size(0));
  for (std::int64_t first = step; first < upper_.size(0); first += step) {
    const Tensor above = upper_.slice(1, first, first + step).slice(0, 0, first);
    upper_.slice(0, first, first + step).slice(1, 0, first).copy_(above.t());
  }
  return upper_;
}

Tensor Gram::take() {
  add_other_ranks(ranks_, whole());
  return std::move(upper_);
}

}  // namespace bitwright
