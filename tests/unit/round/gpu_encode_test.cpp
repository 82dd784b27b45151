// The GPU's rounder against the CPU's, which was written apart from it. `make test` runs these on
// the mock GPU, and `make test-gpu` on a real one.

#include <gtest/gtest.h>

#include "base/error.h"
#include "gpu/gpu.h"
#include "model/device.h"
#include "round/factor.h"
#include "round/gpu_check.h"
#include "round/round_tensor.h"
#include "support/every_codec.h"

namespace bitwright {
namespace {

constexpr std::int64_t kRows = 150;  // blocks of 64, 64 and 22 rows, so the last tile is short
constexpr std::int64_t kCols = 256;
constexpr double kTokens = 1e5;

class Gpu : public testing::Test {
 protected:
  void SetUp() override {
    const gpu::Opened opened = gpu::open(0);
    ASSERT_TRUE(opened.device) << opened.why_not;
    context.device = *opened.device;
    at::manual_seed(1);
  }

  Context context;
};

Tensor correlations(std::int64_t width) {
  const Tensor mixing =
      at::randn({width, width}) * at::arange(1, width + 1).to(at::kFloat).pow(-0.7);
  return mixing.mm(mixing.t());
}

Tensor diagonal_blocks(const Tensor& g, std::int64_t size) {
  Tensor blocks = at::zeros({g.size(0), size});
  for (std::int64_t first = 0; first < g.size(0); first += size) {
    const Tensor block = g.slice(0, first, first + size).slice(1, first, first + size);
    blocks.slice(0, first, first + size).narrow(1, 0, block.size(1)).copy_(block);
  }
  return blocks;
}

// Also checks that what would be written is what the sweep goes on with.
Tensor on_gpu(const Context& context, const Codec& codec, const Tensor& weights,
              const EncodeOptions& options) {
  const RoundedTensor rounded = round_tensor(codec, to_device(context, weights), options);
  Tensor written = at::empty_like(weights);
  decode(rounded.quantized, elements(written));
  EXPECT_TRUE(written.allclose(to_host(rounded.decoded), 1e-5, 1e-6));
  return written;
}

double share_alike(const Tensor& a, const Tensor& b) {
  return a.isclose(b, 1e-5, 1e-6).to(at::kFloat).mean().item<double>();
}

TEST_F(Gpu, FindsTheGridsOfTheCpu) {
  const Tensor weights = at::randn({kRows, kCols}) * at::rand({kRows, 1});
  weights[3].zero_();
  for (const Codec& codec : every_codec()) {
    for (const bool search : {false, true}) {
      SCOPED_TRACE(codec.name);
      const EncodeOptions options{.search = search};
      EXPECT_GT(share_alike(on_gpu(context, codec, weights, options),
                            rounded_values(codec, weights, options)),
                0.99);
    }
  }
}

TEST_F(Gpu, LendsItsStatisticsToTheHostForCodebooks) {
  const Codec& codec = *find_ggml_codec("IQ3_XXS");
  const Tensor weights = at::randn({kRows, kCols});
  const Tensor h = correlations(kCols);
  const InputFactor here(h.clone(), kTokens);
  const InputFactor there(to_device(context, h), kTokens);
  EXPECT_GT(share_alike(on_gpu(context, codec, weights, there.options({}, {&codec, 1})),
                        rounded_values(codec, weights, here.options({}, {&codec, 1}))),
            0.9);
}

// One different code changes all that come after it, so most weights agree, and so does the damage.
TEST_F(Gpu, FeedsErrorsBackAsTheCpuDoes) {
  const Tensor weights = at::randn({kRows, kCols});
  const Tensor h = correlations(kCols);
  const Tensor g = correlations(kRows);
  const InputFactor here(h.clone(), kTokens);
  const InputFactor there(to_device(context, h), kTokens);
  const OutputFactor outputs = factor_outputs(diagonal_blocks(g, 64), kTokens);
  const auto damage = [&](const Tensor& rounded) {
    const Tensor errors = rounded - weights;
    return (g.mm(errors).mm(h) * errors).sum().item<double>();
  };
  for (const Codec& codec : every_codec()) {
    for (const bool both_sides : {false, true}) {
      SCOPED_TRACE(codec.name + (both_sides ? ", on both sides" : ""));
      const auto options = [&](const InputFactor& factor) {
        EncodeOptions chosen = factor.options({.refit = both_sides});
        chosen.rows = both_sides ? &outputs.rows : nullptr;
        return chosen;
      };
      const Tensor expected = rounded_values(codec, weights, options(here));
      const Tensor found = on_gpu(context, codec, weights, options(there));
      EXPECT_NEAR(damage(found), damage(expected), 0.1 * damage(expected));
      EXPECT_GT(share_alike(found, expected), both_sides ? 0.3 : 0.9);
    }
  }
}

TEST_F(Gpu, PassesItsOwnCheckWithRoomToSpare) {
  for (const Agreement& found : compare_with_cpu(context.device, Breadth::EveryType))
    EXPECT_GT(found.rows_alike, 0.75) << found.type << ", " << found.rounding;
}

TEST_F(Gpu, RefusesScalesThatOverflow) {
  const Tensor weights = to_device(context, at::randn({kRows, kCols}) * 1e9);
  for (const char* name : {"Q4_0", "Q4_K"}) {
    EXPECT_THROW(rounded_values(*find_ggml_codec(name), weights), InputError) << name;
  }
}

}  // namespace
}  // namespace bitwright
