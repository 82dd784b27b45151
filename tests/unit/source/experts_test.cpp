// Sources with experts, latent attention, multi-token prediction and FP8 weights.

#include <set>

#include "source/source_support.h"

namespace bitwright {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

const std::string kExperts = "model.layers.1.mlp.experts.";
const std::string kUp = "model.layers.0.mlp.up_proj.weight";
constexpr Role kUpRole{0, Kind::Up};

Role routed(Kind kind, int expert) { return {.layer = 1, .kind = kind, .expert = expert}; }

// In uneven steps, which start and end inside blocks and heads.
std::vector<float> read_in_steps(const Source& source, Role role) {
  const auto [rows, cols] = source.shape(role);
  std::vector<float> values(rows * cols);
  for (std::int64_t row = 0, step = 1; row < rows; row += step, step = step * 3 + 2) {
    source.read(role, row,
                std::span(values).subspan(row * cols, std::min(step, rows - row) * cols));
  }
  return values;
}

void expect_same_values(const Source& actual, const Source& expected) {
  ASSERT_EQ(actual.tensors().size(), expected.tensors().size());
  for (const auto& [role, tensor] : expected.tensors()) {
    EXPECT_EQ(actual.shape(role), tensor.shape) << to_string(role);
    EXPECT_TRUE(read_in_steps(actual, role) == read_all(expected, role)) << to_string(role);
  }
}

std::vector<float> transposed(std::span<const float> values, std::int64_t cols) {
  const std::int64_t rows = std::ssize(values) / cols;
  std::vector<float> turned(values.size());
  for (std::int64_t i = 0; i < std::ssize(values); ++i)
    turned[i % cols * rows + i / cols] = values[i];
  return turned;
}

// Replaces layer 1's single matrices with these names by one stack.
void stack(TinyModel& model, const std::string& name, const std::vector<std::string>& parts,
           bool transpose) {
  TinyTensor all;
  for (int expert = 0; expert < TinyOptions().experts; ++expert) {
    std::vector<float> values;
    std::int64_t cols = 1;
    for (const std::string& part : parts) {
      const auto single =
          model.tensors.extract(fmt::format("{}{}.{}.weight", kExperts, expert, part));
      std::ranges::copy(single.mapped().values, std::back_inserter(values));
      cols = single.mapped().shape.back();
    }
    all.shape = {expert + 1, std::ssize(values) / cols, cols};
    std::ranges::copy(transpose ? transposed(values, cols) : values,
                      std::back_inserter(all.values));
  }
  if (transpose) std::swap(all.shape[1], all.shape[2]);
  model.tensors[kExperts + name] = all;
}

void stack_experts(TinyModel& model, bool transpose) {
  stack(model, "gate_up_proj", {"gate_proj", "up_proj"}, transpose);
  stack(model, "down_proj", {"down_proj"}, transpose);
}

// Stores a tensor as FP8 with another scale for each block. Returns what it then stands for.
std::vector<float> make_fp8(TinyModel& model, const std::string& name, Shape block,
                            const std::vector<std::int64_t>& scale_shape,
                            const std::string& suffix = "_scale_inv") {
  TinyTensor& tensor = model.tensors.at(name);
  const std::int64_t cols = tensor.shape.back();
  const std::int64_t rows = tensor.shape[tensor.shape.size() - 2];
  std::map<std::array<std::int64_t, 3>, float> scales;
  std::vector<float> meant;
  for (std::int64_t i = 0; i < std::ssize(tensor.values); ++i) {
    const std::array place{i / cols / rows, i / cols % rows / block.rows, i % cols / block.cols};
    const float next = 0.003F + 0.0001F * static_cast<float>(scales.size());
    const float scale = scales.try_emplace(place, next).first->second;
    tensor.values[i] = from_e4m3(to_e4m3(tensor.values[i] / scale));
    meant.push_back(tensor.values[i] * scale);
  }
  tensor.fp8 = true;
  TinyTensor& stored = model.tensors[name + suffix] = {.shape = scale_shape};
  for (const auto& [place, scale] : scales) stored.values.push_back(scale);
  return meant;
}

TinyOptions with_config(const std::string& family, const char* keys) {
  return {.model_type = family,
          .edit = [keys](TinyModel& model) { model.config.update(Json::parse(keys)); }};
}

TEST_F(SourceTest, MapsExpertsToRoles) {
  const Source mixtral = open({.model_type = "mixtral"});
  const std::string block = "model.layers.1.block_sparse_moe.";
  EXPECT_EQ(mixtral.tensors().at(routed(Kind::Up, 2)).label(), block + "experts.2.w3.weight");
  EXPECT_EQ(mixtral.tensors().at(routed(Kind::Down, 3)).label(), block + "experts.3.w2.weight");
  EXPECT_FALSE(mixtral.has({1, Kind::Gate}));

  const Source granite = open({.model_type = "granitemoe"});
  EXPECT_EQ(granite.tensors().at(routed(Kind::Up, 2)).label(),
            block + "input_linear.weight:expert.2.up");
  const std::span stored(model.tensors.at(block + "input_linear.weight").values);
  const std::int64_t size = granite.shape(routed(Kind::Up, 2)).size();
  EXPECT_THAT(read_all(granite, routed(Kind::Up, 2)),
              testing::ElementsAreArray(stored.subspan(5 * size, size)));

  const Source deepseek = open({.model_type = "deepseek_v3"});
  EXPECT_EQ(deepseek.tensors().at({0, Kind::Gate}).name, "model.layers.0.mlp.gate_proj.weight");
  EXPECT_EQ(deepseek.tensors().at({1, Kind::Gate}).name,
            "model.layers.1.mlp.shared_experts.gate_proj.weight");
  EXPECT_EQ(deepseek.shape(bias_of({1, Kind::Router})), (Shape{1, 4}));
  EXPECT_FALSE(deepseek.has({0, Kind::Router}));
}

TEST_F(SourceTest, GivesEachRoleItsOwnNames) {
  for (const char* family : {"granitemoe", "glm_moe_dsa"}) {
    const Source source = open({.model_type = family}).with({.split_latent = true});
    std::set<std::string> names;
    for (const auto& [role, tensor] : source.tensors())
      names.insert({to_string(role), tensor.label()});
    EXPECT_EQ(names.size(), 2 * source.tensors().size()) << family;
  }
}

// The hidden size is 64, so a width of 32 makes one stack square and a width of 64 the other.
TEST_F(SourceTest, ReadsSingleStackedAndTransposedExpertsAlike) {
  for (const std::int64_t width : {24, 32, 64}) {
    TinyOptions options{.model_type = "qwen3_moe", .expert_width = width};
    const Source single = open(options);
    for (const bool transpose : {false, true}) {
      SCOPED_TRACE(fmt::format("width {}, transposed {}", width, transpose));
      options.edit = [&](TinyModel& m) { stack_experts(m, transpose); };
      expect_same_values(open(options), single);
    }
  }
}

TEST(SourceRefusal, NamesWhatIsWrongWithTheExperts) {
  const auto refusal_after = [](const std::function<void(TinyModel&)>& edit) {
    return refusal_of({.model_type = "qwen3_moe", .expert_width = 24, .edit = edit});
  };
  EXPECT_THAT(refusal_after([](TinyModel& m) { m.tensors.erase(kExperts + "2.up_proj.weight"); }),
              HasSubstr(kExperts + "2.up_proj.weight is missing"));
  EXPECT_THAT(refusal_after([](TinyModel& m) { m.config["num_experts"] = 3; }),
              HasSubstr("experts.3.down_proj.weight has no role"));
  EXPECT_THAT(
      refusal_after([](TinyModel& m) {
        stack(m, "gate_up_proj", {"gate_proj", "up_proj"}, /*transpose=*/true);
        stack(m, "down_proj", {"down_proj"}, /*transpose=*/false);
      }),
      HasSubstr("gate_up_proj has shape [4, 64, 48], where the config implies [4, 48, 64]"));
}

TEST_F(SourceTest, OpensSixtyThousandMatrices) {
  const Source source = open({.model_type = "qwen3_moe",
                              .layers = 20,
                              .hidden = 8,
                              .experts = 1000,
                              .expert_width = 1,
                              .shards = 4});
  EXPECT_EQ(read_all(source, {.layer = 19, .kind = Kind::Down, .expert = 999}),
            model.tensors.at("model.layers.19.mlp.experts.999.down_proj.weight").values);
}

TEST_F(SourceTest, SplitsLatentAttentionByHead) {
  const TinyOptions options{
      .model_type = "deepseek_v3", .latent_rank = 40, .key_width = 20, .value_width = 12};
  const Source whole = open(options);
  const Source split = whole.with({.split_latent = true});
  std::vector<float> keys;
  std::vector<float> values;
  const std::span stored(model.tensors.at("model.layers.1.self_attn.kv_b_proj.weight").values);
  const std::size_t rank = options.latent_rank;
  for (std::int64_t head = 0; head < options.heads; ++head) {
    const auto rows = stored.subspan(head * 32 * rank, 32 * rank);
    std::ranges::copy(transposed(rows.first(20 * rank), options.latent_rank),
                      std::back_inserter(keys));
    std::ranges::copy(rows.last(12 * rank), std::back_inserter(values));
  }
  EXPECT_EQ(split.shape({1, Kind::KeyUp}), (Shape{160, 20}));
  EXPECT_EQ(read_in_steps(split, {1, Kind::KeyUp}), keys);
  EXPECT_EQ(read_in_steps(split, {1, Kind::ValueUp}), values);
  EXPECT_FALSE(split.has({1, Kind::LatentUp}));
  EXPECT_FALSE(whole.has({1, Kind::KeyUp}));
  EXPECT_EQ(split.parameters(), whole.parameters());
}

TEST_F(SourceTest, KeepsOrDropsMultiTokenPrediction) {
  for (const char* family : {"deepseek_v3", "glm_moe_dsa"}) {
    SCOPED_TRACE(family);
    const Source dropped = open({.model_type = family, .mtp_layers = 1});
    EXPECT_EQ(dropped.stored_mtp_layers(), 1);
    EXPECT_EQ(dropped.config()["num_nextn_predict_layers"], 0);
    EXPECT_EQ(dropped.tensors().rbegin()->first.layer, 1);
    EXPECT_THAT(dropped.warnings(), ElementsAre(HasSubstr("left out the multi-token-prediction")));

    const Source kept = dropped.with({.keep_mtp = true});
    EXPECT_EQ(kept.tensors().size(), model.tensors.size());
    EXPECT_EQ(kept.architecture().mtp_layers, 1);
    EXPECT_EQ(kept.config()["num_nextn_predict_layers"], 1);
    EXPECT_THAT(kept.architecture().dense_layers(), ElementsAre(0));
    EXPECT_TRUE(kept.architecture().has_experts(2));
    EXPECT_THAT(kept.warnings(), IsEmpty());
    EXPECT_TRUE(kept.with({.split_latent = true, .keep_mtp = true}).has({2, Kind::KeyUp}));
  }
}

TEST_F(SourceTest, MakesTheConfigAgreeWhenMultiTokenPredictionIsAbsent) {
  const Source source = open(with_config("glm_moe_dsa", R"({"num_nextn_predict_layers": 1})"))
                            .with({.keep_mtp = true});
  EXPECT_EQ(source.architecture().mtp_layers, 0);
  EXPECT_EQ(source.config()["num_nextn_predict_layers"], 0);
  EXPECT_THAT(source.warnings(), ElementsAre(HasSubstr("the checkpoint holds 0")));
}

TEST(SourceRefusal, DoesNotTakeAnOrdinaryLayerForMultiTokenPrediction) {
  EXPECT_THAT(refusal_of(with_config("deepseek_v3",
                                     R"({"num_hidden_layers": 1, "num_nextn_predict_layers": 1})")),
              HasSubstr("model.layers.1.input_layernorm.weight has no role"));
}

TEST_F(SourceTest, ReadsSharedIndexersInEveryDialect) {
  for (const char* keys :
       {R"({"indexer_types": ["full", "shared", "full", "shared"], "index_topk_pattern": "FFFF"})",
        R"({"index_topk_pattern": "FSFS"})",
        R"({"index_topk_pattern": ["full", "shared", "full", "shared"]})",
        R"({"index_topk_freq": 2, "index_skip_topk_offset": 1})"}) {
    for (const bool stored_anyway : {false, true}) {
      const Source source = open({.model_type = "glm_moe_dsa",
                                  .layers = 4,
                                  .shared_indexers = !stored_anyway,
                                  .edit = [&](TinyModel& m) {
                                    m.config.erase("indexer_types");
                                    m.config.update(Json::parse(keys));
                                  }});
      for (int layer = 0; layer < 4; ++layer)
        EXPECT_EQ(source.has({layer, Kind::IndexKey}), layer % 2 == 0) << keys;
      EXPECT_TRUE(source.has(bias_of({2, Kind::IndexKeyNorm})));
      EXPECT_FALSE(source.has({3, Kind::IndexKey}));
      EXPECT_EQ(source.warnings().empty(), !stored_anyway);
    }
  }
}

TEST(SourceRefusal, NamesRoutingThatCannotBeRun) {
  const std::vector<std::array<const char*, 3>> rows{
      {"mixtral", R"({"num_experts_per_tok": 5})", "num_experts_per_tok is 5"},
      {"mixtral", R"({"num_local_experts": 1000000})", "the limit is"},
      {"qwen3_moe", R"({"mlp_only_layers": [0.5]})", "a list of whole numbers"},
      {"deepseek_v3", R"({"scoring_func": "softmax"})", "scoring_func"},
      {"deepseek_v3", R"({"topk_method": "greedy"})", "topk_method"},
      {"deepseek_v3", R"({"moe_layer_freq": 2})", "moe_layer_freq"},
      {"deepseek_v3", R"({"n_group": 3})", "n_group (3)"},
      {"deepseek_v3", R"({"n_group": 2, "topk_group": 3})", "topk_group (3)"},
      {"deepseek_v3", R"({"n_group": 2, "num_experts_per_tok": 3})", "topk_group (1)"},
      {"deepseek_v3", R"({"qk_rope_head_dim": 15})", "even qk_rope_head_dim"},
      {"glm_moe_dsa", R"({"q_lora_rank": null})", "q_lora_rank"},
      {"glm_moe_dsa", R"({"rope_interleave": false})", "rope_interleave"},
      {"glm_moe_dsa", R"({"indexer_types": ["shared", "full"]})", "the first layer"},
      {"glm_moe_dsa", R"({"indexer_types": ["full"]})", "1 entries for 2 layers"},
      {"glm_moe_dsa", R"({"mlp_layer_types": ["dense", "moe"]})", "neither sparse nor dense"},
  };
  for (const auto& [family, keys, message] : rows) {
    EXPECT_THAT(refusal_of(with_config(family, keys)), HasSubstr(message)) << keys;
  }
}

TEST_F(SourceTest, DecodesFp8WithScalarRowOrBlockScales) {
  struct Case {
    Shape block;
    std::vector<std::int64_t> scales;
    const char* config;
  };
  const char* plain = R"({"quant_method": "fp8"})";
  const std::vector<Case> cases{
      {{192, 320}, {}, plain},
      {{192, 320}, {1}, R"({"quant_method": "modelopt", "quant_algo": "FP8"})"},
      {{1, 320}, {192}, plain},
      {{1, 320}, {192, 1}, R"({"quant_method": "fbgemm_fp8"})"},
      {{128, 128}, {2, 3}, plain},
      {{100, 110}, {2, 3}, R"({"quant_method": "fp8", "weight_block_size": [100, 110]})"},
      {{1, 128}, {192, 3}, R"({"quant_method": "fp8", "weight_block_size": [1, 128]})"},
      {{64, 96}, {3, 4}, R"({"quant_method": "compressed-tensors", "format": "float-quantized",
          "config_groups": {"a": {"weights": {"block_structure": [64, 96]}}}})"},
  };
  for (const Case& test : cases) {
    for (const char* suffix : {"_scale_inv", "_scale"}) {
      SCOPED_TRACE(fmt::format("{} {}", suffix, test.config));
      std::vector<float> meant;
      // More shards than tensors, so that the scales are in another.
      const Source source = open({.layers = 1,
                                  .hidden = 320,
                                  .intermediate = 192,
                                  .heads = 2,
                                  .head_dim = 2,
                                  .dtype = FloatType::F16,
                                  .shards = 20,
                                  .edit = [&](TinyModel& m) {
                                    meant = make_fp8(m, kUp, test.block, test.scales, suffix);
                                    m.tensors["model.layers.0.mlp.up_proj.input_scale"] = {{}, {1}};
                                    m.config["quantization_config"] = Json::parse(test.config);
                                  }});
      EXPECT_TRUE(read_in_steps(source, kUpRole) == meant);
      EXPECT_TRUE(source.tensors().at(kUpRole).fp8);
      EXPECT_EQ(source.tensors().at(kUpRole).type, FloatType::F16);
      EXPECT_FALSE(source.tensors().at({0, Kind::Gate}).fp8);
      EXPECT_FALSE(source.config().contains("quantization_config"));
    }
  }
}

TEST_F(SourceTest, DecodesFp8InStacksAndInSplitLatentAttention) {
  const std::string latent = "model.layers.1.self_attn.kv_b_proj.weight";
  for (const bool transpose : {false, true}) {
    const auto open_as = [&](bool fp8) {
      const auto edit = [&](TinyModel& m) {
        stack_experts(m, transpose);
        TinyModel coded = m;
        coded.config["quantization_config"] = {{"quant_method", "fp8"},
                                               {"weight_block_size", Json::array({40, 40})}};
        const auto code = [&](const std::string& name, Shape block,
                              const std::vector<std::int64_t>& scales) {
          m.tensors.at(name).values = make_fp8(coded, name, block, scales);
        };
        code(kExperts + "gate_up_proj", {40, 40}, {4, transpose ? 2 : 4, transpose ? 4 : 2});
        code(kExperts + "down_proj", transpose ? Shape{64, 1} : Shape{1, 64}, {4, 64});
        code(latent, {40, 40}, {10, 4});
        if (fp8) m = {{{"text_config", coded.config}}, coded.tensors};
      };
      return open({.model_type = "deepseek_v3", .edit = edit}).with({.split_latent = true});
    };
    const Source source = open_as(true);
    expect_same_values(source, open_as(false));
    EXPECT_FALSE(source.config().contains("quantization_config"));
  }
}

TEST(SourceRefusal, NamesMissingOrMisshapenFp8Scales) {
  const auto refusal_after = [](const std::function<void(TinyModel&)>& edit) {
    return refusal_of({.edit = [&](TinyModel& m) {
      make_fp8(m, kUp, {16, 16}, {8, 4});
      edit(m);
    }});
  };
  EXPECT_THAT(refusal_after([](TinyModel& m) { m.tensors.erase(kUp + "_scale_inv"); }),
              HasSubstr(kUp + " is FP8, but neither"));
  EXPECT_THAT(refusal_after([](TinyModel&) {}),
              AllOf(HasSubstr(kUp + "_scale_inv has shape [8, 4]"), HasSubstr("128 x 128")));
  EXPECT_THAT(refusal_after([](TinyModel& m) { m.tensors.at(kUp).fp8 = false; }),
              HasSubstr(kUp + "_scale_inv has no role"));
  EXPECT_THAT(refusal_of(with_config("llama", R"({"quantization_config":
                  {"quant_method": "fp8", "weight_block_size": [128, 0]}})")),
              HasSubstr("weight_block_size must be two sizes"));
}

TEST_F(SourceTest, NamesANanInFp8CodesOrScales) {
  for (const std::string& damaged : {kUp, kUp + "_scale_inv"}) {
    const Source source = open({.edit = [&](TinyModel& m) {
      make_fp8(m, kUp, {1, 64}, {128, 1});
      m.tensors.at(damaged).values.back() = NAN;
    }});
    EXPECT_THAT(refusal([&] { read_all(source, kUpRole); }),
                AllOf(HasSubstr(kUp), HasSubstr("a NaN"), HasSubstr("row 127")));
  }
}

}  // namespace
}  // namespace bitwright
