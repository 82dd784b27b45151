#pragma once

#include <memory>

#include "model/device.h"

// Matrix products, summed in float32. Operands are 2-D, of one type, and may be
// transposed or narrowed views.
namespace bitwright {

/// bfloat16 where the device multiplies it natively or through kernels::integer_product; float32
/// elsewhere.
at::ScalarType fast_type(const Device& device);

/// Whether the CPU does so through kernels::integer_product, which compiles no code for each size.
bool multiplies_as_integers();

/// What a product may lose for speed. It matters only where the CPU multiplies as integers.
enum class Precision : std::uint8_t {
  Full,   ///< no more than its operands' type has lost
  Fine,   ///< about 2e-4, even of float32
  Rough,  ///< about 1.5e-2, which serves for statistics and gradients
};

/// a b, as `type`.
Tensor product(const Tensor& a, const Tensor& b, at::ScalarType type = at::kFloat,
               Precision precision = Precision::Full);

/// out = a b
void set_product(const Tensor& out, const Tensor& a, const Tensor& b,
                 Precision precision = Precision::Full);

/// sum += a b
void add_product(const Tensor& sum, const Tensor& a, const Tensor& b,
                 Precision precision = Precision::Full);

/// The same for a sum that is needed only up to the diagonal that ends in its last element.
void add_lower_product(const Tensor& sum, const Tensor& a, const Tensor& b, Precision precision);

/// Whether Fine is as good as its word for x W^T, by a few rows of x. It is not where a channel is
/// so loud that it blurs those beside it, and its weights so small that those still count.
bool is_fine_enough(const Tensor& x, const Tensor& weights);

/// Weights that many batches meet. Where the CPU multiplies as integers, they are packed once for
/// each direction, and its copies share that.
class Matrix {
 public:
  /// For batches of `type`; Fine gives way to Full if the first one needs that. It may keep
  /// `weights` themselves, which must not change.
  Matrix(const Tensor& weights, at::ScalarType type, Precision precision);

  [[nodiscard]] Tensor values() const { return weights_.to(type_); }

  /// x W^T for each of several matrices of one type and precision, as one product.
  static std::vector<Tensor> forward(const Tensor& x, std::span<const Matrix> matrices);

  /// gradient W, which is added to `sum` if that is defined.
  [[nodiscard]] Tensor backward(const Tensor& gradient, Tensor sum = {}) const;

  /// Frees what was packed, until it is needed again.
  void release() const;

 private:
  struct Packs;

  Tensor weights_;
  at::ScalarType type_;
  Precision precision_;
  std::shared_ptr<Packs> packs_;  // null unless it is multiplied as integers
};

/// Matrix::forward, with a gradient for x alone.
std::vector<Tensor> apply_matrices(const Tensor& x, std::vector<Matrix> matrices);

/// The same for one that is used once.
Tensor apply_matrix(const Tensor& x, const Tensor& weights);

/// A rough running sum of x^T x that computes only its lower half.
class Gram {
 public:
  Gram(const Context& context, std::int64_t width)
      : ranks_(context.ranks), lower_(at::zeros({width, width}, on_device(context))) {}

  void add(const Tensor& x);

  /// The whole symmetric matrix so far, of this rank's tokens.
  const Tensor& whole();

  /// Ends the sum, with the other ranks'.
  Tensor take();

 private:
  Ranks ranks_;
  Tensor lower_;
};

}  // namespace bitwright
