#include "source/adapter.h"

#include <cmath>
#include <random>

#include "source_support.h"

namespace bitwright {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;
using testing::Pointwise;

const std::string kUp = "model.layers.1.mlp.up_proj";
const Json kLora{{"peft_type", "LORA"}, {"r", 2}, {"lora_alpha", 6}};

using Tensors = std::map<std::string, TinyTensor>;

void write_adapter(const fs::path& folder, const Json& config, Tensors tensors) {
  const TempDir scratch;
  TinyModel adapter{.tensors = std::move(tensors)};
  tiny::write_weights(scratch.path(), adapter, 1);
  fs::create_directories(folder);
  fs::copy_file(scratch / "model.safetensors", folder / "adapter_model.safetensors");
  write_json(folder / "adapter_config.json", config);
}

TinyTensor filled(std::int64_t rows, std::int64_t cols, float value = 0.5F) {
  return {{rows, cols}, std::vector(rows * cols, value)};
}

Tensors factors(const std::string& module, const TinyTensor& b, const TinyTensor& a) {
  return {{module + ".lora_A.weight", a}, {module + ".lora_B.weight", b}};
}

std::string refusal_with(const Tensors& tensors) {
  const TempDir folder;
  write_tiny_model(folder.path());
  write_adapter(folder.path(), kLora, tensors);
  return refusal([&] { read_all(Source(folder.path(), identify), {1, Kind::Up}); });
}

TEST(Adapter, AnyRunOfRowsGetsItsPartOfTheProduct) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  constexpr std::int64_t kRows = 576;  // both beyond one tile
  constexpr std::int64_t kCols = 520;
  for (const std::int64_t rank : {1, 4, 7}) {
    const TempDir folder;
    std::vector expected =
        write_tiny_model(folder.path(), {.vocabulary = kRows, .hidden = kCols, .head_dim = 2})
            .tensors.at("lm_head.weight")
            .values;
    TinyTensor a = filled(rank, kCols);
    TinyTensor b = filled(kRows, rank);
    for (TinyTensor* factor : {&a, &b}) {
      for (float& value : factor->values) value = normal(random);
    }
    for (std::int64_t i = 0; i < kRows * kCols; ++i) {
      for (std::int64_t k = 0; k < rank; ++k) {
        expected[i] += 2 * b.values[i / kCols * rank + k] * a.values[k * kCols + i % kCols];
      }
    }
    write_adapter(folder.path(), {{"peft_type", "LORA"}, {"r", rank}, {"lora_alpha", 2 * rank}},
                  factors("lm_head", b, a));
    const Source source(folder.path(), identify);
    EXPECT_THAT(read_all(source, kHead), Pointwise(FloatNear(1e-4F), expected));
    const auto first = static_cast<std::int64_t>(random() % (kRows - 3));
    std::vector<float> rows(3 * kCols);
    source.read(kHead, first, rows);
    EXPECT_THAT(
        rows, Pointwise(FloatNear(1e-4F), std::span(expected).subspan(first * kCols, rows.size())));
  }
}

TEST(Adapter, NamesMayCarryWhatTrainersAdd) {
  for (const char* prefix : {"", "base_model.model.", "_orig_mod.base_model.model."}) {
    const TempDir folder;
    const float base = write_tiny_model(folder.path()).tensors.at(kUp + ".weight").values[0];
    write_adapter(folder.path(), kLora,
                  {{prefix + kUp + ".lora_A.default.weight", filled(2, 64)},
                   {prefix + kUp + ".lora_B.default.weight", filled(128, 2)}});
    const Source source(folder.path(), identify);
    EXPECT_FLOAT_EQ(read_all(source, {1, Kind::Up})[0], base + 1.5F) << prefix;
    EXPECT_THAT(source.warnings(), ElementsAre(HasSubstr("merged the LoRA adapter")));
  }
}

TEST(Adapter, NoTensorIsPassedOver) {
  EXPECT_THAT(refusal_with(factors("model.layers.9.mlp.up_proj", filled(128, 2), filled(2, 64))),
              HasSubstr("no place for model.layers.9.mlp.up_proj.lora_A"));
  EXPECT_THAT(refusal_with({{kUp + ".lora_magnitude_vector", filled(1, 128)}}),
              HasSubstr("no place for " + kUp + ".lora_magnitude_vector"));
  EXPECT_THAT(refusal_with({{kUp + ".lora_A.weight", filled(2, 64)}}), HasSubstr("lacks a factor"));
  EXPECT_THAT(refusal_with({{kUp + ".weight", filled(2, 64)}}), HasSubstr("not [128, 64]"));
  EXPECT_THAT(refusal_with(factors(kUp, filled(128, 2, NAN), filled(2, 64))), HasSubstr("a NaN"));
}

TEST(Adapter, NamesItsBaseOnlyWhereItHasNoWeightsBesideIt) {
  const TempDir folder;
  EXPECT_EQ(adapter_base(folder.path()), std::nullopt);
  Json config = kLora;
  write_adapter(folder.path(), config, factors(kUp, filled(128, 2), filled(2, 64)));
  const auto verdict = [&](const Json& changes) {
    config.update(changes);
    write_json(folder / "adapter_config.json", config);
    return refusal([&] { adapter_base(folder.path()); });
  };
  EXPECT_THAT(verdict(kLora), HasSubstr("names no base_model_name_or_path"));
  EXPECT_THAT(verdict({{"base_model_name_or_path", "a/b"}, {"use_dora", true}}), HasSubstr("DoRA"));
  EXPECT_EQ(verdict({{"use_dora", false}}), "accepted");
  EXPECT_EQ(adapter_base(folder.path()), "a/b");
  verdict({{"revision", "v1"}});
  EXPECT_EQ(adapter_base(folder.path()), "a/b@v1");
  write_tiny_model(folder.path());
  EXPECT_EQ(adapter_base(folder.path()), std::nullopt);
  fs::rename(folder / "adapter_model.safetensors", folder / "adapter_model.bin");
  EXPECT_THAT(refusal([&] { const Source source(folder.path(), identify); }),
              HasSubstr("adapter_model.bin"));
}

}  // namespace
}  // namespace bitwright
