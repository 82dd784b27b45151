#include "round/cholesky.h"

#include "model/matmul.h"

// A GPU has cuSOLVER and cuBLAS for this. On the CPU the bulk is left to our products, by panels of
// two widths: wide ones keep the passes over the whole matrix few, and narrow ones the serial part
// small. Rough products would not do: panels subtract nearly all of a direction that many channels
// share, and their error would then outgrow the damping.
namespace bitwright {
namespace {

constexpr std::int64_t kWidePanel = 512;
constexpr std::int64_t kPanel = 64;

void subtract_multiple(float* from, std::int64_t count, float factor, const float* other) {
  std::transform(from, from + count, other, from, [=](float x, float y) { return x - factor * y; });
}

bool factor_corner(const Tensor& corner) {
  auto* a = corner.data_ptr<float>();
  const std::int64_t stride = corner.stride(0);
  for (std::int64_t j = corner.size(0) - 1; j >= 0; --j) {
    float* row = a + j * stride;
    if (!(row[j] > 0) || std::isinf(row[j])) return false;
    std::for_each(row, row + j + 1, [by = 1 / std::sqrt(row[j])](float& x) { x *= by; });
    for (std::int64_t i = 0; i < j; ++i) subtract_multiple(a + i * stride, i + 1, row[i], row);
  }
  return true;
}

// Reads the lower triangle alone.
Tensor invert_corner(const Tensor& corner) {
  const std::int64_t size = corner.size(0);
  Tensor inverse = at::zeros({size, size});
  auto* x = inverse.data_ptr<float>();
  for (std::int64_t i = 0; i < size; ++i) {
    const float* l = corner.data_ptr<float>() + i * corner.stride(0);
    float* row = x + i * size;
    row[i] = 1;
    for (std::int64_t k = 0; k < i; ++k) subtract_multiple(row, k + 1, l[k], x + k * size);
    std::for_each(row, row + i + 1, [by = 1 / l[i]](float& value) { value *= by; });
  }
  return inverse;
}

// `rows` are the last ones that are left of A, as far as its diagonal.
bool factor_rows(const Tensor& rows, std::int64_t width) {
  const std::int64_t above = rows.size(1) - rows.size(0);
  for (std::int64_t end = rows.size(0); end > 0; end -= width) {
    const std::int64_t first = std::max<std::int64_t>(0, end - width);
    const Tensor panel = rows.slice(0, first, end).slice(1, 0, above + end);
    const Tensor left = panel.slice(1, 0, above + first);
    const Tensor corner = panel.slice(1, above + first);
    if (!(width > kPanel ? factor_rows(panel, kPanel) : factor_corner(corner))) return false;
    if (width == kPanel && left.size(1) > 0)
      set_product(left, invert_corner(corner).t(), left.clone(at::MemoryFormat::Contiguous));
    if (first == 0) break;
    add_lower_product(rows.slice(0, 0, first).slice(1, 0, above + first),
                      left.slice(1, above).neg().t(), left, Precision::Fine);
  }
  return true;
}

void solve_by_panels(const Tensor& b, const Tensor& lower, bool transposed, std::int64_t width) {
  const std::int64_t size = lower.size(0);
  const std::int64_t panels = (size + width - 1) / width;
  const auto turned = [&](const Tensor& matrix) { return transposed ? matrix.t() : matrix; };
  for (std::int64_t i = 0; i < panels; ++i) {
    const std::int64_t first = (transposed ? i : panels - 1 - i) * width;
    const std::int64_t end = std::min(size, first + width);
    const Tensor x = b.slice(1, first, end);
    const Tensor corner = lower.slice(0, first, end).slice(1, first, end);
    if (width == kWidePanel) {
      solve_by_panels(x, corner, transposed, 2 * kPanel);
    } else {
      set_product(x, x.clone(at::MemoryFormat::Contiguous), turned(invert_corner(corner)),
                  Precision::Fine);
    }
    if (i + 1 == panels) break;
    const auto unsolved = [&](const Tensor& matrix) {
      return transposed ? matrix.slice(1, end) : matrix.slice(1, 0, first);
    };
    add_product(unsolved(b), x.neg(), unsolved(turned(lower).slice(0, first, end)),
                Precision::Fine);
  }
}

}  // namespace

Tensor lower_factor(Tensor a) {
  if (a.is_cpu()) return factor_rows(a, kWidePanel) ? a.tril_() : Tensor();
  a = a.flip({0, 1});
  Tensor failure;
  std::tie(a, failure) = at::linalg_cholesky_ex(a);
  if (failure.item<int>() != 0 || !a.diagonal().isfinite().all().item<bool>()) return {};
  return a.t().flip({0, 1}).contiguous();
}

void solve_in_place(const Tensor& b, const Tensor& lower, bool transposed) {
  if (b.is_cpu()) return solve_by_panels(b, lower, transposed, kWidePanel);
  b.copy_(at::linalg_solve_triangular(transposed ? lower.t() : lower, b, /*upper=*/transposed,
                                      /*left=*/false));
}

}  // namespace bitwright
