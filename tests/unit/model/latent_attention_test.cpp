#include <gtest/gtest.h>

#include "family/registry.h"
#include "model/loaded_branch.h"
#include "source/source.h"
#include "support/tiny_model.h"

namespace bitwright {
namespace {

constexpr std::int64_t kLength = 12;

struct Inputs : Tap {
  void output(Role role, const Tensor& x, const Tensor& /*y*/) override {
    EXPECT_TRUE(seen.emplace(role, x).second) << to_string(role) << " ran twice";
  }

  std::map<Role, Tensor> seen;
};

/// Calls `check` with a branch in each view, with and without a query rank, and with its input.
void for_each_form(const std::function<void(const LoadedBranch&, const Tensor&)>& check) {
  at::manual_seed(1);
  for (const std::int64_t query_rank : {0, 24}) {
    const TempDir folder;
    write_tiny_model(folder.path(),
                     {.model_type = "deepseek_v3", .layers = 1, .query_rank = query_rank});
    for (const bool split : {false, true}) {
      SCOPED_TRACE(fmt::format("query rank {}, split {}", query_rank, split));
      const Source source(folder.path(), identify, {.split_latent = split});
      const Context context;
      const Model model{context, source.architecture(), source};
      const Branch branch = model.architecture.stack[0][0].paths[0].first_branch(source);
      check(LoadedBranch(model, branch, read_parameters(model, branch)),
            at::randn({2 * kLength, model.architecture.hidden}));
    }
  }
}

TEST(LatentAttention, GivesEachStageAloneTheInputThatItHasInAWholePass) {
  for_each_form([](const LoadedBranch& loaded, const Tensor& x) {
    const Branch& branch = loaded.branch();
    Inputs whole;
    loaded.project(branch.writer(), loaded.mixed(x, kLength, whole), whole);
    for (std::size_t stage = 0; stage < branch.stages.size(); ++stage) {
      Inputs alone;
      const Tensor input = loaded.stage_input(stage, x, kLength, alone);
      for (const Role reader : branch.stages[stage].readers) {
        EXPECT_TRUE(input.equal(whole.seen.at(reader))) << to_string(reader);
        EXPECT_FALSE(alone.seen.contains(reader)) << to_string(reader);
      }
    }
  });
}

TEST(LatentAttention, HasTheGradientOfFiniteDifferences) {
  for_each_form([](const LoadedBranch& loaded, const Tensor& x) {
    constexpr double kStep = 0.01;
    Tap tap;
    const Tensor input = x.clone().requires_grad_();
    const Tensor out = loaded.mixed(input, kLength, tap);
    const Tensor direction = at::randn_like(x);
    const Tensor change = (loaded.mixed(x + direction * kStep, kLength, tap) -
                           loaded.mixed(x - direction * kStep, kLength, tap)) /
                          (2 * kStep);
    const Tensor gradient = torch::autograd::grad({out}, {input}, {change}).front();
    EXPECT_NEAR(((gradient * direction).sum() / change.square().sum()).item<double>(), 1, 2e-3);
  });
}

}  // namespace
}  // namespace bitwright
