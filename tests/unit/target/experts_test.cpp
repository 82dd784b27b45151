#include "stored_support.h"
#include "target/gguf_support.h"

namespace bitwright {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::SizeIs;

const TargetOptions kGguf{.format = Format::Gguf};
const TargetOptions kMlx{.format = Format::Mlx};
const TargetOptions kVlm{.format = Format::Mlx, .runtime = "mlx-vlm"};
const TargetOptions kVllm{.format = Format::CompressedTensors};
const TargetOptions kTransformers{.format = Format::CompressedTensors, .runtime = "transformers"};

const std::vector<std::string> kGgufMix{"Q4_0", "Q8_0", "Q5_1", "f16", "IQ4_NL"};
const std::vector<std::string> kMlxMix{"q3g32", "q8g64", "bf16", "q5g64", "q8g32"};
const std::vector<std::string> kCompressedMix{"int4g32", "fp8", "int8", "nvfp4", "int3g64"};

constexpr Role kExpertUp{.layer = 1, .kind = Kind::Up, .expert = 2};

TinyOptions configured(const std::string& family, const Json& changes) {
  return {.model_type = family, .edit = [=](TinyModel& model) { model.config.update(changes); }};
}

TargetOptions with_mtp(TargetOptions options, bool keep) {
  options.mtp = keep;
  return options;
}

std::string refusal_of(const TinyOptions& model, const TargetOptions& options) {
  return refusal([&] { const Export run(model, options); });
}

bool accepts(const Export& run, Role role, const char* type) {
  return run.target->accepts(role, run.target->codec(type));
}

std::map<std::string, std::vector<std::int64_t>> shapes_in(const fs::path& path) {
  std::map<std::string, std::vector<std::int64_t>> shapes;
  for (const TensorSummary& tensor : summarize_model(path).tensors) {
    shapes[tensor.name] = tensor.shape;
  }
  return shapes;
}

std::vector<std::size_t> sizes_with_experts(const std::vector<std::vector<Role>>& sets) {
  std::vector<std::size_t> sizes;
  for (const std::vector<Role>& set : sets) {
    if (set.front().expert >= 0) sizes.push_back(set.size());
  }
  return sizes;
}

class ExpertFamily : public testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(All, ExpertFamily,
                         testing::Values("granitemoe", "mixtral", "qwen3_moe", "deepseek_v3",
                                         "glm_moe_dsa"));

TEST_P(ExpertFamily, RoundTripsAMixInEveryFormat) {
  // Experts of 160 rows end inside a piece of 128, and three of them need padding in GGUF.
  const TinyOptions model{.model_type = GetParam(),
                          .layers = 3,
                          .hidden = 128,
                          .intermediate = 160,
                          .experts = 3,
                          .expert_width = 160,
                          .dtype = FloatType::BF16};
  for (const auto& [options, mix] : {std::pair{kGguf, kGgufMix},
                                     {kMlx, kMlxMix},
                                     {kVllm, kCompressedMix},
                                     {kTransformers, kCompressedMix}}) {
    SCOPED_TRACE(mix.front() + options.runtime);
    Export run(model, options);
    std::vector<std::string> menu = mix;
    for (std::size_t turn = 0; turn < menu.size(); ++turn) {
      run.expect_round_trip(run.assign(menu));
      std::ranges::rotate(menu, menu.begin() + 1);
    }
  }
}

TEST(Experts, AUnitIsWhatTheRuntimeCanVary) {
  const auto sizes = [](const TargetOptions& options) {
    const Export run({.model_type = "deepseek_v3", .layers = 3}, options);
    return sizes_with_experts(run.target->units());
  };
  EXPECT_THAT(sizes(kGguf), AllOf(SizeIs(6), Each(4)));
  EXPECT_THAT(sizes(kMlx), AllOf(SizeIs(6), Each(4)));
  EXPECT_THAT(sizes(kVllm), ElementsAre(12, 12));
  EXPECT_THAT(sizes(kTransformers), ElementsAre(24));
}

TEST(Experts, OneExpertCannotHaveATypeOfItsOwn) {
  for (const auto& [options, usual, other] :
       {std::tuple{kGguf, "Q4_0", "IQ4_NL"}, {kMlx, "q4g32", "q8g32"}, {kVllm, "int4", "int8"}}) {
    Export run({.model_type = "qwen3_moe", .hidden = 128}, options);
    Assignment assignment = run.assign({usual});
    assignment[kExpertUp] = run.target->codec(other);
    EXPECT_THROW(run.write(assignment), std::runtime_error);
  }
}

TEST(Experts, TheKeyProjectionKeepsEightBits) {
  const Role role{.layer = 0, .kind = Kind::KeyUp};
  const Export gguf({.model_type = "deepseek_v3"}, kGguf);
  EXPECT_TRUE(accepts(gguf, role, "Q8_0"));
  EXPECT_FALSE(accepts(gguf, role, "Q5_1"));
  const Export mlx({.model_type = "deepseek_v3"}, kMlx);
  EXPECT_TRUE(accepts(mlx, role, "q8g64"));
  EXPECT_FALSE(accepts(mlx, role, "q6g64"));
}

TEST(Experts, AFileOpensWithAnyViewOfItsSource) {
  const TinyOptions model{.model_type = "glm_moe_dsa", .mtp_layers = 1};
  const Role drafting{.layer = 2, .kind = Kind::MtpProjection};
  for (const TargetOptions& options :
       {kGguf, with_mtp(kGguf, true), kMlx, kVlm, kVllm, with_mtp(kVllm, false)}) {
    Export run(model, options);
    run.expect_round_trip(run.assign({"bf16"}));
    const SourceOptions own = run.source.options();
    const auto stored =
        open_stored_model(run.out, run.source.with({!own.split_latent, !own.keep_mtp}));
    EXPECT_EQ(stored->has({0, Kind::KeyUp}), own.split_latent);
    EXPECT_EQ(stored->has({0, Kind::LatentUp}), !own.split_latent);
    EXPECT_FALSE(stored->has(drafting));
    EXPECT_EQ(read_all(*stored, kExpertUp), run.written.at(kExpertUp));
  }
}

TEST(Experts, DraftingLayersAreKeptWhereTheyAreUsedAndTheConfigAgrees) {
  const TinyOptions model{.model_type = "deepseek_v3", .hidden = 128, .mtp_layers = 1};
  for (const auto& [options, kept] : {std::pair{kVllm, true},
                                      {with_mtp(kVllm, false), false},
                                      {kTransformers, false},
                                      {kMlx, false}}) {
    Export run(model, options);
    const Json config = run.write(run.assign({options.format == Format::Mlx ? "q8g32" : "int8"}));
    EXPECT_EQ(config["num_nextn_predict_layers"], kept ? 1 : 0);
    const Checkpoint stored(run.out);
    for (const char* name : {"eh_proj", "mlp.experts.3.up_proj", "shared_head.head"}) {
      EXPECT_EQ(stored.find(fmt::format("model.layers.2.{}.weight", name)) != nullptr, kept);
    }
  }
  EXPECT_THAT(refusal_of(model, with_mtp(kMlx, true)), HasSubstr("--mtp strip"));
  EXPECT_THAT(refusal_of(model, with_mtp(kGguf, true)), HasSubstr("--mtp strip"));

  Export glm({.model_type = "glm_moe_dsa", .mtp_layers = 1}, with_mtp(kGguf, true));
  glm.expect_round_trip(glm.assign(kGgufMix));
  const gguf::File file = gguf::open_file(glm.out / "model.gguf");
  EXPECT_EQ(gguf::value_of<std::uint32_t>(file, "glm-dsa.block_count"), 3);
  EXPECT_EQ(gguf::value_of<std::uint32_t>(file, "glm-dsa.nextn_predict_layers"), 1);
}

TEST(Experts, OneScaleARowMustBeNamedForVllm) {
  const TinyOptions model{.model_type = "qwen3_moe", .hidden = 128};
  const Export vllm(model, kVllm);
  const Export transformers(model, kTransformers);
  const auto is_usual = [](const Export& run, Role role, const char* type) {
    return run.target->is_usual(role, run.target->codec(type));
  };
  for (const char* type : {"int4", "int8"}) {
    EXPECT_TRUE(accepts(vllm, kExpertUp, type));
    EXPECT_FALSE(is_usual(vllm, kExpertUp, type));
    EXPECT_TRUE(is_usual(vllm, {1, Kind::Query}, type));
    EXPECT_TRUE(is_usual(transformers, kExpertUp, type));
  }
  for (const char* type : {"int4g32", "fp8", "bf16"}) EXPECT_TRUE(is_usual(vllm, kExpertUp, type));
}

TEST(Experts, WhatARuntimeWouldRunWronglyIsRefused) {
  const Json yarn{
      {"rope_scaling",
       {{"rope_type", "yarn"}, {"factor", 4}, {"original_max_position_embeddings", 512}}}};
  const Json linear{{"rope_scaling", {{"rope_type", "linear"}, {"factor", 4}}}};
  const TinyOptions halves = configured("deepseek_v3", {{"rope_interleave", false}});
  const TinyOptions shared{.model_type = "glm_moe_dsa", .shared_indexers = true};
  const std::vector<std::tuple<TinyOptions, TargetOptions, std::string>> cases{
      {halves, kGguf, "rope_interleave"},
      {halves, kMlx, "rope_interleave"},
      {halves, kVllm, "rope_interleave"},
      {shared, kGguf, "index_head_dim of 32"},
      {shared, kMlx, "--runtime mlx-vlm"},
      {{.model_type = "mixtral"}, kVlm, "use mlx-lm"},
      {configured("qwen3_moe", {{"norm_topk_prob", false}}), kGguf, "norm_topk_prob"},
      {configured("qwen3_moe", yarn), kMlx, "rope scaling"},
      {configured("mixtral", linear), kMlx, "rope scaling"},
      {configured("deepseek_v3", linear), kGguf, "rope scaling"},
      {configured("glm_moe_dsa", yarn), kGguf, "rope scaling"},
      {configured("deepseek_v3", {{"num_experts_per_tok", 1}}), kMlx, "norm_topk_prob"},
      {{.model_type = "deepseek_v3", .tied = true}, kMlx, "tie the head"},
      {{.model_type = "deepseek_v3", .biases = true}, kGguf, "q_a_proj.bias"},
      {{.model_type = "deepseek_v3", .layers = 26}, kGguf, "26 layers"},
      {{.model_type = "deepseek_v3"}, {.format = kVllm.format, .fp8_cache = true}, "--kv-cache"},
      {{.model_type = "qwen3_moe", .expert_width = 33},
       {.format = kVllm.format, .tensor_parallel = 2},
       "expert width of 33"},
  };
  for (const auto& [model, options, reason] : cases) {
    EXPECT_THAT(refusal_of(model, options), HasSubstr(reason)) << model.model_type;
  }
  for (const auto& [model, options] : {std::pair{halves, kTransformers}, {shared, kVlm}}) {
    Export run(model, options);
    run.expect_round_trip(run.assign({"bf16"}));
  }
}

TEST(GgufExperts, StacksExpertsAndHeadsUnderTheRuntimesNames) {
  Export run({.model_type = "glm_moe_dsa", .expert_width = 96}, kGguf);
  run.write(run.assign({"Q8_0"}));
  const auto shapes = shapes_in(run.out);
  EXPECT_THAT(shapes.at("blk.1.ffn_down_exps.weight"), ElementsAre(4, 64, 96));
  EXPECT_THAT(shapes.at("blk.1.ffn_up_shexp.weight"), ElementsAre(96, 64));
  EXPECT_THAT(shapes.at("blk.0.ffn_up.weight"), ElementsAre(128, 64));
  EXPECT_THAT(shapes.at("blk.1.ffn_gate_inp.weight"), ElementsAre(4, 64));
  EXPECT_THAT(shapes.at("blk.1.exp_probs_b.bias"), ElementsAre(4));
  EXPECT_THAT(shapes.at("blk.0.attn_k_b.weight"), ElementsAre(4, 128, 64));
  EXPECT_THAT(shapes.at("blk.0.attn_v_b.weight"), ElementsAre(4, 32, 128));
  EXPECT_THAT(run.warnings, Contains(HasSubstr("first 256 tokens")));
}

TEST(MlxExperts, OnlyTheRoutersBiasIsFloat32) {
  Export run({.model_type = "glm_moe_dsa"}, kVlm);
  const Json settings = run.write(run.assign(kMlxMix))["quantization"];
  const Checkpoint stored(run.out);
  for (const StoredTensor& tensor : stored.tensors()) {
    EXPECT_TRUE(tensor.name.starts_with("language_model.")) << tensor.name;
    EXPECT_EQ(tensor.dtype == Dtype::F32, tensor.name.ends_with("e_score_correction_bias"));
  }
  for (const auto& [key, value] : settings.items()) {
    EXPECT_EQ(stored.find(key + ".scales") != nullptr, value.is_object()) << key;
  }
}

TEST(CompressedExperts, TakeOnlyWhatTheRuntimeDecodes) {
  const auto accepted = [](const char* family, std::int64_t hidden, const TargetOptions& options) {
    const Export run({.model_type = family, .hidden = hidden, .expert_width = 128}, options);
    std::vector<std::string> types;
    for (const char* type : {"int4g32", "int4g32a", "w8a8", "fp8", "fp8block", "nvfp4"}) {
      if (accepts(run, kExpertUp, type)) types.emplace_back(type);
    }
    EXPECT_EQ(run.warnings.empty(), !types.empty());
    return types;
  };
  EXPECT_THAT(accepted("qwen3_moe", 128, kVllm),
              ElementsAre("int4g32", "w8a8", "fp8", "fp8block", "nvfp4"));
  EXPECT_THAT(accepted("qwen3_moe", 64, kVllm), Not(Contains("int4g32")));
  EXPECT_THAT(accepted("mixtral", 128, kTransformers), ElementsAre("int4g32", "fp8"));
  EXPECT_THAT(accepted("granitemoe", 128, kTransformers), ElementsAre());
  EXPECT_THAT(accepted("granitemoe", 128, kVllm), ElementsAre());
}

TEST(CompressedExperts, EachHasItsOwnWeightScaleButALayerSharesItsInputScale) {
  Export run({.model_type = "deepseek_v3"}, kVllm);
  const auto sets = run.target->scale_sets();
  EXPECT_THAT(sets, Contains(ElementsAre(Role{1, Kind::Gate, false, 2}, kExpertUp)));
  EXPECT_THAT(sets, Contains(ElementsAre(Role{1, Kind::Down, false, 2})));
  EXPECT_THAT(sets, Contains(ElementsAre(Role{0, Kind::QueryDown}, Role{0, Kind::LatentDown})));

  const Assignment assignment = run.assign({"nvfp4"});
  const auto writer = run.write_tensors(assignment);
  for (const auto& [role, codec] : assignment) {
    if (role.expert != 0) writer->write_input_range(role, static_cast<float>(4 + role.expert));
  }
  writer->finish();
  for (const auto& [role, rounding] : open_stored_model(run.out, run.source)->input_roundings()) {
    EXPECT_EQ(rounding.global_scale, 448.0F * 6 / (role.expert < 0 ? 3 : 7)) << to_string(role);
  }
}

TEST(CompressedExperts, TheConfigSaysWhatTransformersLeavesUnsaid) {
  Export run({.model_type = "deepseek_v3", .hidden = 128}, kVllm);
  const Json config = run.write(run.assign({"int8"}));
  EXPECT_EQ(config["scoring_func"], "sigmoid");
  EXPECT_EQ(config["topk_method"], "noaux_tc");
  EXPECT_EQ(config["quantization_config"]["config_groups"].begin().key(), "experts_int8");
}

}  // namespace
}  // namespace bitwright
