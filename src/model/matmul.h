#pragma once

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

/// x weight^T in x's type, with a gradient for x alone.
Tensor apply_matrix(const Tensor& x, const Tensor& weight, Precision precision = Precision::Full);

/// A rough running sum of x^T x that computes only the blocks on and above the diagonal.
class Gram {
 public:
  Gram(const Context& context, std::int64_t width)
      : ranks_(context.ranks), upper_(at::zeros({width, width}, on_device(context))) {}

  void add(const Tensor& x);

  /// The whole symmetric matrix so far, of this rank's tokens.
  const Tensor& whole();

  /// Ends the sum, with the other ranks'.
  Tensor take();

 private:
  Ranks ranks_;
  Tensor upper_;
};

}  // namespace bitwright
