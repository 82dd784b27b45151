#include <gmock/gmock.h>

#include <algorithm>
#include <ranges>

#include "codec/encode.h"
#include "family/registry.h"
#include "support/refusal.h"
#include "support/tiny_model.h"
#include "target/gguf/gguf.h"
#include "target/gguf_support.h"

namespace bitwright::gguf {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

using Tensors = std::map<Role, std::vector<float>>;

std::vector<float> read_all(const Weights& weights, Role role) {
  std::vector<float> values(weights.shape(role).size());
  weights.read(role, 0, values);
  return values;
}

TinyOptions configured(const std::string& model_type, const Json& config) {
  return {.model_type = model_type,
          .edit = [config](TinyModel& model) { model.config.update(config); }};
}

// A tiny source, its target, and the file that they make.
struct Conversion {
  explicit Conversion(const TinyOptions& options = {})
      : source((write_tiny_model(folder / "source", options), folder / "source"), identify),
        target(make_gguf_target(source, {.model_name = "tiny", .file_name = "t.gguf"}, messages)) {}

  // Deals the codecs out in turn.
  [[nodiscard]] Assignment assign(std::span<const Codec> codecs) const {
    Assignment assignment;
    for (const auto& unit : target->units()) {
      assignment.emplace(unit.at(0), codecs[assignment.size() % codecs.size()]);
    }
    return assignment;
  }
  [[nodiscard]] Assignment assign(std::string_view name) const {
    return assign(std::array{target->codec(name)});
  }

  // Writes backwards and in chunks. Returns the weights that the file should hold.
  Tensors write(const Assignment& assignment) {
    const auto writer = target->create({folder.path()}, assignment);
    Tensors stored;
    for (const auto& [role, tensor] : std::views::reverse(source.tensors())) {
      const std::span<float> values = stored[role] = read_all(source, role);
      if (!is_matrix(role)) {
        writer->write_floats(role, values);
        continue;
      }
      const auto [rows, cols] = tensor.shape;
      for (std::int64_t row = (rows - 1) / 128 * 128; row >= 0; row -= 128) {
        const auto chunk =
            values.subspan(row * cols, std::min<std::int64_t>(128, rows - row) * cols);
        const Quantized quantized = encode(assignment.at(role), chunk, cols);
        writer->write_rows(role, row, quantized);
        decode(quantized, chunk);
      }
    }
    writer->finish();
    return stored;
  }

  File file(std::string_view codec = "f32") {
    write(assign(codec));
    return open_file(path);
  }

  TempDir folder;
  fs::path path = folder / "t.gguf";
  Messages messages;
  Source source;
  std::unique_ptr<Target> target;
};

std::vector<float> floats_of(const File& file, const std::string& name) {
  for (const auto& [record, bytes] : file.tensors) {
    if (record.name != name) continue;
    std::vector<float> values(bytes.size() / 4);
    load_floats(FloatType::F32, bytes, values);
    return values;
  }
  return {};
}

class GgufFamily : public testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(All, GgufFamily,
                         testing::Values("llama", "mistral", "qwen2", "qwen3", "granite",
                                         "granitemoehybrid"));

TEST_P(GgufFamily, EveryCodecComesBackFromAFileOfThePromisedSize) {
  const bool qwen = GetParam().starts_with("qwen");
  Conversion run({.model_type = GetParam(),
                  .vocabulary = 291,  // so that some tensors need padding
                  .hidden = 256,
                  .intermediate = 256,
                  .heads = qwen ? 4 : 16,
                  .head_dim = qwen ? 64 : 48,  // so that chunks end inside a head
                  .tied = GetParam() == "granite",
                  .biases = !qwen});
  const Assignment assignment = run.assign(ggml_codecs());
  const Tensors stored = run.write(assignment);
  EXPECT_EQ(fs::file_size(run.path), run.target->file_bytes(assignment));

  const auto model = open_gguf_model(run.path, run.source);
  EXPECT_EQ(model->bytes(), fs::file_size(run.path));
  EXPECT_EQ(model->has(kHead), GetParam() != "granite");
  for (const auto& [role, values] : stored) {
    EXPECT_TRUE(read_all(*model, role) == values) << to_string(role);
    if (!is_matrix(role)) continue;
    std::vector<float> part(30 * model->shape(role).cols);
    model->read(role, 7, part);
    EXPECT_TRUE(std::equal(part.begin(), part.end(), values.begin() + 7 * model->shape(role).cols));
  }
  EXPECT_THAT(run.messages.warnings, IsEmpty());
  EXPECT_THAT(run.messages.notes, IsEmpty());
}

TEST(GgufTarget, OnlyLlamaLikeGraphsInterleaveQueriesAndKeys) {
  for (const std::string family : {"llama", "qwen2"}) {
    Conversion run({.model_type = family, .heads = 16, .biases = true});
    const File file = run.file();
    for (const auto& [kind, name] : {std::pair{Kind::Query, "blk.1.attn_q"},
                                     {Kind::Key, "blk.1.attn_k"},
                                     {Kind::Value, "blk.1.attn_v"}}) {
      // The second head is rows 4 to 7, and becomes 4, 6, 5, 7.
      const std::size_t row = family == "llama" && kind != Kind::Value ? 6 : 5;
      const Role role{.layer = 1, .kind = kind};
      EXPECT_EQ(floats_of(file, name + std::string(".weight")).at(5 * 64 + 9),
                read_all(run.source, role)[row * 64 + 9]);
      EXPECT_EQ(floats_of(file, name + std::string(".bias")).at(5),
                read_all(run.source, bias_of(role))[row]);
    }
  }
}

TEST(GgufTarget, GraniteKeepsItsMultipliers) {
  const File file = Conversion({.model_type = "granitemoehybrid"}).file();
  EXPECT_EQ(file.architecture, "granite");
  EXPECT_EQ(value_of<float>(file, "granite.embedding_scale"), 3);
  EXPECT_EQ(value_of<float>(file, "granite.residual_scale"), 0.5);
  EXPECT_EQ(value_of<float>(file, "granite.attention.scale"), 0.125);
  EXPECT_EQ(value_of<float>(file, "granite.logit_scale"), 2);
}

Json yarn(const Json& more) {
  Json rope = {{"rope_type", "yarn"}, {"factor", 4}, {"original_max_position_embeddings", 512}};
  rope.update(more);
  return {{"rope_scaling", rope}};
}

TEST(GgufTarget, StockYarnUsesKeys) {
  const File stock = Conversion(configured("qwen3", yarn(Json::object()))).file();
  EXPECT_EQ(value_of<std::string>(stock, "qwen3.rope.scaling.type"), "yarn");
  EXPECT_EQ(value_of<std::uint32_t>(stock, "qwen3.rope.scaling.original_context_length"), 512);
  EXPECT_FALSE(stock.values.contains("qwen3.rope.scaling.attn_factor"));

  const File own = Conversion(configured("qwen3", yarn({{"attention_factor", 1.5}}))).file();
  EXPECT_NEAR(value_of<float>(own, "qwen3.rope.scaling.attn_factor"), 1.5 / 1.138629, 1e-5);
}

TEST(GgufTarget, OtherScalingsUseDivisors) {
  const Json llama3 =
      yarn({{"rope_type", "llama3"}, {"low_freq_factor", 1}, {"high_freq_factor", 4}});
  for (const Json& config : {llama3, yarn({{"beta_fast", 4}}), yarn({{"truncate", false}})}) {
    Conversion run(configured("llama", config));
    const File file = run.file();
    const std::vector<float> divisors = floats_of(file, "rope_freqs.weight");
    ASSERT_EQ(divisors.size(), 8);
    EXPECT_EQ(divisors.front(), 1);
    EXPECT_EQ(divisors.back(), 4);
    EXPECT_FALSE(file.values.contains("llama.rope.scaling.factor"));
    EXPECT_EQ(file.values.contains("llama.rope.scaling.attn_factor"), config != llama3);
    EXPECT_EQ(open_gguf_model(run.path, run.source)->bytes(),
              run.target->file_bytes(run.assign("f32")));
  }
}

TEST(GgufTarget, ASlidingWindowCapsTheContext) {
  Conversion run(configured("mistral", {{"sliding_window", 96}}));
  EXPECT_EQ(value_of<std::uint32_t>(run.file(), "llama.context_length"), 96);
  EXPECT_THAT(run.messages.warnings, ElementsAre(HasSubstr("sliding window")));
  EXPECT_THAT(Conversion(configured("mistral", {{"sliding_window", 2048}})).messages.warnings,
              IsEmpty());
}

TEST(GgufTarget, AnotherGraphStandsInWhereTheFamilysOwnFallsShort) {
  Conversion run({.model_type = "qwen2", .head_dim = 32});
  const Tensors stored = run.write(run.assign("Q8_0"));
  EXPECT_EQ(open_file(run.path).architecture, "llama");
  EXPECT_THAT(run.messages.notes, ElementsAre(HasSubstr("head_dim of 32")));
  const Role key{.layer = 0, .kind = Kind::Key};
  EXPECT_EQ(read_all(*open_gguf_model(run.path, run.source), key), stored.at(key));
}

TEST(GgufTarget, WhatNoGraphComputesIsRefused) {
  const auto verdict = [](const TinyOptions& options) {
    return refusal([&] { const Conversion run(options); });
  };
  EXPECT_THAT(verdict({.model_type = "qwen3", .biases = true}), HasSubstr("o_proj.bias"));
  EXPECT_THAT(verdict(configured("qwen3", yarn({{"beta_fast", 4}}))), HasSubstr("rope scaling"));
}

TEST(GgufTarget, OffersTheUsualTypes) {
  const Conversion run({.intermediate = 172, .dtype = FloatType::BF16});
  const Target& target = *run.target;
  EXPECT_EQ(target.default_menu().back().name, "bf16");
  EXPECT_EQ(Conversion().target->default_menu().back().name, "f16");
  EXPECT_EQ(target.codec_for_bits(4, std::nullopt).name, "Q4_K");
  EXPECT_EQ(target.codec_for_bits(4, 32).name, "Q4_0");
  EXPECT_EQ(target.codec_for_bits(16, std::nullopt).name, "bf16");
  EXPECT_THAT(refusal([&] { std::ignore = target.codec_for_bits(4, 64); }), HasSubstr("of 64"));
  EXPECT_THAT(refusal([&] { std::ignore = target.codec("Q4_K_M"); }), HasSubstr("Q2_K, Q3_K"));

  const Role down{.layer = 0, .kind = Kind::Down};
  EXPECT_TRUE(target.accepts(kEmbedding, target.codec("iq4_nl")));
  EXPECT_FALSE(target.accepts(kEmbedding, target.codec("Q4_K")));
  EXPECT_FALSE(target.accepts(down, target.codec("Q8_0")));
  EXPECT_TRUE(target.accepts(down, target.codec("bf16")));
}

TEST(GgufTarget, TheFileTypeIsTheNearestPreset) {
  Conversion run({.layers = 1, .hidden = 256, .intermediate = 256});
  const auto label = [&](const Assignment& assignment) {
    run.write(assignment);
    return value_of<std::uint32_t>(open_file(run.path), "general.file_type");
  };
  Assignment mix = run.assign("Q4_K");
  EXPECT_EQ(label(mix), 14);
  for (auto& [role, codec] : mix) {
    if (role == kHead || role.kind == Kind::Value || role.kind == Kind::Down)
      codec = run.target->codec("Q6_K");
  }
  EXPECT_EQ(label(mix), 15);
  EXPECT_EQ(label(run.assign("Q4_0")), 2);
  EXPECT_EQ(label(run.assign("bf16")), 32);
}

TEST(GgufWriter, AnIncompleteFileIsNeverAModel) {
  const Conversion run;
  const auto writer = run.target->create({run.folder.path()}, run.assign("Q8_0"));
  const std::vector<float> rows(std::size_t{128} * 64);
  const Quantized quantized = encode(run.target->codec("Q8_0"), rows, 64);
  EXPECT_ANY_THROW(writer->write_rows(kEmbedding, 256, quantized));
  EXPECT_ANY_THROW(writer->write_rows(kEmbedding, 0, encode(run.target->codec("Q4_0"), rows, 64)));
  EXPECT_ANY_THROW(writer->write_floats(kFinalNorm, rows));
  for (int i = 0; i < 3; ++i) writer->write_rows(kEmbedding, 0, quantized);
  EXPECT_THAT([&] { writer->finish(); },
              testing::ThrowsMessage<std::runtime_error>(HasSubstr("token_embd.weight")));
  EXPECT_THAT(refusal([&] { summarize_gguf(run.path); }), HasSubstr("not a GGUF file"));
}

TEST(GgufReader, RefusesAnotherModelButNotAnUntiedHead) {
  Conversion run;
  run.file();
  const auto verdict = [&](const TinyOptions& options) {
    return refusal([&] { open_gguf_model(run.path, Conversion(options).source); });
  };
  EXPECT_THAT(verdict({.layers = 3}), HasSubstr("lacks blk.2."));
  EXPECT_THAT(verdict({.layers = 1}), HasSubstr("has blk.1."));
  EXPECT_THAT(verdict({.intermediate = 96}), HasSubstr("is [128, 64], not [96, 64]"));
  EXPECT_EQ(read_all(*open_gguf_model(run.path, Conversion({.tied = true}).source), kHead),
            read_all(run.source, kHead));
}

TEST(GgufReader, NamesWhatItCannotUse) {
  Conversion run;
  run.file();
  std::string bytes = read_text(run.path);
  write_text(run.path, bytes.replace(bytes.size() - 4, 4, 4, '\xFF'));
  const auto model = open_gguf_model(run.path, run.source);
  EXPECT_THAT(refusal([&] { read_all(*model, {.layer = 1, .kind = Kind::Down}); }),
              AllOf(HasSubstr("blk.1.ffn_down.weight"), HasSubstr("index 8191")));

  const std::string name = "token_embd.weight";
  bytes[bytes.find(name) + name.size() + 20] = 24;  // the type follows the rank and two sizes
  write_text(run.path, bytes);
  EXPECT_THAT(refusal([&] { open_gguf_model(run.path, run.source); }),
              HasSubstr("token_embd.weight as i8"));
}

}  // namespace
}  // namespace bitwright::gguf
