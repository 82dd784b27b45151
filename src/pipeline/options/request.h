#pragma once

#include <bitwright/bitwright.h>

#include <algorithm>

#include "pipeline/options/llama_quantize.h"
#include "plan/budget.h"
#include "plan/costs_file.h"
#include "plan/pins.h"
#include "plan/quality.h"
#include "plan/speed.h"
#include "report/record.h"
#include "round/method.h"
#include "target/target.h"

namespace bitwright {

inline constexpr std::int64_t kDefaultEvalTokens = 4096;

enum class Score : std::uint8_t { Fisher, Kl, Shapley, RelativeMse, Probes };
enum class Recipe : std::uint8_t { Uniform, ByRole };

/// One size that a run is to make.
struct Rung {
  std::string value;             ///< of the goal, for people
  std::optional<Budget> budget;  ///< for --like and --fit, only once the model is known
  std::optional<int> bits;
  std::string preset;  ///< for --like
  std::string type;    ///< if every matrix is to have this one, whatever the budget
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
  std::optional<Backend> tune_for;
  std::vector<Pin> pins;
  std::optional<PlanFile> plan;
  std::optional<PublishedMix> mix;
  std::optional<StoredTypes> stored_types;  ///< of --plan OTHER.gguf
  std::vector<TensorType> tensor_types;
  std::optional<CostsFile> costs;
  std::string chat_template;  ///< its text, if one was given
  RunSettings settings;

  /// Whether types are chosen by their costs.
  [[nodiscard]] bool weighs_types() const {
    const auto is_mixed = [](const Rung& rung) { return rung.type.empty(); };
    return options.goal.bits.empty() && options.goal.scheme.empty() && options.goal.plan.empty() &&
           (rungs.empty() || std::ranges::any_of(rungs, is_mixed));
  }

  /// Whether a pass over text is likely, so that a GPU is worth its start.
  [[nodiscard]] bool runs_model() const {
    return !options.model.empty() &&
           (method.rounding == Rounding::Gptq || weighs_types() || options.kv_bits ||
            target.fp8_cache || !options.goal.scheme.empty() || !options.check_text.empty());
  }

  [[nodiscard]] bool has_pins() const {
    return !pins.empty() || !tensor_types.empty() || !options.token_embedding_type.empty() ||
           !options.output_tensor_type.empty();
  }

  [[nodiscard]] bool is_ladder() const { return rungs.size() > 1 || options.add; }
};

Request parse_request(const QuantizeOptions& given);

std::string score_name(Score score);

/// Checks --tokens and --seq-len.
void check_text_counts(std::optional<std::int64_t> tokens, std::optional<std::int64_t> seq_len);

enum class DeviceChoice : std::uint8_t { Cpu, Cuda, Mps };

/// Checks --threads, --memory and --device. Returns the last, if it was given.
std::optional<DeviceChoice> parse_resources(const Resources& resources);

}  // namespace bitwright
