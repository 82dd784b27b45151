#pragma once

#include <bitwright/bitwright.h>

#include "plan/budget.h"
#include "plan/costs_file.h"
#include "plan/pins.h"
#include "report/record.h"
#include "round/method.h"
#include "target/target.h"

namespace bitwright {

enum class Score : std::uint8_t { Fisher, RelativeMse };
enum class Recipe : std::uint8_t { Uniform, ByRole };

/// QuantizeOptions, checked as far as they can be without the model, and with their files read.
struct Request {
  QuantizeOptions options;
  std::string format;
  TargetOptions target;
  Method method;
  std::optional<Budget> budget;
  Recipe recipe = Recipe::Uniform;
  Score score = Score::Fisher;
  Solver solver = Solver::Exact;
  std::vector<Pin> pins;
  std::optional<PlanFile> plan;
  std::optional<CostsFile> costs;
  RunSettings settings;
};

Request parse_request(const QuantizeOptions& options);

std::string score_name(Score score);

/// Checks --tokens and --seq-len.
void check_text_counts(std::optional<std::int64_t> tokens, std::optional<std::int64_t> seq_len);

/// Checks and applies --threads, and sets up the allocator.
void use_resources(const Resources& resources);

/// The model's name without its path or revision.
std::string model_name(const std::string& model);

}  // namespace bitwright
