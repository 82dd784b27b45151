#include <gmock/gmock.h>

#include <array>
#include <cmath>

#include "base/json.h"
#include "report/interop/experts.h"
#include "report/views.h"
#include "support/refusal.h"
#include "support/temp_dir.h"

namespace bitwright {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

fs::path record_fixture() { return fs::path(BITWRIGHT_FIXTURES) / "record-v1.json"; }

TEST(Record, VersionOneIsReadAndWrittenWithoutLoss) {
  const TempDir folder;
  write_record(folder / "copy.json", read_record(record_fixture()));
  EXPECT_EQ(read_json(folder / "copy.json"), read_json(record_fixture()));
}

TEST(Record, KeepsTheDistillationOfAnEarlierRelease) {
  const TempDir folder;
  Json stored = read_json(record_fixture());
  stored["distillation"] = {{"tokens", 65536}, {"kl_before", 0.5}, {"kl_after", 0.25}};
  write_json(folder / "old.json", stored);
  write_record(folder / "copy.json", read_record(folder / "old.json"));
  EXPECT_EQ(read_json(folder / "copy.json")["distillation"], stored["distillation"]);
}

TEST(Record, ANewerVersionIsRefused) {
  const TempDir folder;
  write_json(folder / "new.json", {{"bitwright", "record"}, {"version", 2}});
  EXPECT_THAT(refusal([&] { read_record(folder / "new.json"); }), HasSubstr("newer"));
}

TEST(Record, SitsInAFolderOrBesideAFile) {
  EXPECT_EQ(record_path("a/out"), "a/out/bitwright.json");
  EXPECT_EQ(record_path("a/model-4.5bpw.GGUF"), "a/model-4.5bpw.bitwright.json");
}

TEST(Summary, GivesSizesTheMixAndBothKls) {
  const View view = summary_view(read_record(record_fixture()));
  EXPECT_EQ(view.text,
            "bytes            25856\n"
            "bits a weight    12.527 true, 10.667 nominal\n"
            "types            bf16 50.0%, fp8 50.0%\n"
            "predicted KL     0.002\n"
            "measured KL      0.0025 +/- 0.0001 on 1024 held-out tokens\n"
            "top-1 agreement  97.5%\n"
            "EAR              0.98\n");
  const Json json = Json::parse(view.json);
  EXPECT_EQ(json["bpw"], 8.0 * 25856 / 16512);
  EXPECT_EQ(json["ear"], 0.98);
  EXPECT_EQ(json["types"]["fp8"], (Json{{"tensors", 2}, {"parameters", 8192}, {"bytes", 8448}}));
}

TEST(Summary, ClaimsNoKlThatWasNotPredictedOrMeasured) {
  Record record = read_record(record_fixture());
  record.evaluation.reset();
  for (const auto& score : {std::optional<std::string>("relative-mse"), {}}) {
    record.costs.score = score;
    const View view = summary_view(record);
    EXPECT_THAT(view.text + view.json, AllOf(Not(HasSubstr("KL")), Not(HasSubstr("kl"))));
  }
}

TEST(Selection, ListsLinearGroupsByFallingScore) {
  const Json json = Json::parse(named_view(read_record(record_fixture()), "Selection").json);
  EXPECT_EQ(json["target_effective_bits"], 11);
  EXPECT_EQ(json["groups"], Json::parse(R"([
    {"group": "linear::model.layers.0.mlp.down_proj", "members": ["model.layers.0.mlp.down_proj"],
     "parameters": 4096, "relative_mse": 0.005, "forced_bf16": true, "precision": "BF16"},
    {"group": "gate_up::model.layers.0.mlp",
     "members": ["model.layers.0.mlp.gate_proj", "model.layers.0.mlp.up_proj"],
     "parameters": 8192, "relative_mse": 0.002, "forced_bf16": false, "precision": "FP8"}])"));
  EXPECT_THAT(refusal([] { named_view(Record{}, "pdf"); }), HasSubstr("experts or selection"));
}

Json view_of(const Record& record, std::string_view name) {
  return Json::parse(named_view(record, name).json);
}

/// A matrix of length 2, decoded to length 3 at this angle from it.
MatrixRecord turned(std::string name, double angle, const char* role = "1.expert.0.up") {
  return {
      .name = std::move(name),
      .role = role,
      .duty = "expert_gate_up",
      .type = "fp8",
      .source_energy = 4,
      .decoded_energy = 9,
      .error_energy = std::pow(2 - (3 * std::cos(angle)), 2) + std::pow(3 * std::sin(angle), 2)};
}

TEST(Fidelity, SummarizesEachDutyAndWidthUnderThePublishedKeys) {
  Record record = read_record(record_fixture());
  record.tensors.clear();
  double cosines = 0;
  double decibels = 0;
  for (int index = 1; index <= 40; ++index) {
    record.tensors.push_back(turned(fmt::format("w{}", index), 0.01 * index));
    cosines += std::cos(0.01 * index);
    decibels += 10 * std::log10(4 / record.tensors.back().error_energy);
  }
  const Json view = view_of(record, "fidelity");
  ASSERT_EQ(view.size(), 1);
  const Json& group = view.at("expert_gate_up@8bit");
  EXPECT_EQ(group.size(), 6);
  EXPECT_EQ(group.at("n").dump(), "40");
  EXPECT_NEAR(group.at("cos_mean"), cosines / 40, 1e-12);
  EXPECT_NEAR(group.at("cos_min"), std::cos(0.40), 1e-12);
  EXPECT_NEAR(group.at("cos_p5"), std::cos(0.38), 1e-12);
  EXPECT_NEAR(group.at("snr_mean"), decibels / 40, 1e-12);
  EXPECT_THAT(group.at("worst"), ElementsAre("w40", "w39", "w38", "w37", "w36"));
}

TEST(Fidelity, CountsFusedGateAndUpAsTwoAndAHalvedLatentAsOne) {
  Record record = read_record(record_fixture());
  record.tensors = {turned("mlp:gate", 0.3, "0.gate"), turned("mlp:up", 0.2),
                    turned("kv_b:key_up", 0.1, "0.key_up"),
                    turned("kv_b:value_up", 0.1, "0.value_up")};
  EXPECT_THAT(view_of(record, "fidelity").front()["worst"],
              ElementsAre("mlp:gate", "mlp:up", "kv_b"));
}

TEST(Fidelity, StaysANumberForExactZeroAndErasedMatrices) {
  Record record = read_record(record_fixture());
  for (const auto& [source, decoded, error, cosine] :
       {std::array{4.0, 4.0, 0.0, 1.0}, {0, 0, 0, 1}, {4, 0, 4, 0}, {0, 4, 4, 0}}) {
    record.tensors = {
        {.type = "fp8", .source_energy = source, .decoded_energy = decoded, .error_energy = error}};
    const Json group = view_of(record, "fidelity").front();
    EXPECT_EQ(group["cos_min"], cosine);
    EXPECT_TRUE(group["snr_mean"].is_number_float());
  }
}

TEST(Fidelity, LeavesOutFloatsAndNeedsNoDutiesInTheRecord) {
  const Json view = view_of(read_record(record_fixture()), "fidelity");
  EXPECT_EQ(view.size(), 2);
  EXPECT_EQ(view.at("gate@8bit")["n"], 1);
}

TEST(Experts, GivesThePublishedKeysAndKeepsHeldOutSumsInTheRecord) {
  const TempDir folder;
  Record record = read_record(record_fixture());
  EXPECT_THAT(refusal([&] { named_view(record, "experts"); }), HasSubstr("--rounding gptq"));
  record.experts = {{.layer = 3,
                     .tokens = {900, 0, 512, 511, 3000},
                     .calibration = {.gate_up = {8, 1, 2}, .down = {4, 2, 3}},
                     .held_out = {.down = {.shipped = 7}},
                     .seconds = 2}};
  write_record(folder / "record.json", record);
  EXPECT_EQ(read_json(folder / "record.json")["experts"][0]["held_out"]["down"]["shipped"], 7);
  const Json expected = Json::parse(R"({"3": {
    "gate_up_gptq": 0.125, "gate_up_rtn": 0.25, "down_gptq": 0.5, "down_rtn": 0.75,
    "min_tokens": 0, "rtn_experts": 2, "median_tokens": 512, "seconds": 2.0}})");
  EXPECT_EQ(view_of(read_record(folder / "record.json"), "experts").dump(), expected.dump());
}

TEST(Experts, OverATenthColdDrawAWarningWhoseAdviceEndsIt) {
  const auto warning = [](std::vector<std::int64_t> cold, std::int64_t growth = 1) {
    cold.resize(20, 2000);
    for (std::int64_t& count : cold) count *= growth;
    return cold_experts_warning(std::array{ExpertLayer{.tokens = cold}}, 4096 * growth)
        .value_or("");
  };
  EXPECT_EQ(warning({0, 511, 512}), "");
  EXPECT_THAT(warning({1, 30, 128, 500}), AllOf(HasSubstr("4 of 20"), HasSubstr("--tokens 16384,"),
                                                Not(HasSubstr("saw none"))));
  EXPECT_EQ(warning({1, 30, 128, 500}, 4), "");
  EXPECT_THAT(warning({0, 0, 0}), AllOf(HasSubstr("3 saw none"), Not(HasSubstr("--tokens"))));
}

TEST(Comparison, ShowsTheHiddenStateWhenThereIsNoHead) {
  const std::array results{Comparison{
      .path = "a", .bytes = 50, .parameters = 100, .evaluation = {.hidden_error = 0.25}}};
  const View view = comparison_view(results, 64);
  EXPECT_THAT(view.text, AllOf(HasSubstr("hidden-state error"), Not(HasSubstr("KL"))));
  EXPECT_EQ(Json::parse(view.json)["results"][0],
            (Json{{"path", "a"}, {"bytes", 50}, {"bpw", 4}, {"hidden_error", 0.25}}));
}

TEST(Inventory, NamesFromAFileStayText) {
  const View view = inventory_view(
      {.bytes = 12, .tensors = {{.name = "a\033[2J\n\xFF", .type = "f16", .shape = {2, 3}}}});
  EXPECT_THAT(view.text, HasSubstr("a?[2J?"));
  EXPECT_EQ(Json::parse(view.json)["bpw"], 16);
}

}  // namespace
}  // namespace bitwright
