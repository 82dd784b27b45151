// The GPU's rounder against the CPU's, which was written apart from it. `make test` runs these on
// the mock GPU, and `make test-gpu` on a real one.

#include <gtest/gtest.h>

#include "base/error.h"
#include "codec/ggml_codebooks.h"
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
    const gpu::Opened opened = gpu::open(gpu::Kind::Cuda, 0);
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
  const RoundedTensor rounded =
      round_tensors(std::array{RoundJob{codec, to_device(context, weights), options}}).front();
  Tensor written = at::empty_like(weights);
  decode(rounded.quantized, elements(written));
  EXPECT_TRUE(written.allclose(to_host(rounded.on_gpu), 1e-5, 1e-6));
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

TEST_F(Gpu, FindsTheWordsOfTheCpu) {
  const Tensor weights = at::randn({kRows / 5, kCols});
  const Tensor h = correlations(kCols);
  const InputFactor here(h.clone(), kTokens);
  const InputFactor there(to_device(context, h), kTokens);
  for (const Codec& codec : ggml_codebook_codecs()) {
    for (const Rounding rounding : {Rounding::Nearest, Rounding::Gptq}) {
      EXPECT_GT(share_alike(on_gpu(context, codec, weights, there.options({rounding}, {&codec, 1})),
                            rounded_values(codec, weights, here.options({rounding}, {&codec, 1}))),
                0.9)
          << codec.name;
    }
  }
}

// As a stage's matrices, a menu's codecs and a layer's experts are: unlike in rows, type and H.
TEST_F(Gpu, RoundsMatricesTogetherAsItDoesApart) {
  constexpr std::int64_t kWide = 512;
  const InputFactor first(to_device(context, correlations(kWide)), kTokens);
  const InputFactor second(to_device(context, correlations(kWide)), kTokens);
  const OutputFactor outputs = factor_outputs(diagonal_blocks(correlations(40), 32), kTokens);
  const std::vector codecs{*find_ggml_codec("Q4_K"), *find_ggml_codec("IQ2_XXS"),
                           *find_ggml_codec("Q8_0"), *find_ggml_codec("IQ3_XXS"),
                           fp8_codec(0, 1, FloatType::F32, InputKind::Float)};
  std::vector<RoundJob> jobs;
  for (const Codec& codec : codecs) {
    const bool fed = jobs.size() % 2 == 0;
    EncodeOptions options =
        (jobs.size() < 2 ? first : second).options({.refit = true}, {&codec, 1});
    options.rows = fed ? &outputs.rows : nullptr;
    jobs.push_back({codec, to_device(context, at::randn({fed ? 40 : 7, kWide})), options});
  }
  jobs.push_back({codecs[0], jobs[1].weights * 1e9, jobs[0].options});
  jobs.back().options.rows = nullptr;
  const std::vector<Tensor> together = rounded_values(jobs);
  for (std::size_t i = 0; i < codecs.size(); ++i) {
    const Tensor apart = rounded_values(codecs[i], jobs[i].weights, jobs[i].options);
    EXPECT_GT(share_alike(to_host(together[i]), to_host(apart)), 0.9) << codecs[i].name;
  }
  EXPECT_FALSE(together.back().defined());
}

TEST_F(Gpu, HasMemoryThatTheHostCannotRead) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const Tensor ones = at::ones(4, on_device(context));
  EXPECT_DEATH_IF_SUPPORTED(std::exit(static_cast<int>(*ones.data_ptr<float>() - 1)), "");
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
