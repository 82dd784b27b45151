#include <gmock/gmock.h>

#include <array>
#include <cmath>

#include "base/json.h"
#include "base/random.h"
#include "plan/budget.h"
#include "plan/costs_file.h"
#include "plan/interop/selection.h"
#include "plan/names.h"
#include "plan/pins.h"
#include "plan/plan_file.h"
#include "plan/recipe.h"
#include "support/refusal.h"
#include "support/temp_dir.h"

namespace bitwright {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using enum Budget::Measure;

fs::path fixture(const char* name) { return fs::path(BITWRIGHT_FIXTURES) / name; }

PlanFile own_plan(const fs::path& path) { return std::get<PlanFile>(read_plan(path)); }

struct Warnings : Progress {
  void warn(const std::string& message) override { seen.push_back(message); }
  std::vector<std::string> seen;
};

CostUnit unit_of(std::vector<std::string> members, std::int64_t parameters, double cost = 1) {
  CostUnit unit{.name = members[0], .members = std::move(members), .parameters = parameters};
  for (const int bits : {2, 4, 8, 16}) {
    unit.options.push_back({.type = fmt::format("Q{}", bits),
                            .bits = bits,
                            .bytes = parameters * (bits + 1) / 8,
                            .cost = cost / (bits * bits)});
  }
  return unit;
}

CostTable small_table() {
  CostTable table{.format = "gguf", .score = "fisher", .parameters = 4000, .overhead_bytes = 100};
  table.units = {unit_of({"embed.weight"}, 800), unit_of({"0.q.weight", "0.k.weight"}, 1600, 9),
                 unit_of({"0.mlp.weight:gate"}, 800), unit_of({"0.mlp.weight:up"}, 800, 2)};
  table.units[0].linear = false;
  return table;
}

FileBytes flat_bytes(const CostTable& table) {
  return [&](const Choice& choice) { return table.overhead_bytes + unit_bytes(table, choice); };
}

Choice spend(const CostTable& table, Budget budget, Solver solver = Solver::Exact) {
  Progress silent;
  return spend_budget(table, budget, solver, flat_bytes(table), silent);
}

TEST(Size, ReadsEverySuffixInAnyCase) {
  EXPECT_EQ(parse_size("236985504"), 236985504);
  EXPECT_EQ(parse_size("4.1GB"), 4'100'000'000);
  EXPECT_EQ(parse_size(" 1.5 gib "), 1'610'612'736);
  EXPECT_EQ(parse_size("480MiB"), 503'316'480);
  EXPECT_EQ(parse_size("4G"), 4'000'000'000);
  EXPECT_EQ(parse_size("480Mi"), 503'316'480);
  for (std::int64_t kilobytes = 1; kilobytes < 20'000; kilobytes += 7) {
    ASSERT_EQ(parse_size(fmt::format("{}.{:03}mb", kilobytes / 1000, kilobytes % 1000)),
              kilobytes * 1000);
  }
}

TEST(Size, RefusesWhatIsAmbiguous) {
  for (const char* text : {"", "GB", "4.2", "4,2GB", "1.2.3GB", "-1GB", "0", "4X", "nan", "0x10"}) {
    EXPECT_THAT(refusal([&] { parse_size(text); }), HasSubstr("is not a size")) << text;
  }
}

TEST(Budget, IsNeverExceededAndIsUsedUnlessNothingFits) {
  for (std::uint64_t seed = 0; seed < 400; ++seed) {
    SCOPED_TRACE(seed);
    CostTable table;
    for (std::uint64_t index = 0; index <= seed % 40; ++index) {
      const auto parameters = static_cast<std::int64_t>(8 + keyed_bits({seed, index}) % 90'000);
      CostUnit& unit = table.units.emplace_back(unit_of({"w"}, parameters));
      table.parameters += parameters;
      for (TypeOption& option : unit.options) {  // so noisy that wider often looks worse
        option.cost = keyed_uniform({seed, index, static_cast<std::uint64_t>(option.bits)});
      }
    }
    const FileBytes file_bytes = [&](const Choice& choice) {
      return 500 + unit_bytes(table, choice) + (3 * std::ranges::count(choice, 1));
    };
    const std::int64_t least = file_bytes(Choice(table.units.size(), 0));
    const auto limit = least + static_cast<std::int64_t>(keyed_bits({seed}) % (5 * least));
    Progress silent;
    const Choice choice =
        spend_budget(table, {.measure = Bytes, .amount = static_cast<double>(limit)},
                     seed % 3 == 0 ? Solver::Threshold : Solver::Exact, file_bytes, silent);
    ASSERT_LE(file_bytes(choice), limit);
    if (file_bytes(choice) * 1000 >= limit * 995) continue;
    for (std::size_t unit = 0; unit < choice.size(); ++unit) {
      Choice upgraded = choice;
      if (++upgraded[unit] < table.units[unit].options.size()) {
        EXPECT_GT(file_bytes(upgraded), limit);
      }
    }
  }
}

TEST(Budget, StatesTheSmallestSizeWithPinsAndNeedsNoCosts) {
  CostTable table = small_table();
  table.units[0].pinned = "Q16";
  for (CostUnit& unit : table.units) {
    for (TypeOption& option : unit.options) option.cost.reset();
  }
  const auto check = [&](Budget budget) {
    return refusal([&] { check_budget(table, budget, flat_bytes(table)); });
  };
  EXPECT_THAT(check({Bytes, 2999}), AllOf(HasSubstr("is 3000 bytes"), HasSubstr("--bpw 6")));
  EXPECT_EQ(check({Bytes, 3000}), "accepted");
  EXPECT_EQ(check({BitsPerWeight, 6}), "accepted");
  EXPECT_THAT(check({BitsPerWeight, 5.999}), HasSubstr("too small"));
  EXPECT_THAT(check({NominalBits, 1.9}), HasSubstr("pins is 2"));
}

TEST(Budget, AVastOneGivesTheWidestTypes) {
  EXPECT_THAT(spend(small_table(), {BitsPerWeight, 1e300}), ElementsAre(3, 3, 3, 3));
}

TEST(Budget, NominalBitsLeaveOutTheEmbedding) {
  const CostTable table = small_table();
  const Choice choice = spend(table, {NominalBits, 6});
  EXPECT_THAT(choice, ElementsAre(2, 2, 1, 1));
  EXPECT_EQ(nominal_bits(table, choice), 6);
}

TEST(Pins, MatchTensorModuleOrPartAndTheLastWins) {
  const std::array pins{parse_pin("*.MLP=Q4"), parse_pin("*:up=Q8"), parse_pin("0.k.weight=Q2")};
  EXPECT_THAT(match_pins(small_table().units, pins), ElementsAre(std::nullopt, "q2", "q4", "q8"));
}

TEST(Pins, RefuseNoMatchAConflictAndBadSyntax) {
  const auto match = [](std::vector<Pin> pins) {
    return refusal([&] { match_pins(small_table().units, pins); });
  };
  EXPECT_THAT(match({{"*", "q4"}, {"mlp", "q4"}}), HasSubstr("'mlp' matches no matrix"));
  EXPECT_THAT(match({{"0.q", "q4"}, {"0.k", "q8"}}),
              AllOf(HasSubstr("0.q.weight"), HasSubstr("0.k.weight"), HasSubstr("fuses")));
  for (const char* text : {"q4", "=q4", "name="}) {
    EXPECT_THAT(refusal([&] { parse_pin(text); }), HasSubstr("GLOB=TYPE"));
  }
}

TEST(Recipe, FallsBackToTheSmallestTypeThatIsNoNarrowerAndSaysSo) {
  CostTable table = small_table();
  table.units[0].options = {table.units[0].options.back()};
  table.units[1].options.erase(table.units[1].options.begin() + 1);
  table.units[3].pinned = "Q2";
  Warnings warnings;
  EXPECT_THAT(follow_recipe(table, std::vector(4, Wish{"Q4", 4}), warnings),
              ElementsAre(0, 1, 1, 0));
  EXPECT_THAT(warnings.seen, ElementsAre(AllOf(HasSubstr("to Q8"), HasSubstr("0.k.weight"))));
}

std::vector<int> bits_by_role(std::initializer_list<Duty> duties, int base, bool has_experts) {
  std::vector<int> bits;
  for (const Duty duty : duties) bits.push_back(width_by_role(duty, base, has_experts).bits);
  return bits;
}

TEST(ByRole, KeepsAllButRoutedExpertsWide) {
  using enum Duty;
  for (int base = 2; base <= 6; ++base) {
    EXPECT_THAT(bits_by_role({ExpertGateUp, ExpertDown, SharedExpert, Attention, MlpGateUp, MlpDown,
                              Embedding, Head},
                             base, true),
                ElementsAre(base, base + 1, base + 2, 8, 6, 6, 16, 16));
  }
}

TEST(ByRole, FollowsTheBaseThroughoutADenseModel) {
  using enum Duty;
  for (int base = 2; base <= 6; ++base) {
    EXPECT_THAT(bits_by_role({MlpGateUp, MlpDown, Attention, Embedding, Head}, base, false),
                ElementsAre(base, base + 1, base + 1, base + 2, base + 2));
  }
}

TEST(ByRole, GivesFineGroupsOnlyToTheBulkAtTwoBits) {
  EXPECT_EQ(width_by_role(Duty::ExpertGateUp, 2, true).group, 32);
  EXPECT_EQ(width_by_role(Duty::ExpertDown, 2, true).group, 32);
  EXPECT_EQ(width_by_role(Duty::MlpGateUp, 2, false).group, 32);
  EXPECT_EQ(width_by_role(Duty::MlpGateUp, 2, true).group, std::nullopt);
  EXPECT_EQ(width_by_role(Duty::SharedExpert, 2, true).group, std::nullopt);
  EXPECT_EQ(width_by_role(Duty::ExpertGateUp, 3, true).group, std::nullopt);
}

TEST(Pattern, StandsForWhatVariesAndPinsEveryMember) {
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases{
      {{"3.experts.0.up.weight", "3.experts.17.up.weight"}, "3.experts.*.up.weight"},
      {{"3.experts.0.up.weight", "4.experts.1.down.weight"}, "*.experts.*.weight"},
      {{"3.input.weight:expert.0.up", "3.input.weight:expert.1.up"}, "3.input.weight:expert.*.up"},
      {{"3.experts.stack.weight", "3.experts.stack", "3.experts.stack.a.b"}, "3.experts.*"},
      {{"3.experts.0.up"}, "3.experts.0.up"}};
  for (const auto& [members, pattern] : cases) {
    EXPECT_EQ(common_pattern(members), pattern);
    for (const std::string& member : members) {
      EXPECT_THAT(match_pins({unit_of({member}, 8)}, std::array{Pin{pattern, "q4"}}),
                  ElementsAre("q4"));
    }
  }
}

/// Each layer has a unit for each of three projections.
CostTable expert_table(int layers, int experts) {
  CostTable table{.format = "mlx", .score = "fisher"};
  for (int layer = 0; layer < layers; ++layer) {
    for (const char* kind : {"gate", "up", "down"}) {
      std::vector<std::string> members(experts);
      for (int expert = 0; expert < experts; ++expert) {
        members[expert] = fmt::format("{}.experts.{}.{}.weight", layer, expert, kind);
      }
      CostUnit& unit = table.units.emplace_back(unit_of(members, 800 * experts, 1 + layer));
      unit.pattern = common_pattern(unit.members);
      table.parameters += unit.parameters;
    }
  }
  return table;
}

TEST(ExpertPlan, ListsEachUnitOnceAmongSixtyThousandMatrices) {
  const CostTable table = expert_table(80, 256);
  check_table(table, "costs");
  const Choice choice = spend(table, {BitsPerWeight, 6});
  const PlanFile plan = make_plan(table, choice);
  EXPECT_EQ(plan.tensors.size(), 240);
  const std::vector<std::string> types = planned_types(plan, table.units);
  for (std::size_t unit = 0; unit < types.size(); ++unit) {
    EXPECT_EQ(table.units[unit].find(types[unit]), choice[unit]);
  }
  const auto pins = match_pins(table.units, std::array{parse_pin("79.experts.255.down=Q8")});
  EXPECT_EQ(std::count(pins.begin(), pins.end(), "q8"), 1);
  EXPECT_EQ(pins.back(), "q8");
}

TEST(ExpertPlan, TakesExpertsOneByOneButNoneApart) {
  const CostTable table = expert_table(1, 2);
  PlanFile plan = make_plan(table, {0, 0, 0});
  const auto applied = [&] { return refusal([&] { planned_types(plan, table.units); }); };
  plan.tensors["0.experts.1.up"] = "Q8";
  EXPECT_THAT(applied(), HasSubstr("fuses"));
  plan.tensors.erase("0.experts.*.up.weight");
  EXPECT_THAT(applied(), HasSubstr("no type to 0.experts.*.up.weight"));
  plan.tensors["0.experts.0.up"] = "Q8";
  EXPECT_THAT(planned_types(plan, table.units), ElementsAre("q2", "q8", "q2"));
}

class Files : public testing::Test {
 protected:
  fs::path saved(std::string_view text) {
    write_text(folder_ / "file.json", text);
    return folder_ / "file.json";
  }

  std::string costs_refusal(const char* name, const char* pointer, const Json& value) {
    Json document = read_json(fixture(name));
    document[Json::json_pointer(pointer)] = value;
    return refusal([&] { read_costs(saved(document.dump())); });
  }

 private:
  TempDir folder_;
};

TEST_F(Files, VersionOneOpens) {
  const PlanFile plan = own_plan(fixture("plan-v1.json"));
  const CostTable table = read_costs(fixture("costs-v1.json")).table;
  EXPECT_EQ(plan.format, "compressed-tensors");
  EXPECT_THAT(planned_types(plan, table.units), ElementsAre("bf16", "fp8", "bf16"));
  EXPECT_EQ(table.units[1].options[0].cost, 0.002);
  EXPECT_EQ(plan_document(plan), read_json(fixture("plan-v1.json")));
  EXPECT_EQ(costs_document(table), read_json(fixture("costs-v1.json")));
}

TEST_F(Files, ARecordServesAsPlanAndAsCosts) {
  EXPECT_EQ(own_plan(fixture("record-v1.json")).tensors, own_plan(fixture("plan-v1.json")).tensors);
  EXPECT_EQ(costs_document(read_costs(fixture("record-v1.json")).table),
            read_json(fixture("costs-v1.json")));
}

TEST_F(Files, ANewerVersionOrAnotherKindIsRefused) {
  EXPECT_THAT(costs_refusal("costs-v1.json", "/version", 2), HasSubstr("newer"));
  EXPECT_THAT(refusal([&] { own_plan(saved(R"({"bitwright": "plan", "version": 2})")); }),
              HasSubstr("newer"));
  EXPECT_THAT(refusal([] { own_plan(fixture("costs-v1.json")); }), HasSubstr("is not a plan"));
  EXPECT_THAT(refusal([] { read_costs(fixture("plan-v1.json")); }), HasSubstr("holds no costs"));
}

TEST_F(Files, AnEditedPlanReadsAsMeant) {
  const PlanFile plan = own_plan(
      saved("\xEF\xBB\xBF{\"Bitwright\": \"Plan\", \"version\": 1.0, \"FORMAT\": \"gguf\",\r\n\r\n"
            R"("note": "a \"{\": b", "tensors": {"EMBED": " q8", "0.q.weight": "q4", "0.k": "Q4",
               "0.mlp.weight": "Q2", "0.mlp:up": "Q16"}})"));
  EXPECT_THAT(planned_types(plan, small_table().units), ElementsAre("q8", "q4", "q2", "q16"));
}

TEST_F(Files, MistakesInAPlanAreNamed) {
  const CostTable table = small_table();
  PlanFile plan = make_plan(table, {0, 0, 0, 0});
  const auto applied = [&] { return refusal([&] { planned_types(plan, table.units); }); };
  plan.tensors.erase("embed.weight");
  plan.tensors["embde.weight"] = "Q2";
  EXPECT_THAT(applied(), AllOf(HasSubstr("no matrix named embde"), HasSubstr("no type to embed")));
  plan.tensors["0.k.weight"] = "Q8";
  EXPECT_THAT(applied(), HasSubstr("fuses"));
  plan.tensors["0.K"] = "Q8";
  EXPECT_THAT(applied(), HasSubstr("both 0.K and 0.k.weight"));
  EXPECT_THAT(refusal([&] { read_plan(saved(R"({"tensors": {"a": "Q2", "a": "Q4"}})")); }),
              HasSubstr("\"a\" twice"));
}

TEST_F(Files, MistakesInCostsAreNamed) {
  const auto edited = [&](const char* pointer, const Json& value) {
    return costs_refusal("costs-v1.json", pointer, value);
  };
  EXPECT_THAT(edited("/units/1/options/0/bytes", -1), HasSubstr("units[1].options[0].bytes"));
  EXPECT_THAT(edited("/units/1/options/0/bytes", std::int64_t{1} << 62), HasSubstr("add up"));
  EXPECT_THAT(edited("/units/1/options/0/cost", "high"), HasSubstr("must be a number"));
  EXPECT_THAT(edited("/units/1/options/0/cost", nullptr), HasSubstr("has no cost"));
  EXPECT_THAT(edited("/units/1/options/0/cost", -1), HasSubstr("a score from 0"));
  EXPECT_THAT(edited("/units/1/options/0/type", "BF16"), HasSubstr("twice"));
  EXPECT_THAT(edited("/units/1/options", Json::array()), HasSubstr("needs members"));
  EXPECT_THAT(edited("/units/1/pinned", "int3"), HasSubstr("cannot be stored as int3"));
  EXPECT_THAT(edited("/units", Json::array()), HasSubstr("no linear layer"));
}

TEST_F(Files, ASelectionIsPlannedAndPrintedInItsOwnSchema) {
  const auto group = [](const char* name, int parameters, double score, bool forced) {
    return Json{{"group", name},         {"members", {name}},     {"parameters", parameters},
                {"relative_mse", score}, {"forced_bf16", forced}, {"precision", "FP8"}};
  };
  Json groups{group("a", 400, 0.5, false), group("b", 200, 0.4, false), group("c", 200, 0.3, false),
              group("d", 200, 0.1, true)};
  const CostsFile file = read_costs(saved(Json{{"groups", groups}}.dump()));
  EXPECT_TRUE(file.selection);
  EXPECT_THAT(spend(file.table, {NominalBits, 12.8}, Solver::Threshold), ElementsAre(1, 0, 0, 1));
  EXPECT_THAT(spend(file.table, {NominalBits, 12}, Solver::Threshold), ElementsAre(0, 0, 0, 1));
  const Choice exact = spend(file.table, {NominalBits, 12.8});
  for (const int kept : {1, 2, 3}) groups[kept]["precision"] = "BF16";
  EXPECT_EQ(selection_document(file.table, exact, "exact", 13),
            (Json{{"algorithm", "bitwright_relative_mse_exact"},
                  {"candidate", "FP8_PER_CHANNEL_PER_TOKEN_CFG"},
                  {"target_effective_bits", 13},
                  {"achieved_effective_bits", 12.8},
                  {"groups", groups}}));
}

TEST(Selection, RefusesOtherTypes) {
  EXPECT_THAT(refusal([] { selection_document(small_table(), {0, 0, 0, 0}, "exact", 9); }),
              HasSubstr("--types bf16,fp8"));
}

}  // namespace
}  // namespace bitwright
