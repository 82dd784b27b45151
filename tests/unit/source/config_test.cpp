#include <gmock/gmock.h>

#include <array>

#include "base/json.h"
#include "base/random.h"
#include "family/registry.h"
#include "source/blueprint.h"
#include "source/source.h"
#include "support/refusal.h"
#include "support/temp_dir.h"

namespace bitwright {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr const char* kDenseHybrid = R"({"num_hidden_layers": 2, "num_local_experts": 0,
    "layer_types": ["attention", "full_attention"], "position_embedding_type": "rope"})";

Architecture read(const Json& config) {
  std::vector<std::string> warnings;
  const Config view(config, "config.json", warnings);
  return identify(view).decoder->read(view).architecture;
}

Json config_of(const std::string& model_type, const std::string& keys) {
  Json config = Json::parse(model_type == "granitemoehybrid" ? kDenseHybrid : "{}");
  config.update(Json::parse(keys));
  config["model_type"] = model_type;
  return config;
}

Architecture read(const std::string& model_type, const std::string& keys) {
  return read(config_of(model_type, keys));
}

TEST(Config, HasTheDefaultsOfTransformers) {
  const auto sizes = [](const char* model_type) {
    const Architecture a = read(model_type, R"({"num_attention_heads": 64})");
    EXPECT_EQ(a.hidden, 4096);
    EXPECT_EQ(a.norm_epsilon, 1e-6);
    EXPECT_EQ(a.attention.rope.theta, 10000);
    EXPECT_FALSE(a.tied);
    return std::array{a.vocabulary,         a.mlp.width,       a.context,
                      a.attention.kv_heads, a.attention.width, a.windows()[1]};
  };
  EXPECT_THAT(sizes("llama"), ElementsAre(32000, 11008, 2048, 64, 64, 0));
  EXPECT_THAT(sizes("mistral"), ElementsAre(32000, 14336, 131072, 8, 64, 4096));
  EXPECT_THAT(sizes("qwen2"), ElementsAre(151936, 22016, 32768, 32, 64, 0));
  EXPECT_THAT(sizes("qwen3"), ElementsAre(151936, 22016, 32768, 32, 128, 0));
  EXPECT_THAT(sizes("granite"), ElementsAre(32000, 11008, 2048, 64, 64, 0));
  EXPECT_THAT(sizes("granitemoehybrid"), ElementsAre(32000, 1024, 2048, 64, 64, 0));
  EXPECT_EQ(read("mistral", R"({"num_key_value_heads": null})").attention.kv_heads, 32);
}

TEST(Config, GivesMultipliersToGraniteAlone) {
  const auto multipliers = [](const char* model_type, const char* keys) {
    const Architecture a = read(model_type, keys);
    return std::array{a.embedding_multiplier, a.residual_multiplier, a.attention.scale,
                      a.logits_divisor};
  };
  const char* keys = R"({"head_dim": 16, "embedding_multiplier": 12, "residual_multiplier": 0.2,
                         "attention_multiplier": 0.5, "logits_scaling": 4})";
  EXPECT_THAT(multipliers("granite", keys), ElementsAre(12, 0.2, 0.5, 4));
  EXPECT_THAT(multipliers("granitemoehybrid", keys), ElementsAre(12, 0.2, 0.5, 4));
  EXPECT_THAT(multipliers("granite", "{}"), Each(1));
  EXPECT_THAT(multipliers("llama", keys), ElementsAre(1, 1, 0.25, 1));
}

TEST(Config, ResolvesEachLayersWindow) {
  const auto windows = [](const char* model_type, const char* keys) {
    return read(model_type, fmt::format(R"({{"num_hidden_layers": 3, {}}})", keys)).windows();
  };
  EXPECT_THAT(windows("mistral", R"("sliding_window": 8)"), ElementsAre(8, 8, 8));
  EXPECT_THAT(windows("mistral", R"("sliding_window": null)"), Each(0));
  EXPECT_THAT(windows("llama", R"("sliding_window": 8)"), Each(0));
  for (const char* qwen : {"qwen2", "qwen3"}) {
    EXPECT_THAT(windows(qwen, R"("sliding_window": 8, "max_window_layers": 0)"), Each(0));
    EXPECT_THAT(windows(qwen, R"("sliding_window": 8, "use_sliding_window": true)"), Each(0));
    EXPECT_THAT(windows(qwen, R"("use_sliding_window": true, "max_window_layers": 1)"),
                ElementsAre(0, 4096, 4096));
  }
  for (const char* model_type : {"mistral", "qwen2", "qwen3"}) {
    EXPECT_THAT(windows(model_type, R"("use_sliding_window": true, "sliding_window": 8,
        "max_window_layers": 1,
        "layer_types": ["sliding_attention", "full_attention", "sliding_attention"])"),
                ElementsAre(8, 0, 8));
  }
}

TEST(Rope, ReadsEveryDialectAlike) {
  for (const char* keys : {
           R"({"rope_theta": 500, "rope_scaling": {"type": "linear", "factor": 2}})",
           R"({"rope_theta": 500, "rope_parameters": {"rope_type": "linear", "factor": 2}})",
           R"({"rope_theta": 7, "rope_scaling": null,
               "rope_parameters": {"rope_type": "linear", "factor": 2, "rope_theta": 500}})",
           R"({"rope_theta": 500, "rope_scaling": {"rope_type": "linear", "factor": 2},
               "rope_parameters": {"rope_type": "default", "rope_theta": 500}})",
       }) {
    const Rope rope = read("llama", keys).attention.rope;
    EXPECT_EQ(rope.theta, 500) << keys;
    EXPECT_EQ(rope.scaling, Rope::Scaling::Linear) << keys;
    EXPECT_EQ(rope.factor, 2) << keys;
  }
}

TEST(Rope, NeverDefaultsThetaInSilence) {
  const auto warnings = [](const char* keys) {
    std::vector<std::string> heard;
    const Json config = config_of("llama", keys);
    const Config view(config, "config.json", heard);
    identify(view).decoder->read(view);
    return heard;
  };
  EXPECT_THAT(warnings("{}"), ElementsAre(HasSubstr("no rope_theta; using 10000")));
  EXPECT_THAT(warnings(R"({"rope_parameters": {"rope_theta": 10000}})"), IsEmpty());
}

struct RopeCase {
  const char* scaling;
  double attention_factor;
  std::vector<double> frequencies;
};

// From ROPE_INIT_FUNCTIONS of transformers 5.17, at head_dim 16, theta 10000 and context 8192.
TEST(Rope, HasTheFrequenciesOfTransformers) {
  const std::vector<RopeCase> cases{
      {"null", 1, {1, 0.3162278, 0.1, 0.03162278, 0.01, 0.003162278, 0.001, 0.0003162278}},
      {R"({"type": "linear", "factor": 4.0})",
       1,
       {0.25, 0.07905694, 0.025, 0.007905695, 0.0025, 0.0007905695, 0.00025, 7.905695e-05}},
      {R"({"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
           "original_max_position_embeddings": 1024})",
       1,
       {1, 0.3162278, 0.1, 0.03162278, 0.003086761, 0.0003952847, 0.000125, 3.952847e-05}},
      {R"({"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 2048})",
       1.1386294,
       {1, 0.3162278, 0.1, 0.02569351, 0.00625, 0.001383497, 0.00025, 7.905695e-05}},
      {R"({"rope_type": "yarn", "factor": 4.0})",
       1.1386294,
       {1, 0.3162278, 0.1, 0.03162278, 0.008125, 0.001976424, 0.0004375, 7.905695e-05}},
      {R"({"rope_type": "yarn", "factor": null, "original_max_position_embeddings": 512,
           "truncate": false, "beta_fast": 16, "beta_slow": 2,
           "mscale": 1.0, "mscale_all_dim": 0.5})",
       1.1217511,
       {1, 0.3162278, 0.0695805, 0.005589442, 0.000625, 0.0001976424, 6.25e-05, 1.976424e-05}},
      {R"({"rope_type": "yarn", "factor": 2.0, "original_max_position_embeddings": 4,
           "attention_factor": 1.5})",
       1.5,
       {1, 0.1581139, 0.05, 0.01581139, 0.005, 0.001581139, 0.0005, 0.0001581139}},
  };
  for (const RopeCase& wanted : cases) {
    SCOPED_TRACE(wanted.scaling);
    Json config = config_of("llama", R"({"rope_theta": 10000, "max_position_embeddings": 8192})");
    config["rope_scaling"] = Json::parse(wanted.scaling);
    const Rope rope = read(config).attention.rope;
    EXPECT_NEAR(rope.attention_factor, wanted.attention_factor, 1e-6);
    const std::vector<double> frequencies = rope_frequencies(rope, 16);
    ASSERT_EQ(frequencies.size(), wanted.frequencies.size());
    for (std::size_t i = 0; i < frequencies.size(); ++i) {
      EXPECT_NEAR(frequencies[i] / wanted.frequencies[i], 1, 2e-6) << i;
    }
  }
}

TEST(Config, RefusesByName) {
  const std::vector<std::array<const char*, 3>> cases{
      {"gpt2", "{}", R"("gpt2" is not supported; the supported ones are deepseek_v3, )"},
      {"llama", R"({"hidden_act": "gelu"})", R"(hidden_act "gelu")"},
      {"llama", R"({"is_causal": false})", "bidirectional"},
      {"llama", R"({"hidden_size": "64"})", R"(hidden_size must be a number, not "64")"},
      {"llama", R"({"hidden_size": 64.5})", "hidden_size must be a whole number"},
      {"llama", R"({"vocab_size": 1e30})", "vocab_size must be a whole number"},
      {"llama", R"({"num_attention_heads": 0})", "num_attention_heads must be"},
      {"llama", R"({"num_key_value_heads": 5})", "must divide"},
      {"llama", R"({"head_dim": 7})", "even head_dim"},
      {"llama", R"({"num_hidden_layers": 1000000})", "the limit is 4096"},
      {"llama", R"({"tie_word_embeddings": "no"})", "must be true or false"},
      {"llama", R"({"rope_theta": 1})", "rope_theta must be above 1"},
      {"llama", R"({"partial_rotary_factor": 0.5})", "partial_rotary_factor"},
      {"llama", R"({"rope_parameters": {"partial_rotary_factor": 0.5}})", "partial_rotary_factor"},
      {"llama", R"({"rope_parameters": {"full_attention": {}}})", "differs by layer type"},
      {"llama", R"({"rope_scaling": "yarn"})", "rope_scaling: this must be a JSON object"},
      {"llama", R"({"rope_scaling": {"type": "dynamic"}})", "factor is missing"},
      {"llama", R"({"rope_scaling": {"rope_type": "longrope"}})", R"(type "longrope")"},
      {"llama", R"({"rope_scaling": {"rope_type": "llama3", "factor": 2}})",
       "low_freq_factor is missing"},
      {"llama", R"({"rope_scaling": {"type": "linear", "factor": 2},
                    "rope_parameters": {"rope_theta": 500}})",
       "hides the rope_theta"},
      {"qwen3", R"({"layer_types": ["full_attention"]})", "1 entries for 32 layers"},
      {"qwen3", R"({"num_hidden_layers": 1, "layer_types": ["sliding_attention"]})",
       "no sliding_window"},
      {"qwen3", R"({"num_hidden_layers": 1, "layer_types": ["chunked"]})", R"(type "chunked")"},
      {"granite", R"({"logits_scaling": 0})", "logits_scaling must be above 0"},
      {"granitemoehybrid", R"({"layer_types": null, "mamba_d_head": 3})", "mamba_d_head"},
      {"granitemoehybrid", R"({"layer_types": null, "time_step_limit": [0, 9]})",
       "time_step_limit"},
      {"deepseek_v32", R"({"indexer_rope_interleave": true})", "indexer_rope_interleave"},
      {"gpt_oss", R"({"swiglu_limit": 9})", "swiglu_limit"},
      {"hunyuan_v1_dense", R"({"use_cla": true})", "use_cla"},
      {"laguna", R"({"gating": false})", "gating"},
      {"lfm2", R"({"conv_bias": true})", "conv_bias"},
      {"minimax_m2", R"({"qk_norm_type": "per_head"})", "qk_norm_type"},
      {"nemotron_h", R"({"hybrid_override_pattern": "MX"})", "hybrid_override_pattern"},
      {"nemotron_h", R"({"mlp_hidden_act": "silu"})", "mlp_hidden_act"},
      {"phi3", R"({"rope_scaling": {"type": "linear", "factor": 2}})", "longrope is"},
      {"qwen4_exp_text", R"({"ple_layer_ids": [4], "eos_token_id": 2})", "ple_layer_ids"},
      {"smollm3", R"({"no_rope_layers": [1]})", "no_rope_layers"},
  };
  for (const auto& row : cases) {
    EXPECT_THAT(refusal([&] { read(row[0], row[1]); }),
                AllOf(HasSubstr("config.json"), HasSubstr(row[2])));
  }
}

TEST(Config, IsCheckedWithoutWeights) {
  const TempDir folder;
  const auto check = [&](const char* text) {
    write_text(folder / "config.json", text);
    return refusal([&] { Source::check_config(folder.path(), identify); });
  };
  EXPECT_EQ(check(R"({"model_type": "llama"})"), "accepted");
  EXPECT_THAT(check(R"({"model_type": "bert"})"), HasSubstr("not supported"));
  EXPECT_THAT(check("{}"), HasSubstr("model_type is missing"));
  EXPECT_THAT(check("[]"), HasSubstr("must be a JSON object"));
}

TEST(Config, AnyValuesGiveARefusalOrAUsableModel) {
  const Json odd = Json::parse(R"([null, true, 0, -1, 1, 2, 3, 0.5, 1e30, 18446744073709551615,
                                   "", "yarn", "llama3", [], [1], ["attention"], {}, {"a": 1}])");
  Json base = config_of("granitemoehybrid", R"({"hidden_size": 64, "num_attention_heads": 4,
      "num_key_value_heads": 2, "head_dim": 16, "vocab_size": 9, "max_position_embeddings": 64,
      "use_sliding_window": true, "sliding_window": 4, "max_window_layers": 1, "rope_theta": 100,
      "n_routed_experts": 8, "n_group": 2, "topk_group": 1, "num_experts_per_tok": 2,
      "decoder_sparse_step": 1, "first_k_dense_replace": 1, "index_topk_freq": 2,
      "rope_scaling": {"rope_type": "yarn", "factor": 2, "beta_fast": 8, "beta_slow": 1,
                       "mscale": 1, "mscale_all_dim": 1, "original_max_position_embeddings": 32,
                       "low_freq_factor": 1, "high_freq_factor": 2}})")
                  .flatten();
  const std::array families{"llama",     "mistral",          "qwen2",      "qwen3",
                            "granite",   "granitemoehybrid", "granitemoe", "mixtral",
                            "qwen3_moe", "deepseek_v3",      "glm_moe_dsa"};
  int accepted = 0;
  for (std::uint64_t trial = 0; trial < 3000; ++trial) {
    base["/model_type"] = families[trial % families.size()];
    base["/num_local_experts"] = base["/model_type"] == "granitemoehybrid" ? 0 : 8;
    Json config = base.unflatten();
    for (std::uint64_t edit = 0; edit < 2; ++edit) {
      const auto place = static_cast<std::ptrdiff_t>(keyed_bits({trial, edit}) % base.size());
      config[Json::json_pointer(std::next(base.begin(), place).key())] =
          odd[keyed_bits({trial, edit, 1}) % odd.size()];
    }
    Architecture model;
    if (refusal([&] { model = read(config); }) != "accepted") continue;
    ++accepted;
    ASSERT_GT(shape_of({0, Kind::Key}, model).size(), 0) << config;
    const Experts& experts = model.experts;
    ASSERT_EQ(experts.count % experts.groups, 0) << config;
    ASSERT_LE(experts.used, experts.count / experts.groups * experts.groups_used) << config;
    ASSERT_GT(model.attention.rope.attention_factor, 0) << config;
    for (const double frequency : rope_frequencies(model.attention.rope, model.attention.width)) {
      ASSERT_TRUE(std::isfinite(frequency) && frequency > 0) << config;
    }
  }
  EXPECT_GT(accepted, 100);
}

}  // namespace
}  // namespace bitwright
