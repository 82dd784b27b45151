#include <bitwright/bitwright.h>
#include <gmock/gmock.h>

#include <latch>
#include <set>
#include <thread>
#include <utility>

#include "base/parallel.h"
#include "support/tiny_model.h"

namespace bitwright {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

using Names = std::set<std::string>;

Names entries(const fs::path& folder) {
  Names names;
  for (const auto& entry : fs::directory_iterator(folder)) names.insert(entry.path().filename());
  return names;
}

void remove_head(TinyModel& model) {
  model.config["architectures"] = Json::array({"LlamaModel"});
  for (const auto& [name, tensor] : std::exchange(model.tensors, {})) {
    if (name.starts_with("model.")) model.tensors[name.substr(name.find('.') + 1)] = tensor;
  }
}

class Pipeline : public testing::Test {
 protected:
  /// Writes the model, and aims a short run at "out".
  QuantizeOptions start(const char* format, Goal goal, TinyOptions model = {}) {
    model.dtype = FloatType::BF16;
    write_tiny_model(root / "model", model);
    return {.model = root / "model",
            .out = root / "out",
            .format = format,
            .goal = std::move(goal),
            .effort = "fast",
            .tokens = 256,
            .seq_len = 64};
  }

  Json run(const QuantizeOptions& options, decltype(&plan) command = quantize) {
    stages.clear();
    const auto step = [&](std::string_view stage, auto...) { stages.emplace(stage); };
    return Json::parse(command(options, {.step = step}).json);
  }

  std::string refused(const QuantizeOptions& options, decltype(&plan) command = quantize) {
    try {
      run(options, command);
    } catch (const Refusal& error) {
      return error.what();
    }
    return "accepted";
  }

  Json record() const { return read_json(root / "out/bitwright.json"); }

  TempDir root;
  Names stages;  ///< that the last run entered
};

TEST_F(Pipeline, ADataFreeRunReadsNoTextAndRecordsEachMatrix) {
  const Json result = run(start("mlx", {.bits = {4}}));
  EXPECT_FALSE(result.contains("kl"));
  EXPECT_EQ(result["bytes"], fs::file_size(root / "out/model.safetensors"));
  EXPECT_EQ(record()["tokens"]["statistics"], 0);
  EXPECT_EQ(record()["settings"]["rounding"], "search");
  const Json tensors = record()["tensors"];
  ASSERT_EQ(tensors.size(), 16);
  for (const Json& tensor : tensors) {  // four bits leave about 21 dB
    EXPECT_NEAR(tensor["error_energy"].get<double>() / tensor["source_energy"].get<double>(), 0.007,
                0.004);
  }
  EXPECT_THAT(entries(root.path()), ElementsAre("model", "out"));
}

TEST_F(Pipeline, AShapeThatRulesOutATypeFallsBackAndIsRecorded) {
  const Json result = run(start("gguf", {.bits = {4}}, {.intermediate = 256}));
  EXPECT_EQ(result["tensors"]["model.layers.0.mlp.down_proj.weight"], "Q4_K");
  EXPECT_EQ(result["tensors"]["model.layers.0.mlp.up_proj.weight"], "IQ4_NL");
  EXPECT_THAT(record()["warnings"].dump(), HasSubstr("fell back to IQ4_NL"));
}

TEST_F(Pipeline, ASchemeLeavesTheEmbeddingAndHeadFloat) {
  QuantizeOptions options = start("", {.scheme = "fp8_dynamic"}, {.hidden = 128});
  options.out.clear();
  const Json result = run(options, plan);
  EXPECT_EQ(result["types"]["fp8"]["tensors"], 14);
  EXPECT_EQ(result["tensors"]["lm_head.weight"], "bf16");
  EXPECT_THAT(result["warnings"], IsEmpty());
}

TEST_F(Pipeline, ThePartsOfAFusedSourceTensorArePinnedApart) {
  QuantizeOptions options = start("gguf", {.bits = {8}}, {.model_type = "granitemoehybrid"});
  options.pins = {"*.0.shared_mlp.input_linear.weight:up=q5_0"};
  const Json tensors = run(options)["tensors"];
  EXPECT_EQ(tensors["model.layers.0.shared_mlp.input_linear.weight:gate"], "Q8_0");
  EXPECT_EQ(tensors["model.layers.0.shared_mlp.input_linear.weight:up"], "Q5_0");
  options.force = true;
  options.pins = {"*down_proj*=Q8_0"};
  EXPECT_THAT(refused(options), HasSubstr("matches no matrix"));
  options.pins = {"lm_head=Q4_K"};
  EXPECT_THAT(refused(options), AllOf(HasSubstr("cannot be stored as Q4_K"), HasSubstr("Q8_0")));
}

TEST_F(Pipeline, AnImpossibleBudgetIsRefusedBeforeAnyPass) {
  EXPECT_THAT(refused(start("mlx", {.bpw = {1}})), HasSubstr("the smallest size that fits"));
  EXPECT_THAT(stages, IsEmpty());
  EXPECT_THAT(entries(root.path()), ElementsAre("model"));
}

TEST_F(Pipeline, AFailedRunLeavesTheOldOutputAndTheUsersWorkFiles) {
  const auto poison = [](TinyModel& model) { model.tensors["lm_head.weight"].values[7] = NAN; };
  QuantizeOptions options = start("mlx", {.bits = {4}}, {.edit = poison});
  options.force = true;
  options.resources.work = root / "work";
  for (const char* name : {"out", "work"}) {
    fs::create_directory(root / name);
    write_text(root / name / "mine.txt", "kept");
  }
  EXPECT_THAT(refused(options), HasSubstr("lm_head.weight"));
  EXPECT_THAT(entries(root.path()), ElementsAre("model", "out", "work"));
  EXPECT_THAT(entries(root / "out"), ElementsAre("mine.txt"));
  EXPECT_THAT(entries(root / "work"), ElementsAre("mine.txt"));
}

TEST_F(Pipeline, SavedCostsAndPlansGiveTheBytesOfADirectRun) {
  QuantizeOptions options = start("mlx", {.bpw = {5}});
  const Json direct = run(options);
  const std::string weights = read_text(root / "out/model.safetensors");
  EXPECT_GT(direct["predicted_kl"], 0);
  EXPECT_GT(direct["kl"], 0);
  EXPECT_EQ(direct["tokens"]["statistics"], 256);
  EXPECT_EQ(direct["tokens"]["scoring"], 128);

  options.out = root / "plan.json";
  EXPECT_EQ(run(options, plan)["tensors"], direct["tensors"]);
  EXPECT_THAT(refused(options, plan), HasSubstr("--force"));

  options.out.clear();
  options.costs = root / "plan.costs.json";
  options.goal = {.bpw = {4}};
  const Json smaller = run(options, plan);
  EXPECT_THAT(stages, IsEmpty());
  EXPECT_LE(smaller["bpw"], 4);
  EXPECT_GT(smaller["predicted_kl"], direct["predicted_kl"]);

  options.out = root / "again";
  options.goal = {.plan = root / "plan.json"};
  EXPECT_EQ(run(options)["predicted_kl"], direct["predicted_kl"]);
  EXPECT_TRUE(read_text(root / "again/model.safetensors") == weights);
}

TEST_F(Pipeline, CostsOfAnotherModelAreRefused) {
  QuantizeOptions options = start("compressed-tensors", {.bpw = {12}});
  options.costs = fs::path(BITWRIGHT_FIXTURES) / "costs-v1.json";
  EXPECT_THAT(refused(options), HasSubstr("another model"));
}

TEST_F(Pipeline, EvalRepeatsTheFinalCheck) {
  QuantizeOptions options = start("gguf", {.bits = {4}});
  options.rounding = "gptq";
  const Json result = run(options);
  const Json compared = Json::parse(eval({.model = options.model,
                                          .quantized = {options.out, options.model},
                                          .tokens = result["tokens"]["check"].get<int>(),
                                          .seq_len = options.seq_len})
                                        .json)["results"];
  EXPECT_NEAR(compared[0]["kl"], result["kl"], 1e-2 * result["kl"].get<double>());
  EXPECT_EQ(compared[0]["bytes"], result["bytes"]);
  EXPECT_NEAR(compared[1]["kl"], 0, 1e-6);
}

TEST_F(Pipeline, NoLocalPathReachesTheOutput) {
  QuantizeOptions options = start("gguf", {.bpw = {7}});
  write_text(root / "notes.txt", "Too little text to fill the windows, which draws a warning.\n");
  options.calibration = {root / "notes.txt"};
  EXPECT_THAT(run(options)["warnings"], Not(IsEmpty()));
  EXPECT_THAT(entries(options.out), Contains(testing::EndsWith(".gguf")));
  for (const std::string& name : entries(options.out)) {
    EXPECT_EQ(read_text(options.out / name).find(root.path().filename()), std::string::npos)
        << name;
  }
}

TEST_F(Pipeline, AModelWithNoHeadIsSelectedByRelativeError) {
  QuantizeOptions options =
      start("compressed-tensors", {.nominal_bits = 11}, {.hidden = 128, .edit = remove_head});
  options.types = {"bf16", "fp8"};
  options.score = "fisher";
  EXPECT_THAT(refused(options), HasSubstr("--score relative-mse"));
  options.score.clear();
  options.solver = "threshold";
  const Json result = run(options);
  EXPECT_FALSE(result.contains("kl"));
  EXPECT_GT(result["hidden_error"], 0);

  const Json selection =
      Json::parse(report(options.out, "selection", root / "selection.json").json);
  EXPECT_EQ(selection["groups"].size(), 8);
  EXPECT_EQ(selection["groups"].front()["precision"], "BF16");
  EXPECT_EQ(selection["groups"].back()["precision"], "FP8");
  EXPECT_EQ(
      run({.goal = options.goal, .solver = "threshold", .costs = root / "selection.json"}, plan),
      selection);
}

TEST_F(Pipeline, ThreadsAreObeyedCallByCall) {
  QuantizeOptions options = start("mlx", {.bpw = {6}});
  options.force = true;
  const auto counts = [&](std::optional<int> threads) {
    std::set<int> seen;
    options.resources.threads = threads;
    quantize(options, {.step = [&](auto...) { seen.insert(thread_count()); }});
    return seen;
  };
  const int own = thread_count();
  EXPECT_THAT(counts(own + 1), ElementsAre(own + 1));
  EXPECT_EQ(thread_count(), own);
  EXPECT_THAT(counts(std::nullopt), ElementsAre(own));
}

// One run is frugal and the other is not, and both are under way at once.
TEST_F(Pipeline, TwoRunsInOneProcessShareNothing) {
  std::array<QuantizeOptions, 2> runs;
  runs.fill(start("gguf", {.bpw = {6}}));
  runs[0].resources = {.threads = 1, .memory = "1MB"};
  const std::string refusal = refused(runs[0]);
  runs[0].resources.memory = refusal.substr(refusal.find("needs ") + 6, 5);
  runs[1].resources = {.threads = 3};
  std::array<std::set<int>, 2> threads;
  std::latch both(2);
  {
    std::vector<std::jthread> workers;
    workers.reserve(2);
    for (const int i : {0, 1}) {
      runs[i].out = root / std::to_string(i) / "together.gguf";
      workers.emplace_back([&, i] {
        quantize(runs[i], {.step = [&](auto...) {
                   if (threads[i].empty()) both.arrive_and_wait();
                   threads[i].insert(thread_count());
                 }});
      });
    }
  }
  EXPECT_THAT(threads, ElementsAre(ElementsAre(1), ElementsAre(3)));
  for (QuantizeOptions& options : runs) {
    const std::string together = read_text(std::exchange(options.out, root / "together.gguf"));
    options.force = true;
    run(options);
    EXPECT_TRUE(read_text(options.out) == together);
  }
}

TEST_F(Pipeline, AStoppedRunGoesOnWhereItWas) {
  QuantizeOptions options = start("mlx", {.bpw = {6}});
  std::stop_source stop;
  options.resources.stop = stop.get_token();
  const auto step = [&](std::string_view stage, auto...) {
    if (stage == "round") stop.request_stop();
  };
  EXPECT_THROW(quantize(options, {.step = step}), Stopped);
  EXPECT_FALSE(fs::exists(options.out));
  options.resources.stop = {};
  run(options);
  EXPECT_THAT(stages, AllOf(Contains("round"), Not(Contains("measure"))));
}

TEST_F(Pipeline, StaticScalesAreCalibratedEvenWithPlainRounding) {
  QuantizeOptions options = start("", {.scheme = "NVFP4"}, {.hidden = 128});
  options.rounding = "nearest";
  EXPECT_EQ(run(options)["tokens"]["statistics"], 256);
}

TEST_F(Pipeline, ATokenBeyondTheEmbeddingIsNamed) {
  const QuantizeOptions options = start("mlx", {.bpw = {6}}, {.vocabulary = 128});
  EXPECT_THAT(refused(options), AllOf(HasSubstr("uses token"), HasSubstr("only 128 rows")));
}

}  // namespace
}  // namespace bitwright
