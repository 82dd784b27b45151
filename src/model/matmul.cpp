#include "model/matmul.h"

#include <array>
#include <oneapi/dnnl/dnnl.hpp>

#include "base/parallel.h"
#include "kernels/integer_product.h"
#include "model/fused.h"

namespace bitwright {
namespace {

// A compiled product takes about half a megabyte. Those of odd sizes, as of the tokens that an
// expert has drawn, seldom come again.
constexpr std::size_t kCachedPrimitives = 2048;
constexpr std::size_t kCachedOddOnes = 64;
constexpr int kSharedPrimitives = 192;  // by oneDNN, among threads

const dnnl::engine& cpu_engine() {
  static const dnnl::engine engine = [] {
    dnnl::set_primitive_cache_capacity(kSharedPrimitives);
    return dnnl::engine(dnnl::engine::kind::cpu, 0);
  }();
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

bool takes_integers(at::Device device, at::ScalarType type, Precision precision) {
  return device.is_cpu() && ((precision != Precision::Full && multiplies_as_integers()) ||
                             (type == at::kBFloat16 && !cpu_has(dnnl::cpu_isa::avx512_core_bf16)));
}

// The rows of a product's left side, or the columns of its right.
kernels::PackedLines packed(const Tensor& matrix, kernels::Side side, Precision precision) {
  using enum kernels::Integers;
  const int axis = side == kernels::Side::Left ? 0 : 1;
  const bool rough = precision == Precision::Rough && multiplies_as_integers();
  return kernels::pack_lines({.values = values_in(matrix),
                              .count = matrix.size(axis),
                              .line_stride = matrix.stride(axis),
                              .depth_stride = matrix.stride(1 - axis)},
                             matrix.size(1 - axis), rough ? Of8Bits : Of16Bits, side);
}

kernels::ProductOutput output_in(const Tensor& out, bool add, bool lower = false) {
  TORCH_INTERNAL_ASSERT(strides_of(out)[1] == 1);
  return {values_in(out), out.stride(0), add, lower};
}

void multiply_as_integers(const Tensor& a, const kernels::PackedLines& b,
                          const kernels::ProductOutput& out, Precision precision) {
  TORCH_INTERNAL_ASSERT(b.depth == a.size(1));
  kernels::integer_product(packed(a, kernels::Side::Left, precision),
                           std::array{kernels::RightSide{&b, out}});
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
  if (takes_integers(a.device(), a.scalar_type(), precision)) {
    return multiply_as_integers(a, packed(b, kernels::Side::Right, precision), output_in(out, add),
                                precision);
  }
  // Describing a product costs as much as running one of attention's, so each thread keeps its own.
  thread_local std::array<std::map<std::vector<std::int64_t>, Multiplier>, 2> caches;
  const bool is_odd = a.size(0) % 32 != 0 || a.size(1) % 32 != 0;
  auto& cache = caches[is_odd ? 1 : 0];
  thread_local dnnl::stream stream(cpu_engine());
  std::vector<std::int64_t> key{static_cast<std::int64_t>(add)};
  for (const Tensor* matrix : {&out, &a, &b}) {
    const auto [outer, inner] = strides_of(*matrix);
    key.insert(key.end(), {matrix->size(0), matrix->size(1), outer, inner, matrix->element_size()});
  }
  auto found = cache.find(key);
  if (found == cache.end()) {
    if (cache.size() == (is_odd ? kCachedOddOnes : kCachedPrimitives)) cache.clear();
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
  struct Saved : torch::CustomClassHolder {
    std::vector<Matrix> matrices;
  };

  static std::vector<Tensor> forward(torch::autograd::AutogradContext* context, const Tensor& x,
                                     const c10::intrusive_ptr<Saved>& saved) {
    context->saved_data["matrices"] = c10::IValue::make_capsule(saved);
    return Matrix::forward(x.contiguous(), saved->matrices);
  }

  static std::vector<Tensor> backward(torch::autograd::AutogradContext* context,
                                      const std::vector<Tensor>& gradients) {
    const auto saved = context->saved_data["matrices"].toCapsule();
    auto gradient = gradients.begin();
    Tensor sum;
    for (const Matrix& matrix : static_cast<const Saved&>(*saved).matrices)
      sum = matrix.backward(gradient++->contiguous(), sum);
    return {sum, {}};
  }
};

// The rows that a library is given at once, of a product whose lower half is wanted.
std::int64_t band_rows(const Tensor& sum) {
  return sum.is_cpu() ? std::max<std::int64_t>(256, sum.size(1) / 1024 * 128) : 4096;
}

void mirror_on_cpu(const Tensor& lower) {
  constexpr std::int64_t kSide = 16;  // a cache line
  const std::span values = elements(lower);
  const std::int64_t size = lower.size(0);
  parallel_for_runs(size, kSide, [&](std::int64_t first, std::int64_t end) {
    for (std::int64_t start = first; start < size; start += kSide) {
      for (std::int64_t row = first; row < end; ++row) {
        for (std::int64_t col = std::max(start, row + 1); col < std::min(size, start + kSide);
             ++col)
          values[row * size + col] = values[col * size + row];
      }
    }
  });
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

void add_lower_product(const Tensor& sum, const Tensor& a, const Tensor& b, Precision precision) {
  if (takes_integers(a.device(), a.scalar_type(), precision)) {
    return multiply_as_integers(a, packed(b, kernels::Side::Right, precision),
                                output_in(sum, /*add=*/true, /*lower=*/true), precision);
  }
  for (std::int64_t first = 0; first < sum.size(0); first += band_rows(sum)) {
    const std::int64_t end = std::min(sum.size(0), first + band_rows(sum));
    const std::int64_t width = end + sum.size(1) - sum.size(0);
    add_product(sum.slice(0, first, end).slice(1, 0, width), a.slice(0, first, end),
                b.slice(1, 0, width));
  }
}

bool is_fine_enough(const Tensor& x, const Tensor& weights) {
  constexpr std::int64_t kRows = 8;
  constexpr std::int64_t kOutputs = 64;
  constexpr double kLargestError = 1e-3;
  if (x.scalar_type() != at::kFloat || !takes_integers(x.device(), at::kFloat, Precision::Fine))
    return true;
  const auto spread = [](const Tensor& all, std::int64_t count) {
    const std::int64_t step = std::max<std::int64_t>(1, all.size(0) / count);
    return all.detach().slice(0, step / 2, all.size(0), step).contiguous();
  };
  const Tensor a = spread(x, kRows);
  const Tensor b = spread(weights, kOutputs).t();
  const Tensor exact = product(a, b);
  const Tensor error = product(a, b, at::kFloat, Precision::Fine).sub_(exact);
  return error.norm().item<double>() <= kLargestError * exact.norm().item<double>();
}

struct Matrix::Packs {
  bool needs_floats = false;
  kernels::PackedLines forward;
  kernels::PackedLines backward;
};

Matrix::Matrix(const Tensor& weights, at::ScalarType type, Precision precision)
    : type_(type),
      precision_(precision),
      packs_(takes_integers(weights.device(), type, precision) ? std::make_shared<Packs>()
                                                               : nullptr) {
  weights_ = packs_ ? weights : weights.to(type);
}

std::vector<Tensor> Matrix::forward(const Tensor& x, std::span<const Matrix> matrices) {
  std::vector<Tensor> outputs;
  std::vector<kernels::RightSide> rights;
  for (const auto& [weights, type, precision, packs] : matrices) {
    TORCH_INTERNAL_ASSERT(weights.size(1) == x.size(1));
    const Tensor& y = outputs.emplace_back(at::empty({x.size(0), weights.size(0)}, x.options()));
    if (packs && !packs->forward.words && precision == Precision::Fine)
      packs->needs_floats = packs->needs_floats || !is_fine_enough(x, weights);
    if (!packs || packs->needs_floats) {
      set_product(y, x, weights.t());
      continue;
    }
    if (!packs->forward.words)
      packs->forward = packed(weights.t(), kernels::Side::Right, precision);
    rights.push_back({&packs->forward, output_in(y, /*add=*/false)});
  }
  if (!rights.empty())
    kernels::integer_product(packed(x, kernels::Side::Left, matrices.front().precision_), rights);
  return outputs;
}

Tensor Matrix::backward(const Tensor& gradient, Tensor sum) const {
  const bool add = sum.defined();
  if (!add) sum = at::empty({gradient.size(0), weights_.size(1)}, gradient.options());
  if (!packs_) {
    multiply(sum, gradient, weights_, add, precision_);
    return sum;
  }
  if (!packs_->backward.words)
    packs_->backward = packed(weights_, kernels::Side::Right, precision_);
  multiply_as_integers(gradient, packs_->backward, output_in(sum, add), precision_);
  return sum;
}

void Matrix::release() const {
  if (packs_) *packs_ = {};
}

std::vector<Tensor> apply_matrices(const Tensor& x, std::vector<Matrix> matrices) {
  const auto saved = c10::make_intrusive<Linear::Saved>();
  saved->matrices = std::move(matrices);
  return Linear::apply(x, saved);
}

Tensor apply_matrix(const Tensor& x, const Tensor& weights) {
  return apply_matrices(x, {Matrix(weights, x.scalar_type(), Precision::Full)}).front();
}

void Gram::add(const Tensor& x) { add_lower_product(lower_, x.t(), x, Precision::Rough); }

const Tensor& Gram::whole() {
  if (lower_.is_cpu()) {
    mirror_on_cpu(lower_);
    return lower_;
  }
  const std::int64_t step = band_rows(lower_);
  for (std::int64_t first = step; first < lower_.size(0); first += step) {
    const Tensor left = lower_.slice(0, first, first + step).slice(1, 0, first);
    lower_.slice(1, first, first + step).slice(0, 0, first).copy_(left.t());
  }
  return lower_;
}

Tensor Gram::take() {
  add_other_ranks(ranks_, whole());
  return std::move(lower_);
}

}  // namespace bitwright
