#include "stored_support.h"

namespace bitwright {
namespace {

using testing::HasSubstr;

const TargetOptions kMlx{.format = Format::Mlx};

TinyOptions with_config(const std::string& family, const Json& changes) {
  return {.model_type = family, .edit = [=](TinyModel& model) { model.config.update(changes); }};
}

Json config_for(const TinyOptions& model) {
  Export run(model, kMlx);
  return run.write(run.assign({"q4g64"}));
}

std::string refusal_of(const TinyOptions& model) {
  return refusal([&] { const Export run(model, kMlx); });
}

TEST(Mlx, EveryCodecRoundTrips) {
  for (const FloatType dtype : {FloatType::BF16, FloatType::F16}) {
    Export run({.layers = 1, .hidden = 128, .intermediate = 256, .dtype = dtype}, kMlx);
    ASSERT_EQ(run.target->default_menu().size(), 19);
    for (const Codec& codec : run.target->default_menu()) {
      SCOPED_TRACE(codec.name);
      const Assignment assignment = run.assign({codec.name});
      EXPECT_EQ(assignment.at(kEmbedding).name, codec.name);
      run.expect_round_trip(assignment);
    }
  }
}

TEST(Mlx, EveryFamilyRoundTripsAMix) {
  for (const std::string family :
       {"llama", "mistral", "qwen2", "qwen3", "granite", "granitemoehybrid"}) {
    for (const bool tied : {false, true}) {
      SCOPED_TRACE(family);
      Export run({.model_type = family, .tied = tied, .biases = family != "qwen3"}, kMlx);
      run.expect_round_trip(run.assign({"q3g32", "q8g64", "bf16", "q5g64", "q3g32"}));
      EXPECT_EQ(read_json(run.out / "config.json")["tie_word_embeddings"], tied);
      EXPECT_NE(Checkpoint(run.out).find("model.layers.1.mlp.up_proj.scales") == nullptr,
                Checkpoint(run.out).at("model.layers.1.mlp.up_proj.weight").dtype == Dtype::U32);
    }
  }
}

TEST(Mlx, OffersOnlyGroupsThatDivideAWidth) {
  for (const auto& [width, widest] : {std::pair{576, 64}, {1856, 64}, {172, 0}, {96, 32}}) {
    Export run({.layers = 1, .intermediate = width}, kMlx);
    for (const Codec& codec : run.target->default_menu()) {
      EXPECT_EQ(run.target->accepts({0, Kind::Down}, codec), codec.group <= widest) << codec.name;
    }
    run.expect_round_trip(run.assign({"q3g64"}));
    run.expect_round_trip(run.assign({"q6g32"}));
  }
}

TEST(Mlx, EachModuleResolvesToItsOwnSettings) {
  Export run({.model_type = "granitemoehybrid"}, kMlx);
  const Json settings = run.write(run.assign({"q8g32", "q4g64", "bf16", "q4g64"}))["quantization"];
  EXPECT_EQ(settings["bits"], 4);
  EXPECT_EQ(settings["group_size"], 64);
  const Checkpoint stored(run.out);
  std::size_t overrides = 0;
  for (const auto& [key, value] : settings.items()) {
    if (!value.is_object()) continue;
    ++overrides;
    EXPECT_EQ(value, (Json{{"bits", 8}, {"group_size", 32}}));
    EXPECT_EQ(stored.at(key + ".weight").shape[1], stored.at(key + ".scales").shape[1] * 8);
  }
  EXPECT_EQ(overrides, 4);
  EXPECT_FALSE(run.write(run.assign({"bf16"})).contains("quantization"));
}

TEST(Mlx, StoresOneFloatType) {
  const auto widen_norms = [](TinyModel& model) {
    for (auto& [name, tensor] : model.tensors) {
      if (tensor.shape.size() == 1) tensor.type = FloatType::F32;
    }
  };
  for (const std::optional<FloatType> chosen : {std::optional<FloatType>{}, {FloatType::F16}}) {
    Export run({.dtype = FloatType::BF16, .biases = true, .edit = widen_norms},
               {.format = Format::Mlx, .dtype = chosen});
    run.expect_round_trip(run.assign({"q4g64", "bf16"}));
    const Checkpoint stored(run.out);
    for (const StoredTensor& tensor : stored.tensors()) {
      EXPECT_THAT(tensor.dtype, testing::AnyOf(Dtype::U32, chosen ? Dtype::F16 : Dtype::BF16));
    }
    EXPECT_EQ(read_json(run.out / "config.json")["torch_dtype"], chosen ? "float16" : "bfloat16");
  }
}

TEST(Mlx, RefusesANormThatOverflowsFloat16) {
  Export run({.edit = [](TinyModel& m) { m.tensors["model.norm.weight"].values[3] = -1e6; }},
             {.format = Format::Mlx, .dtype = FloatType::F16});
  EXPECT_THAT(refusal([&] { run.write(run.assign({"q4g64"})); }), HasSubstr("model.norm.weight"));
}

TEST(Mlx, NamesItsCodecs) {
  const Export run({}, kMlx);
  EXPECT_EQ(run.target->codec("Q5G32").name, "q5g32");
  EXPECT_EQ(run.target->codec_for_bits(4, {}).name, "q4g64");
  EXPECT_EQ(run.target->codec_for_bits(3, 128).name, "q3g128");
  EXPECT_THAT(refusal([&] { (void)run.target->codec("q7g64"); }), HasSubstr("such as q4g64"));
  EXPECT_THAT(refusal([&] { (void)run.target->codec_for_bits(4, 48); }), HasSubstr("32, 64, 128"));
  EXPECT_THAT(refusal([&] { (void)run.target->codec_for_scheme("W4A16"); }),
              HasSubstr("--format compressed-tensors"));
}

TEST(MlxConfig, SpellsRopeAsMlxReadsIt) {
  const Json yarn{{"rope_type", "yarn"},
                  {"rope_theta", 7000.0},
                  {"factor", 4.0},
                  {"attention_factor", 1.5},
                  {"original_max_position_embeddings", 512}};
  for (const std::string family : {"llama", "qwen2", "granitemoehybrid"}) {
    const Json config = config_for({.model_type = family, .edit = [&](TinyModel& model) {
                                      model.config.erase("rope_theta");
                                      model.config["rope_parameters"] = yarn;
                                    }});
    EXPECT_FALSE(config.contains("rope_parameters"));
    EXPECT_EQ(config["rope_theta"], 7000.0);
    EXPECT_EQ(config["rope_scaling"]["original_max_position_embeddings"], 512);
    EXPECT_NEAR(1 + 0.1 * config["rope_scaling"]["mscale"].get<double>() * std::log(4), 1.5, 1e-9);
    EXPECT_EQ(config["model_type"], family == "granitemoehybrid" ? "granite" : family);
  }
}

TEST(MlxConfig, AppliesAWindowOrCapsTheContext) {
  const Json kinds = Json::array({"sliding_attention", "full_attention"});
  const Json mixed =
      config_for(with_config("mistral", {{"sliding_window", 16}, {"layer_types", kinds}}));
  EXPECT_EQ(mixed["layer_types"], kinds);
  EXPECT_EQ(mixed["max_position_embeddings"], 2048);

  const Json qwen{{"sliding_window", 16}, {"use_sliding_window", true}, {"max_window_layers", 1}};
  for (const TinyOptions& model :
       {with_config("mistral", {{"sliding_window", 16}}), with_config("qwen2", qwen)}) {
    Export run(model, kMlx);
    const Json config = run.write(run.assign({"q4g64"}));
    EXPECT_EQ(config["max_position_embeddings"], 16);
    EXPECT_FALSE(config.contains("layer_types"));
    EXPECT_THAT(run.warnings, testing::ElementsAre(HasSubstr("first 16 tokens")));
  }
  EXPECT_TRUE(Export(with_config("mistral", {{"sliding_window", 2048}}), kMlx).warnings.empty());
}

TEST(MlxConfig, RefusesWhatMlxWouldRunWrongly) {
  EXPECT_THAT(refusal_of({.model_type = "qwen3", .biases = true}), HasSubstr("no bias"));
  EXPECT_THAT(refusal_of({.model_type = "qwen2", .head_dim = 32}), HasSubstr("head_dim"));
  EXPECT_EQ(refusal_of({.head_dim = 32}), "accepted");
  const Json yarn{{"rope_type", "yarn"}, {"factor", 4.0}, {"truncate", false}};
  EXPECT_THAT(refusal_of(with_config("llama", {{"rope_scaling", yarn}})), HasSubstr("truncate"));
  EXPECT_EQ(refusal_of({.edit = remove_head}), "accepted");
}

TEST(MlxReader, RefusesSettingsThatDoNotFitTheTensors) {
  Export run({}, kMlx);
  const std::vector<std::pair<Json, std::string>> cases{
      {{{"bits", 8}}, "config.json implies"},
      {{{"group_size", 0}}, "MLX lacks"},
      {{{"bits", "four"}}, "malformed"},
      {{{"mode", "nvfp4"}}, "config.json implies"},
      {{{"mode", "nf4"}}, "nf4"},
      {{{"lm_head", {{"bits", 2}}}}, "lm_head.weight"},
      {{{"lm_head", true}}, "accepted"},
  };
  for (const auto& [change, message] : cases) {
    run.write(run.assign({"q4g64"}));
    edit_config(run.out, [&](Json& config) { config["quantization"].update(change); });
    EXPECT_THAT(run.refusal_of_out(), HasSubstr(message));
  }
}

}  // namespace
}  // namespace bitwright
