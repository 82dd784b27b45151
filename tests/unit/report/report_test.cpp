#include <gmock/gmock.h>

#include <array>

#include "base/json.h"
#include "report/views.h"
#include "support/refusal.h"
#include "support/temp_dir.h"

namespace bitwright {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

fs::path record_fixture() { return fs::path(BITWRIGHT_FIXTURES) / "record-v1.json"; }

TEST(Record, VersionOneIsReadAndWrittenWithoutLoss) {
  const TempDir folder;
  write_record(folder / "copy.json", read_record(record_fixture()));
  EXPECT_EQ(read_json(folder / "copy.json"), read_json(record_fixture()));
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
            "top-1 agreement  97.5%\n");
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
  EXPECT_THAT(refusal([] { named_view({}, "pdf"); }), HasSubstr("--as takes selection"));
}

TEST(Comparison, ShowsTheHiddenStateWhenThereIsNoHead) {
  const std::array results{
      Comparison{.path = "a", .bytes = 50, .evaluation = {.hidden_error = 0.25}}};
  const View view = comparison_view(results, 100, 64);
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
