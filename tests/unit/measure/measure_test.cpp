#include "measure/measure.h"

#include <gtest/gtest.h>

#include "codec/compressed.h"
#include "codec/ggml.h"
#include "codec/mlx_affine.h"
#include "codec/rotation.h"
#include "family/registry.h"
#include "measure/labels.h"
#include "measure/probe.h"
#include "model/walker.h"
#include "round/rounded_inputs.h"
#include "support/tiny_model.h"

namespace bitwright {
namespace {

const Context kCpu;

Windows random_windows(std::uint64_t count, std::uint64_t seed) {
  Windows windows{.length = 32};
  for (std::uint64_t i = 0; i < 32U * count; ++i)
    windows.ids.push_back(keyed_bits({seed, i}) % 256);
  return windows;
}

// The source with one matrix rounded.
class OneRounded : public Weights {
 public:
  OneRounded(const Source& source, Role role, const Codec& codec)
      : source_(source), role_(role), values_(source.shape(role).size()) {
    source.read(role, 0, values_);
    decode(encode(codec, values_, source.shape(role).cols), values_);
  }

  [[nodiscard]] bool has(Role role) const override { return source_.has(role); }
  [[nodiscard]] Shape shape(Role role) const override { return source_.shape(role); }
  void read(Role role, std::int64_t first_row, std::span<float> values) const override {
    if (role != role_) return source_.read(role, first_row, values);
    std::copy_n(&values_[first_row * shape(role).cols], values.size(), values.begin());
  }

 private:
  const Source& source_;
  Role role_;
  std::vector<float> values_;
};

Tensor log_probabilities(const Model& model, const Windows& windows, Tap& tap) {
  const Tokens tokens(kCpu, windows);
  Stream stream = start_stream(model, tokens);
  Progress silent;
  walk(model, Direction::Forward, "", silent,
       [&](const Block& block) { run_block(model, block, tokens, stream, tap); });
  const Tensor logits = at::empty({tokens.size(), model.architecture.vocabulary});
  model.logits(tap.input(model.head(), model.normalize(stream.values, model.read(kFinalNorm))),
               logits);
  return logits.to(at::kDouble).log_softmax(1);
}

void expect_damage_near_kl(const TinyOptions& options, const Codec& codec) {
  const TempDir folder;
  write_tiny_model(folder.path(), options);
  const Source source(folder.path(), identify);
  Menus menus;
  for (const auto& [role, tensor] : source.tensors()) {
    if (is_matrix(role) && (role != kEmbedding || codec.inputs == InputKind::Float))
      menus[role] = {codec};
  }
  const Windows scoring = random_windows(192, 2);
  Progress silent;
  Savepoints none;
  const Damage damage =
      measure_fisher(kCpu, source, menus, random_windows(4, 1), scoring,
                     {.rounding = Rounding::Nearest, .sampled_rows = 128, .row_block = 64},
                     folder.path(), none, silent);
  Tap untapped;
  const Tensor p = log_probabilities({kCpu, source.architecture(), source}, scoring, untapped);
  ASSERT_EQ(damage.size(), menus.size());
  for (const auto& [role, predicted] : damage) {
    const OneRounded weights(source, role, codec);
    RoundedInputs tap;
    tap.roundings[role] = {.kind = codec.inputs};
    const Tensor q = log_probabilities({kCpu, source.architecture(), weights}, scoring, tap);
    const auto kl = (p.exp() * (p - q)).sum(1).mean().item<double>();
    EXPECT_NEAR(predicted[0] / kl, 1, 0.3) << to_string(role);
  }
}

TEST(Fisher, PredictsEachMatrixsKlWithAnUntiedHead) {
  expect_damage_near_kl({.model_type = "qwen3", .biases = true},
                        mlx_affine_codec(5, 32, FloatType::F16));
}

TEST(Fisher, PredictsEachMatrixsKlWithATiedHeadAndMultipliers) {
  expect_damage_near_kl({.model_type = "granite", .tied = true},
                        mlx_affine_codec(5, 32, FloatType::F16));
}

TEST(Fisher, CountsRoundedInputs) {
  expect_damage_near_kl({.layers = 1}, fp8_codec(0, 1, FloatType::BF16, InputKind::Fp8PerToken));
}

// A window's first token attends to itself alone, whatever its query.
TEST(Fisher, WeighsEachPositionsLoss) {
  const TempDir folder;
  write_tiny_model(folder.path(), {.layers = 1});
  const Source source(folder.path(), identify);
  const Role query{0, Kind::Query};
  const auto cost_of_query = [&](float later_weight) {
    Windows text = random_windows(16, 1);
    for (std::int64_t at = 0; at < text.tokens(); ++at)
      text.weights.push_back(at % text.length == 0 ? 1 : later_weight);
    const TempDir work;
    Progress silent;
    Savepoints none;
    return measure_fisher(kCpu, source, {{query, {mlx_affine_codec(4, 32, FloatType::F16)}}}, text,
                          {}, {.rounding = Rounding::Nearest, .sampled_rows = 128, .row_block = 64},
                          work.path(), none, silent)
        .at(query)
        .front();
  };
  EXPECT_LT(cost_of_query(1e-4F), 0.05 * cost_of_query(1));
}

TEST(InputDamage, IsTheMeanSquareOfWhatRoundedInputsDoInEitherBasis) {
  at::manual_seed(4);
  const Tensor x = at::randn({4096, 512});
  x.select(1, 7).mul_(60);
  const Tensor at_input = at::randn({4096, 512});
  std::vector menu{*find_ggml_codec("Q6_K"), *find_ggml_codec("Q8_0"), *find_ggml_codec("Q6_K"),
                   *find_ggml_codec("f16")};
  menu[2].rotation = std::make_shared<Rotation>(make_rotation(256, 512));
  InputDamage damage(menu, 0);
  damage.add(x, at_input, 1);
  for (const Codec& codec : menu) {
    const Tensor changes = (input_error(input_rounding_for(codec, 0), x) * at_input).sum(1);
    EXPECT_NEAR(damage.of(codec), changes.square().sum().item<double>(), 0.15 * damage.of(codec));
  }
  EXPECT_GT(damage.of(menu[0]), 5 * damage.of(menu[1]));
  EXPECT_GT(damage.of(menu[0]), 20 * damage.of(menu[2]));
  EXPECT_EQ(damage.of(menu[3]), 0);
}

// One row and one token hold nearly all of the gradient, as around a massive activation. The damage
// of any one rounding is then a single square, but a plan needs its expectation.
TEST(Probe, FindsTheExpectedDamageOfARowThatOutweighsAllOthers) {
  constexpr std::int64_t kTokens = 256;
  constexpr std::int64_t kCols = 256;
  const std::vector menu{
      mlx_affine_codec(4, 32, FloatType::F16), mlx_affine_codec(5, 32, FloatType::F16),
      mlx_affine_codec(6, 32, FloatType::F16), mlx_affine_codec(8, 32, FloatType::F16)};
  for (std::uint64_t seed = 0; seed < 8; ++seed) {
    at::manual_seed(seed);
    const Tensor weights = at::randn({128, kCols});
    weights[5].mul_(3);
    const Tensor x = at::randn({kTokens, kCols});
    const Tensor gradient = at::randn({kTokens, 128});
    gradient[9][5] = 1000;
    const Tensor sequences = at::arange(kTokens).floor_divide(kTokens / 4);
    Probe probe(kCpu, menu, weights, {weights, fast_type(kCpu.device), Precision::Full},
                gradient.square().sum(0), 32, seed, 0, 4);
    probe.take(try_codecs(std::array{probe.tryout({})}, {}).front(), {});
    const at::ScalarType type = fast_type(kCpu.device);
    probe.add(x.to(type), gradient.to(type), at::ones(kTokens), sequences);
    const std::vector<double> damage = probe.damage(kCpu.ranks, 1);

    const Tensor pull =
        gradient.view({4, -1, 128}).mT().bmm(x.view({4, -1, kCols})).square().sum({0, 2});
    for (std::size_t i = 0; i < menu.size(); ++i) {
      const Tensor variances = try_codecs({menu[i]}, weights, {}, {}).errors[0].square().mean(1);
      EXPECT_NEAR(damage[i] / (pull.dot(variances).item<double>() / 2), 1, 0.4)
          << seed << menu[i].name;
    }
  }
}

TEST(Probe, CallsNoRoundingFreeThatIsNot) {
  at::manual_seed(3);
  const at::ScalarType type = fast_type(kCpu.device);
  const Tensor weights = at::randn({64, 128});
  const Tensor x = at::randn({64, 128}).to(type);
  const auto damage = [&](const Tensor& fisher, const Tensor& inputs) {
    Probe probe(kCpu, {mlx_affine_codec(4, 32, FloatType::F16)}, weights,
                {weights, type, Precision::Full}, fisher, 16, 0, 0, 1);
    probe.take(try_codecs(std::array{probe.tryout({})}, {}).front(), {});
    probe.add(inputs, at::eye(64).to(type), at::ones(64), at::zeros(64, at::kLong));
    return probe.damage(kCpu.ranks, 1).front();
  };
  const double usual = damage(at::ones(64), x);
  EXPECT_GT(usual, 0);
  EXPECT_EQ(damage(at::zeros(64), x), usual) << "an expert that only later tokens reach";
  EXPECT_EQ(damage(at::ones(64), at::zeros_like(x)), 0);
  x[7][7] = NAN;
  EXPECT_FALSE(std::isfinite(damage(at::ones(64), x)));
}

TEST(Labels, HaveTheFisherMatrixForCovarianceAcrossSlabs) {
  at::manual_seed(1);
  const TempDir folder;
  write_tiny_model(folder.path(), {.model_type = "granite", .layers = 1, .vocabulary = 9000});
  const Source source(folder.path(), identify);
  const Model model{kCpu, source.architecture(), source};
  const Tensor hidden = at::randn({1, 64}) * 9;
  Progress silent;
  const LogitGradient drawn = draw_logit_gradient(model, hidden.repeat({3000, 1}),
                                                  at::arange(3000 * hidden.size(0)), 5, silent);
  const Tensor gradients = model.mix_rows(kHead, drawn.ids, drawn.coefficients);

  const Tensor rows = model.read(kHead) / source.architecture().logits_divisor;
  const Tensor p = rows.mv(hidden[0]).softmax(0);
  const Tensor centred = rows - p.matmul(rows);
  const Tensor expected = (centred.t() * p).mm(centred);
  const Tensor found = gradients.t().mm(gradients) / 3000;
  EXPECT_LT(((found - expected).norm() / expected.norm()).item<double>(), 0.15);
}

TEST(RowSample, EstimatesASumWithoutBias) {
  at::manual_seed(2);
  const Tensor importance = at::randn(500).exp().square();
  const Tensor values = at::rand(500);
  double mean = 0;
  for (std::uint64_t key = 0; key < 400; ++key) {
    const RowSample sample = sample_rows(importance, 64, key);
    ASSERT_NEAR(sample.rows.size(0), 64, 1);
    mean += (values.index_select(0, sample.rows) * sample.weights).sum().item<double>() / 400;
  }
  EXPECT_NEAR(mean / values.sum().item<double>(), 1, 0.04);
}

TEST(OutputError, EqualsTheEnergiesOfTheFirstProjection) {
  const TempDir folder;
  write_tiny_model(folder.path());
  const Source source(folder.path(), identify);
  const Model model{kCpu, source.architecture(), source};
  const Role query{.layer = 0, .kind = Kind::Query};
  const Codec codec = fp8_codec(0, 1, FloatType::BF16, InputKind::Fp8PerToken);
  const Windows windows = random_windows(8, 3);
  Progress silent;
  const OutputError found =
      measure_output_error(kCpu, source, {{query, {codec}}}, windows, silent).at(query);

  const Tensor x = model.normalize(model.embed(Tokens(kCpu, windows).ids),
                                   model.read({.layer = 0, .kind = Kind::AttentionNorm}));
  const Tensor weights = model.read(query);
  const Tensor decoded = at::empty_like(weights);
  decode(encode(codec, elements(weights), 64, {.search = true}), elements(decoded));
  const Tensor y = x.mm(weights.t());
  const Tensor miss = with_rounded_inputs({.kind = codec.inputs}, x).mm(decoded.t()) - y;
  EXPECT_NEAR(found.output / y.square().sum().item<double>(), 1, 0.01);
  EXPECT_NEAR(found.error[0] / miss.square().sum().item<double>(), 1, 0.05);
}

}  // namespace
}  // namespace bitwright
