#include "source/source.h"

#include <gmock/gmock.h>

#include "source/source_support.h"

namespace bitwright {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

const std::string kTable = "model.embed_tokens.weight";

void rename_prefix(TinyModel& model, const std::string& from, const std::string& to) {
  std::map<std::string, TinyTensor> renamed;
  for (const auto& [name, tensor] : model.tensors) {
    renamed[name.starts_with(from) ? to + name.substr(from.size()) : name] = tensor;
  }
  model.tensors = renamed;
}

TEST_F(SourceTest, GivesEveryStoredValueOfEveryFamilyToExactlyOneRole) {
  for (const char* family : {"llama", "mistral", "qwen2", "qwen3", "granite", "granitemoehybrid",
                             "mixtral", "qwen3_moe", "deepseek_v3", "glm_moe_dsa"}) {
    for (const FloatType dtype : {FloatType::F32, FloatType::F16, FloatType::BF16}) {
      SCOPED_TRACE(family);
      const bool variant = dtype != FloatType::F32;
      const Source source = open({.model_type = family,
                                  .intermediate = 172,
                                  .head_dim = 24,
                                  .dtype = dtype,
                                  .tied = variant,
                                  .biases = variant,
                                  .shards = variant ? 3 : 1});
      std::map<std::string, std::vector<float>> seen;
      for (const auto& [role, tensor] : source.tensors()) {
        std::ranges::copy(read_all(source, role), std::back_inserter(seen[tensor.name]));
        EXPECT_EQ(tensor.type, dtype);
      }
      std::int64_t parameters = 0;
      for (const auto& [name, tensor] : model.tensors) {
        EXPECT_EQ(seen[name], tensor.values) << name;
        parameters += std::ssize(tensor.values);
      }
      EXPECT_EQ(source.parameters(), parameters);
      EXPECT_EQ(source.has(kHead), !variant);
      EXPECT_THAT(source.warnings(), IsEmpty());
    }
  }
}

TEST_F(SourceTest, MapsNamesToRoles) {
  const Source source = open({.model_type = "qwen3", .head_dim = 24, .biases = true});
  std::vector<std::string> found;
  for (const auto& [role, tensor] : source.tensors()) {
    if (role.layer == 0 || (role.bias && role.kind != Kind::Key)) continue;
    found.push_back(fmt::format("{} {} {}x{}{}", to_string(role), tensor.name, tensor.shape.rows,
                                tensor.shape.cols, is_matrix(role) ? " matrix" : ""));
  }
  EXPECT_THAT(found,
              ElementsAre("embedding model.embed_tokens.weight 288x64 matrix",
                          "final_norm model.norm.weight 1x64", "head lm_head.weight 288x64 matrix",
                          "1.attention_norm model.layers.1.input_layernorm.weight 1x64",
                          "1.query model.layers.1.self_attn.q_proj.weight 96x64 matrix",
                          "1.key model.layers.1.self_attn.k_proj.weight 48x64 matrix",
                          "1.key.bias model.layers.1.self_attn.k_proj.bias 1x48",
                          "1.value model.layers.1.self_attn.v_proj.weight 48x64 matrix",
                          "1.query_norm model.layers.1.self_attn.q_norm.weight 1x24",
                          "1.key_norm model.layers.1.self_attn.k_norm.weight 1x24",
                          "1.output model.layers.1.self_attn.o_proj.weight 64x96 matrix",
                          "1.mlp_norm model.layers.1.post_attention_layernorm.weight 1x64",
                          "1.gate model.layers.1.mlp.gate_proj.weight 128x64 matrix",
                          "1.up model.layers.1.mlp.up_proj.weight 128x64 matrix",
                          "1.down model.layers.1.mlp.down_proj.weight 64x128 matrix"));
}

TEST_F(SourceTest, ReadsRowsOfAFusedPartAndNoFurther) {
  const Source source = open({.model_type = "granitemoehybrid"});
  const auto& fused = model.tensors.at("model.layers.0.shared_mlp.input_linear.weight").values;
  constexpr std::size_t kCols = 64;
  std::vector<float> rows(2 * kCols);
  source.read({0, Kind::Up}, 5, rows);
  EXPECT_THAT(rows, testing::ElementsAreArray(&fused[(128 + 5) * kCols], rows.size()));
  EXPECT_THROW(source.read({0, Kind::Gate}, 127, rows), std::runtime_error);
  EXPECT_THROW(source.read({0, Kind::Up}, -1, rows), std::runtime_error);
  EXPECT_THROW(source.read({0, Kind::Up}, 0, std::span(rows).first(65)), std::runtime_error);
  EXPECT_THROW(source.read({0, Kind::KeyNorm}, 0, rows), std::runtime_error);
}

TEST_F(SourceTest, TakesF32NormsInABf16Model) {
  const Source source =
      open({.dtype = FloatType::BF16, .edit = [](TinyModel& m) {
              m.tensors["model.norm.weight"] = {{64}, std::vector(64, 1.001F), FloatType::F32};
            }});
  EXPECT_THAT(read_all(source, kFinalNorm), testing::Each(1.001F));
}

TEST_F(SourceTest, DropsAStoredCopyOfATiedHead) {
  const Source source = open({.dtype = FloatType::BF16, .tied = true, .edit = [](TinyModel& m) {
                                m.tensors["lm_head.weight"] = m.tensors[kTable];
                                m.tensors["lm_head.weight"].type = FloatType::F32;
                              }});
  EXPECT_TRUE(source.architecture().tied);
  EXPECT_FALSE(source.has(kHead));
  EXPECT_EQ(source.parameters(), open({.tied = true}).parameters());
}

TEST_F(SourceTest, UntiesAHeadThatDiffersAnywhere) {
  for (const std::size_t index : {0, 288 * 64 - 1}) {
    const Source source = open({.tied = true, .edit = [&](TinyModel& m) {
                                  m.tensors["lm_head.weight"] = m.tensors[kTable];
                                  m.tensors["lm_head.weight"].values[index] += 1;
                                }});
    EXPECT_FALSE(source.architecture().tied);
    EXPECT_EQ(source.config()["tie_word_embeddings"], false);
    EXPECT_EQ(read_all(source, kHead), model.tensors["lm_head.weight"].values);
    EXPECT_THAT(source.warnings(), ElementsAre(HasSubstr("lm_head.weight differs")));
  }
}

TEST_F(SourceTest, FindsATiedTableUnderTheHeadsName) {
  const Source source = open({.tied = true, .edit = [](TinyModel& m) {
                                rename_prefix(m, "model.embed_tokens", "lm_head");
                              }});
  EXPECT_TRUE(source.architecture().tied);
  EXPECT_FALSE(source.has(kHead));
  EXPECT_EQ(read_all(source, kEmbedding), model.tensors["lm_head.weight"].values);
}

TEST_F(SourceTest, ReadsABareDecoder) {
  const auto bare = [&](const char* class_name, bool tie) {
    return open({.model_type = "qwen3",
                 .tied = true,
                 .edit =
                     [&](TinyModel& m) {
                       rename_prefix(m, "model.", "");
                       m.config["architectures"] = Json::array({class_name});
                       m.config["tie_word_embeddings"] = tie;
                     }})
        .architecture();
  };
  for (const Architecture& encoder :
       {bare("Qwen3Model", true), bare("Qwen3Model", false), bare("Qwen3ForCausalLM", false)}) {
    EXPECT_FALSE(encoder.has_head);
    EXPECT_FALSE(encoder.tied);
  }
  const Architecture causal = bare("Qwen3ForCausalLM", true);
  EXPECT_TRUE(causal.has_head);
  EXPECT_TRUE(causal.tied);
}

TEST_F(SourceTest, ReadsADecoderInsideAWrapper) {
  for (const char* prefix :
       {"language_model.model.", "model.language_model.", "model.text_model."}) {
    const Source source = open({.tied = true, .edit = [&](TinyModel& m) {
                                  rename_prefix(m, "model.", prefix);
                                  m.config.erase("tie_word_embeddings");
                                  m.config = {{"model_type", "llava"},
                                              {"tie_word_embeddings", true},
                                              {"text_config", m.config}};
                                }});
    EXPECT_EQ(source.family().name, "llama");
    EXPECT_EQ(source.architecture().attention.rope.theta, 50000);
    EXPECT_TRUE(source.architecture().tied);
    EXPECT_EQ(source.config()["hidden_size"], 64);
  }
}

TEST_F(SourceTest, LoadsPastLeftoversAndSaysSo) {
  const Source source = open({.edit = [](TinyModel& m) {
    m.tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = {{2}, {1, 0.1F}};
    m.tensors["model.layers.1.mlp.up_proj.bias"] = {{128}, std::vector(128, 0.0F)};
    m.tensors["v_head.summary.weight"] = {{1, 2}, {1, 2}};
  }});
  EXPECT_THAT(source.warnings(), ElementsAre(AllOf(HasSubstr("3 stored"), HasSubstr("inv_freq"))));
  EXPECT_EQ(source.parameters(), open({}).parameters());
}

TEST_F(SourceTest, ReadsAConfigWithAByteOrderMarkAndCrlf) {
  write_tiny_model(folder.path());
  std::string text = "\xEF\xBB\xBF";
  for (const char c : read_text(folder / "config.json"))
    text += c == '\n' ? "\r\n" : std::string(1, c);
  write_text(folder / "config.json", text);
  EXPECT_EQ(Source(folder.path(), identify).architecture().hidden, 64);
}

TEST_F(SourceTest, NamesTheTensorAndIndexOfAValueThatIsNotFinite) {
  const std::string name = "model.layers.1.shared_mlp.input_linear.weight";
  for (const FloatType dtype : {FloatType::F32, FloatType::F16, FloatType::BF16}) {
    for (const float bad : {NAN, INFINITY, -INFINITY}) {
      const Source source = open({.model_type = "granitemoehybrid",
                                  .dtype = dtype,
                                  .shards = 2,
                                  .edit = [&](TinyModel& m) {
                                    m.tensors[name].values.front() = kF16Max;
                                    m.tensors[name].values.back() = bad;
                                  }});
      EXPECT_EQ(refusal([&] { read_all(source, {1, Kind::Gate}); }), "accepted");
      EXPECT_THAT(refusal([&] { read_all(source, {1, Kind::Up}); }),
                  AllOf(HasSubstr(name), HasSubstr(std::isnan(bad) ? "NaN" : "infinity"),
                        HasSubstr("index 16383 (row 255, column 63)")));
    }
  }
}

TEST_F(SourceTest, ReadsTheLastRowOfATensorAboveTwoBillionElements) {
  constexpr std::int64_t kRows = (std::int64_t{1} << 25) + 3;
  constexpr std::int64_t kCols = 64;
  write_tiny_model(folder.path(), {.tied = true, .shards = 2, .edit = [&](TinyModel& m) {
                                     m.tensors.erase(kTable);
                                     m.config["vocab_size"] = kRows;
                                   }});
  fs::remove(folder / kShardIndex);
  std::vector<float> last(kCols);
  std::iota(last.begin(), last.end(), 1.0F);
  std::vector<std::byte> bytes(2 * kCols);
  store_floats(FloatType::BF16, last, bytes);
  // Left unfinished, so that the file stays sparse.
  SafetensorsWriter(folder / "model-table.safetensors", {{kTable, Dtype::BF16, {kRows, kCols}}})
      .write(kTable, (kRows - 1) * kCols * 2, bytes);

  const Source source(folder.path(), identify);
  std::vector<float> row(kCols);
  source.read(kEmbedding, kRows - 1, row);
  EXPECT_EQ(row, last);
  EXPECT_GT(source.parameters(), std::int64_t{1} << 31);
}

TEST(SourceRefusal, ListsMissingMisshapenAndUnclaimedTensorsTogether) {
  EXPECT_THAT(
      refusal_of({.edit =
                      [](TinyModel& m) {
                        m.tensors.erase("lm_head.weight");
                        m.tensors["model.layers.0.mlp.up_proj.weight"].shape = {64, 128};
                        m.tensors["model.layers.1.mlp.up_proj.bias"] = {{128},
                                                                        std::vector(128, 0.5F)};
                        m.tensors["other.weight"] = {{1, 2}, {1, 2}};
                      }}),
      AllOf(HasSubstr("lm_head.weight is missing"),
            HasSubstr("0.mlp.up_proj.weight has shape [64, 128], where the config implies "
                      "[128, 64]"),
            HasSubstr("1.mlp.up_proj.bias has no role"), HasSubstr("other.weight has no role")));
}

TEST(SourceRefusal, ChecksTheShapeOfEveryTensor) {
  TinyOptions options{.model_type = "qwen3", .layers = 1, .biases = true};
  for (const auto& entry : make_tiny_model(options).tensors) {
    options.edit = [&](TinyModel& m) { m.tensors[entry.first].shape.push_back(1); };
    EXPECT_THAT(refusal_of(options), HasSubstr(entry.first + " has shape"));
  }
}

TEST(SourceRefusal, KeepsALongListShort) {
  EXPECT_THAT(refusal_of({.edit = [](TinyModel& m) { m.config["num_hidden_layers"] = 12; }}),
              testing::EndsWith("and 78 more"));
}

TEST(SourceRefusal, NamesTheMethodInAQuantizedConfig) {
  for (const char* method : {"gptq", "awq", "bitsandbytes", "modelopt", "compressed-tensors"}) {
    for (const bool nested : {false, true}) {
      EXPECT_THAT(refusal_of({.edit =
                                  [&](TinyModel& m) {
                                    m.config["quantization_config"] = {{"quant_method", method}};
                                    m.tensors.at("lm_head.weight").fp8 = true;
                                    if (nested) m.config = {{"text_config", m.config}};
                                  }}),
                  AllOf(HasSubstr(fmt::format("already quantized with {}", method)),
                        HasSubstr("BF16, F16 or F32")));
    }
  }
  const auto as_mlx = [](TinyModel& m) {
    m.config["quantization"] = {{"bits", 4}};
    m.tensors["lm_head.scales"] = {{1}, {1}};
  };
  EXPECT_THAT(refusal_of({.edit = as_mlx}), HasSubstr("already quantized with MLX"));
}

TEST_F(SourceTest, PassesOverAStaleQuantizationConfig) {
  for (const char* key : {"quantization_config", "quantization"}) {
    const Source source =
        open({.edit = [&](TinyModel& m) { m.config[key] = {{"quant_method", "bitsandbytes"}}; }});
    EXPECT_THAT(source.warnings(), ElementsAre(HasSubstr(fmt::format("a stale {} in", key))));
  }
}

TEST_F(SourceTest, PassesOverWhatTrainingAddsToNames) {
  for (const auto& [plain, wrapped] :
       {std::pair{"", "_orig_mod."},
        {"", "module._orig_mod."},
        {"model.", "model._orig_mod."},
        {"model.layers.1.", "model.layers.1._checkpoint_wrapped_module."}}) {
    const Source source = open({.edit = [&](TinyModel& m) { rename_prefix(m, plain, wrapped); }});
    EXPECT_EQ(source.tensors().at({1, Kind::Up}).name, "model.layers.1.mlp.up_proj.weight");
    EXPECT_EQ(read_all(source, {1, Kind::Up}), read_all(open({}), {1, Kind::Up})) << wrapped;
  }
}

TEST(SourceRefusal, NamesAnAdapterThatWasSavedIntoTheWeights) {
  const auto add = [](TinyModel& m) { m.tensors["lm_head.lora_A.default.weight"] = {{1}, {1}}; };
  EXPECT_THAT(refusal_of({.edit = add}), HasSubstr("merge_and_unload"));
}

TEST(SourceRefusal, NamesAnUnknownVisionModelAndNotItsDecoder) {
  for (const char* decoder : {"llama", "llava_text"}) {
    const auto wrap = [&](TinyModel& m) {
      m.config["model_type"] = decoder;
      m.config = {{"model_type", "llava"}, {"text_config", m.config}};
      m.tensors["vision_tower.weight"] = {{1}, {1}};
    };
    EXPECT_THAT(refusal_of({.edit = wrap}),
                AllOf(HasSubstr(R"("llava" is not supported)"), HasSubstr("gemma3, gemma4, "),
                      HasSubstr("idefics3"), HasSubstr("mistral3"), HasSubstr("model.gguf")));
  }
}

TEST(SourceRefusal, NamesQuantizedTensorsThatTheConfigDoesNotDeclare) {
  const auto refusal_with = [](const std::string& name, Dtype dtype) {
    const TempDir folder;
    write_tiny_model(folder.path());
    const SafetensorsWriter zeros(folder / kSingleShard, {{name, dtype, {288, 64}}});
    return refusal([&] { Source source(folder.path(), identify); });
  };
  EXPECT_THAT(refusal_with(kTable, Dtype::F8_E4M3), HasSubstr(kTable + " is FP8, but neither"));
  EXPECT_THAT(refusal_with("a.qweight", Dtype::I32), HasSubstr("GPTQ or AWQ"));
  EXPECT_THAT(refusal_with("a.weight.absmax", Dtype::U8), HasSubstr("bitsandbytes"));
  EXPECT_THAT(refusal_with(kTable, Dtype::I8), HasSubstr(kTable + " is I8"));
}

TEST(SourceRefusal, NamesAMissingConfig) {
  const TempDir folder;
  EXPECT_THAT(refusal([&] { Source source(folder.path(), identify); }), HasSubstr("config.json"));
}

}  // namespace
}  // namespace bitwright
