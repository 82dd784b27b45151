#include "round/factor.h"

#include <gtest/gtest.h>

#include "codec/ggml_codebooks.h"
#include "codec/rotation.h"
#include "kernels/sweep.h"
#include "round/cholesky.h"
#include "round/damping.h"
#include "round/fold.h"
#include "round/round_tensor.h"
#include "round/stage_sums.h"
#include "support/every_codec.h"

namespace bitwright {
namespace {

constexpr double kManyTokens = 1e9;

// Activations whose channels are correlated, as real ones are.
Tensor correlated(std::int64_t tokens, std::int64_t width) {
  const Tensor spectrum = at::arange(1, width + 1).to(at::kFloat).pow(-0.7);
  return (at::randn({tokens, width}) * spectrum).mm(at::randn({width, width}));
}

Tensor gram_of(const Tensor& x) { return x.t().mm(x); }

Tensor damped_hessian(const InputFactor& factor) {
  const std::int64_t size = factor.pivots().size(0);
  const float* data = factor.options({}).columns->hessian;
  return at::tensor(at::ArrayRef(data, size * size)).view({size, size}).to(at::kDouble);
}

Tensor rounded(const Codec& codec, const Tensor& weights, const EncodeOptions& options) {
  Tensor decoded = at::empty_like(weights);
  decode(encode(codec, elements(weights), weights.size(1), options), elements(decoded));
  return decoded;
}

Tensor row_damage(const Tensor& errors, const Tensor& hessian) {
  const Tensor wide = errors.to(at::kDouble);
  return (wide.mm(hessian.to(at::kDouble)) * wide).sum(1);
}

// The update of the GPTQ paper, from an explicit inverse that loses one column at each step.
TEST(InputFactor, GivesTheCodesOfTextbookGptq) {
  at::manual_seed(1);
  constexpr std::int64_t kWidth = 160;
  const Tensor weights = at::randn({16, kWidth});
  const InputFactor factor(gram_of(correlated(500, kWidth)), kManyTokens);
  const EncodeOptions options = factor.options({});
  const Quantized ours =
      encode(mlx_affine_codec(3, 32, FloatType::F16), elements(weights), kWidth, options);
  const Tensor scales = at::tensor(ours.scales).view({16, -1}).to(at::kDouble);
  const Tensor offsets = at::tensor(ours.offsets).view({16, -1}).to(at::kDouble);
  const Tensor codes = at::tensor(ours.codes).view({16, -1});

  Tensor inverse = damped_hessian(factor).inverse();
  const Tensor left = weights.to(at::kDouble);
  for (const std::int32_t column : options.columns->order) {
    const Tensor scale = scales.select(1, column / 32);
    const Tensor shifted = left.select(1, column) - offsets.select(1, column / 32);
    const Tensor code = (shifted / scale).round().clamp(0, 7);
    ASSERT_TRUE(code.to(at::kByte).equal(codes.select(1, column))) << column;
    const Tensor share = inverse[column] / inverse[column][column];
    EXPECT_NEAR((factor.pivots()[column] * inverse[column][column]).item<double>(), 1, 1e-3);
    left.sub_(at::outer(shifted - code * scale, share));
    inverse = inverse - at::outer(inverse[column], share);
  }
}

TEST(InputFactor, SolvesAgainstItsDampedMatrix) {
  at::manual_seed(2);
  const Tensor hessian = gram_of(correlated(400, 300));
  const InputFactor factor(hessian.clone(), kManyTokens);
  const Tensor rows = at::randn({7, 300});
  const Tensor back = factor.solve(rows).to(at::kDouble).mm(damped_hessian(factor));
  EXPECT_LT(((back * hessian.diagonal().mean() - rows).norm() / rows.norm()).item<double>(),
            3e-2);  // with 16-bit products
}

TEST(InputFactor, SolvesUnderARidge) {
  at::manual_seed(2);
  const Tensor hessian = gram_of(correlated(400, 300));
  const InputFactor factor(hessian.clone(), 400);
  const Tensor ridged = damped_hessian(factor);
  ridged.diagonal().mul_(3);
  const Tensor rows = at::randn({7, 300});
  const Tensor back = factor.solve(rows, 2).to(at::kDouble).mm(ridged);
  EXPECT_LT(((back * hessian.diagonal().mean() - rows).norm() / rows.norm()).item<double>(), 2e-3);
}

TEST(InputDamping, SparesChannelsThatAStrongDirectionExplains) {
  at::manual_seed(12);
  const Tensor x = at::randn({4000, 512});
  x.slice(1, 0, 40).add_(at::randn({4000, 1}), 20);
  const Tensor hessian = gram_of(x);
  hessian.div_(hessian.diagonal().mean().item());
  const Tensor shares = input_damping(hessian, 4000) / hessian.diagonal();
  EXPECT_LT(shares.slice(0, 0, 40).max().item<float>(), 0.05);
  EXPECT_GT(shares.slice(0, 40).min().item<float>(), 0.5);
}

TEST(InputFactor, RoundsHeavyColumnsBetterUnderARotation) {
  at::manual_seed(13);
  const Tensor hessian = gram_of(correlated(2000, 512));
  const InputFactor factor(hessian.clone(), kManyTokens);
  const Tensor weights = at::randn({32, 512}) * at::randn(512).exp();
  for (const char* name : {"Q4_K", "IQ3_XXS", "Q5_0"}) {
    std::vector menu(2, *find_ggml_codec(name));
    menu[1].rotation = std::make_shared<Rotation>(make_rotation(256, 512));
    const auto damage = [&](const Codec& codec) {
      return row_damage(rounded_values(codec, weights, factor.options({}, menu)) - weights, hessian)
          .sum()
          .item<double>();
    };
    EXPECT_LT(damage(menu[1]), 0.9 * damage(menu[0])) << name;
  }
}

TEST(InputFactor, SearchesMoreGridsForAMassiveChannel) {
  at::manual_seed(14);
  const Tensor x = at::randn({2000, 512});
  x.select(1, 70).mul_(100);
  const Tensor hessian = gram_of(x);
  const InputFactor factor(hessian.clone(), kManyTokens);
  const Tensor weights = at::randn({256, 512});
  const auto damage = [&](const EncodeOptions& options) {
    return row_damage(rounded(*find_ggml_codec("Q5_K"), weights, options) - weights, hessian)
        .sum()
        .item<double>();
  };
  EncodeOptions usual = factor.options({});
  usual.lopsided = false;
  EXPECT_LT(damage(factor.options({})), 0.8 * damage(usual));
}

TEST(Cholesky, FactorsAndSolvesAcrossPanelsAsLapackDoes) {
  at::manual_seed(9);
  const auto gap = [](const Tensor& found, const Tensor& wanted) {
    return ((found - wanted).norm() / wanted.norm()).item<double>();
  };
  for (const std::int64_t size : {1, 63, 129, 512, 1100}) {
    const Tensor x = at::randn({2 * size + 8, size}, at::kDouble);
    const Tensor a = x.t().mm(x);
    const Tensor wanted = at::linalg_cholesky(a.flip({0, 1})).flip({0, 1}).t().contiguous();
    EXPECT_LT(gap(lower_factor(a.to(at::kFloat)), wanted), 1e-3) << size;
    for (const bool transposed : {false, true}) {
      const Tensor b = at::randn({20, size});
      const Tensor inverse = (transposed ? wanted.t() : wanted).inverse();
      const Tensor solved = b.to(at::kDouble).mm(inverse);
      solve_in_place(b, wanted.to(at::kFloat), transposed);
      EXPECT_LT(gap(b, solved), 2e-3) << size;
    }
    a[0][0] = -1;
    EXPECT_FALSE(lower_factor(a.to(at::kFloat)).defined()) << size;
  }
}

// For a feedback matrix U = I + F, rounding makes U e small and white, so the damage that is left
// is the trace of U^-T H U^-1. The exact factor leaves the least: the sum of its pivots.
TEST(InputFactor, LosesNothingInEitherOrderBesideLoudChannelsAndAMean) {
  at::manual_seed(10);
  constexpr std::int64_t kWidth = 1280;  // three panels
  const Tensor x = correlated(600, kWidth) + 4 * at::randn(kWidth);
  const Tensor hessian = gram_of(x * (2 * at::randn(kWidth)).exp());
  const std::array codebook{ggml_codebook_codecs().front()};
  for (const auto compared : {std::span<const Codec>(), std::span<const Codec>(codebook)}) {
    const InputFactor factor(hessian.clone(), kManyTokens, compared);
    EXPECT_FALSE(factor.strained());
    const EncodeOptions options = factor.options({}, compared);
    const ColumnFeedback& columns = *options.columns;
    EXPECT_TRUE(compared.empty() || options.groups->feedback == columns.feedback);
    const Tensor order = at::tensor(at::ArrayRef(columns.order.data(), kWidth));
    const Tensor damped = damped_hessian(factor).index_select(0, order).index_select(1, order);
    const Tensor spread = at::tensor(at::ArrayRef(columns.feedback, kWidth * kWidth))
                              .view({kWidth, kWidth})
                              .to(at::kDouble)
                              .inverse();
    const Tensor least = at::linalg_cholesky(damped.flip({0, 1})).diagonal().square().flip(0);
    EXPECT_LT((row_damage(spread.t(), damped) / least).max().item<double>(), 1.001);
  }
}

TEST(Feedback, MultipliesATileByRowsOfAnyNumberAndLength) {
  at::manual_seed(11);
  for (const auto [rows, cols] : {std::pair{1, 1}, {7, 33}, {12, 2048}, {70, 4500}}) {
    const Tensor matrix = at::randn({rows, cols + 3});
    const Tensor tile = at::randn({cols, kernels::kTileRows});
    const Tensor sums = at::randn({rows, kernels::kTileRows});
    const Tensor wanted = sums.addmm(matrix.slice(1, 0, cols), tile);
    kernels::multiply_add({matrix.data_ptr<float>(), rows, cols, cols + 3}, tile.data_ptr<float>(),
                          sums.data_ptr<float>());
    EXPECT_TRUE(sums.allclose(wanted, 0, 2e-3)) << rows << " x " << cols;
  }
}

TEST(InputFactor, SurvivesDegenerateStatistics) {
  at::manual_seed(3);
  const Tensor x = at::randn({16, 256});
  const Tensor twins = x.clone();
  twins.select(1, 1).copy_(twins.select(1, 0));
  const Tensor loud = x.clone();
  loud.select(1, 5).mul_(1e4);
  const Tensor silent = x.clone();
  silent.narrow(1, 32, 64).zero_();
  const Tensor weights = at::randn({16, 256});
  for (const Tensor& inputs : {x, twins, loud, silent, x * 0, x * 1e30}) {
    const InputFactor factor(gram_of(inputs), 16);
    const auto energy = gram_of(inputs).trace().item<float>();
    EXPECT_EQ(factor.informed(), energy > 0 && std::isfinite(energy));
    const Tensor errors =
        rounded(*find_ggml_codec("Q4_K"), weights, factor.options({.refit = true})) - weights;
    EXPECT_LT(errors.square().mean().item<double>(), 0.02);
    EXPECT_LT(errors.narrow(1, 32, 64).square().mean().item<double>(), 0.02);
  }
}

// Uncorrelated channels leave nothing to learn, so whatever a few tokens suggest is noise.
TEST(Rounding, AFewTokensDoLittleHarmOnEitherSide) {
  at::manual_seed(8);
  const Codec codec = mlx_affine_codec(4, 64, FloatType::F16);
  const Tensor weights = at::randn({128, 128});
  const auto error = [&](const EncodeOptions& options) {
    return (rounded(codec, weights, options) - weights).square().sum().item<double>();
  };
  for (const std::int64_t tokens : {1, 3, 10, 30}) {
    const auto heavy_tailed = [&] { return gram_of(at::randn({tokens, 128}).pow(3)); };
    const InputFactor inputs(heavy_tailed(), tokens);
    const OutputFactor outputs = factor_outputs(heavy_tailed(), tokens);
    EncodeOptions options = inputs.options({.refit = true});
    options.rows = &outputs.rows;
    EXPECT_LT(error(options), error({})) << tokens;
  }
}

TEST(Rounding, FeedbackHelpsAndRefitNeverHurtsInEveryCodec) {
  at::manual_seed(4);
  const Tensor weights = at::randn({40, 256}) * 0.02;
  const InputFactor factor(gram_of(correlated(2000, 256)), kManyTokens);
  const Tensor hessian = damped_hessian(factor);
  for (const Codec& codec : every_codec()) {
    const auto damage = [&](const EncodeOptions& options) {
      return row_damage(rounded(codec, weights, options) - weights, hessian);
    };
    const Tensor fed = damage(factor.options({}));
    const Tensor refitted = damage(factor.options({.refit = true}));
    EXPECT_LT(fed.sum().item<double>(), 0.8 * damage({.search = true}).sum().item<double>())
        << codec.name;
    EXPECT_TRUE(refitted.le(fed * 1.0001).all().item<bool>()) << codec.name;
    EXPECT_LT(refitted.sum().item<double>(), fed.sum().item<double>()) << codec.name;
  }
}

TEST(Rounding, FeedbackBetweenWordsHelpsInEveryCodebook) {
  at::manual_seed(8);
  const Tensor weights = at::randn({40, 512}) * 0.02;
  const InputFactor factor(gram_of(correlated(2000, 512)), kManyTokens);
  const Tensor hessian = damped_hessian(factor);
  for (const Codec& codec : ggml_codebook_codecs()) {
    const auto damage = [&](const EncodeOptions& options) {
      return row_damage(rounded(codec, weights, options) - weights, hessian).sum().item<double>();
    };
    const EncodeOptions fed = factor.options({}, {&codec, 1});
    EXPECT_LT(damage(fed), 0.8 * damage({.search = true, .importance = fed.importance}))
        << codec.name;
    EXPECT_THROW(damage(factor.options({})), std::runtime_error);
  }
}

TEST(Rounding, RefittedGridsPackWithoutLoss) {
  at::manual_seed(5);
  const Tensor weights = at::randn({20, 256}) * 0.02;
  const InputFactor factor(gram_of(correlated(500, 256)), kManyTokens);
  for (const Codec& codec : ggml_codecs()) {
    const EncodeOptions options = factor.options({.refit = true}, {&codec, 1});
    std::vector<std::byte> bytes(ggml_type(codec).bytes(weights.numel()));
    pack_ggml(encode(codec, elements(weights), 256, options), bytes);
    const Tensor unpacked = at::empty_like(weights);
    decode_ggml(ggml_type(codec), bytes, elements(unpacked));
    EXPECT_TRUE(unpacked.equal(rounded(codec, weights, options))) << codec.name;
  }
}

TEST(OutputFactor, FeedbackBetweenRowsGainsAtLeastWhatItPredicts) {
  at::manual_seed(6);
  constexpr std::int64_t kRows = 200;  // the last tile is short
  const Tensor g = gram_of(correlated(2000, kRows));
  const Tensor weights = at::randn({kRows, 512});
  const OutputFactor factor = factor_outputs(g, kManyTokens);
  const auto damage = [&](const RowFeedback* rows) {
    const Tensor errors = rounded(*find_ggml_codec("Q5_K"), weights, {.rows = rows}) - weights;
    return row_damage(errors.t(), g).sum().item<double>();
  };
  const double gain = damage(&factor.rows) / damage(nullptr);
  EXPECT_LT(factor.gain, 0.7);
  EXPECT_LT(gain, factor.gain);  // damping keeps the prediction on the safe side
}

TEST(StageSums, CorrectionUndoesPartOfAnUpstreamError) {
  at::manual_seed(7);
  const Tensor x = at::randn({4000, 48});
  const Tensor z = x + x.mm(at::randn({48, 48}) * 0.03);
  const Tensor weights = at::randn({24, 48});
  const Tensor wanted = x.mm(weights.t());
  const auto miss = [&](const Tensor& w) {
    return (z.mm(w.t()) - wanted).square().sum().item<double>();
  };
  const Context context;
  StageSums reader(context, 48, true);
  reader.add(x, z, at::ones(4000));
  StageSums writer(context, 48, true);
  writer.add_for_writer(wanted - z.mm(weights.t()), z, at::ones(4000));
  for (StageSums* sums : {&reader, &writer}) {
    sums->factor(kManyTokens);
    EXPECT_LT(miss(sums->correction().apply(weights)), 0.5 * miss(weights));
  }
}

TEST(Fold, ANormIsExactInItsStoredTypeEvenAtTheEdges) {
  const Tensor weight = at::tensor({1.0F, -0.37F, 0.0F, 60000.0F, 0x1p-24F});
  const FoldedNorm folded =
      fold_norm(weight, at::tensor({1.7F, 0.3F, 2.0F, 0.5F, 8.0F}), FloatType::F16);
  EXPECT_TRUE(folded.weight.to(at::kHalf).to(at::kFloat).equal(folded.weight));
  EXPECT_TRUE(at::allclose(folded.weight * folded.fold, weight, 1e-6, 0));
  EXPECT_NEAR(folded.fold[0].item<float>(), 1.7, 1e-2);
}

}  // namespace
}  // namespace bitwright
