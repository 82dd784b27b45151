#pragma once

#include <bitwright/bitwright.h>

#include "plan/budget.h"
#include "plan/costs_file.h"
#include "plan/pins.h"
#include "plan/quality.h"
#include "report/record.h"
#include "round/method.h"
#include "target/target.h"

namespace bitwright {

inline constexpr std::int64_t kDefaultEvalTokens = 4096;

enum class Score : std::uint8_t { Fisher, Kl, Shapley, RelativeMse };
enum class Recipe : std::uint8_t { Uniform, ByRole };

/// One size that a run is to make.
struct Rung {
  std::string value;             ///< of the goal, for people
  std::optional<Budget> budget;  ///< for --like and --fit, only once the model is known
  std::optional<int> bits;
  std::string preset;  ///< for --like
};

/// QuantizeOptions, checked as far as they can be without the model, and with their files read.
struct Request {
  QuantizeOptions options;
  std::string format;
  TargetOptions target;
  Method method;
  std::vector<Rung> rungs;  ///< none without a goal
  std::optional<Quality> quality;
  Recipe recipe = Recipe::Uniform;
  Score score = Score::Fisher;
  Solver solver = Solver::Exact;
  std::vector<Pin> pins;
  std::optional<PlanFile> plan;
  std::optional<PublishedMix> mix;
  std::optional<CostsFile> costs;
  RunSettings settings;

  /// Whether types are chosen by their costs.
  [[nodiscard]] bool weighs_types() const {
    return options.goal.bits.empty() && options.goal.scheme.empty() && options.goal.plan.empty();
  }

  [[nodiscard]] bool is_ladder() const { return rungs.size() > 1; }
};

Request parse_request(const QuantizeOptions& options);

std::string score_name(Score score);

/// Checks --tokens and --seq-len.
void check_text_counts(std::optional<std::int64_t> tokens, std::optional<std::int64_t> seq_len);

/// Checks --memory, checks and applies --threads and --device, and sets up the allocator.
void use_resources(const Resources& resources);

}  // namespace bitwright
