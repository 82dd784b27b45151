#include "report/interop/experts.h"

#include <algorithm>

#include "base/error.h"
#include "base/json.h"

namespace bitwright {
namespace {

constexpr std::int64_t kOneIn = 10;  ///< so many experts may be cold without a warning
constexpr std::int64_t kAdviceStep = 1024;

double share(double error, double output) { return output == 0 ? 0 : error / output; }

std::int64_t count_cold(std::span<const std::int64_t> tokens) {
  return std::ranges::count_if(tokens, [](std::int64_t count) { return count < kColdTokens; });
}

}  // namespace

nlohmann::ordered_json experts_document(const Record& record) {
  if (!record.experts) {
    refuse("this run calibrated no experts; that takes a mixture of experts and --rounding gptq");
  }
  auto document = nlohmann::ordered_json::object();
  for (const ExpertLayer& layer : *record.experts) {
    std::vector<std::int64_t> tokens = layer.tokens;
    if (tokens.empty()) refuse("the record has no token counts for layer {}", layer.layer);
    std::ranges::sort(tokens);
    const auto& [gate_up, down] = layer.calibration;
    document[fmt::to_string(layer.layer)] = {
        {"gate_up_gptq", share(gate_up.shipped, gate_up.output)},
        {"gate_up_rtn", share(gate_up.plain, gate_up.output)},
        {"down_gptq", share(down.shipped, down.output)},
        {"down_rtn", share(down.plain, down.output)},
        {"min_tokens", tokens.front()},
        {"rtn_experts", count_cold(tokens)},
        {"median_tokens", tokens[tokens.size() / 2]},
        {"seconds", layer.seconds}};
  }
  return document;
}

std::optional<std::string> cold_experts_warning(std::span<const ExpertLayer> layers,
                                                std::int64_t tokens) {
  std::vector<std::int64_t> counts;
  for (const ExpertLayer& layer : layers) {
    counts.insert(counts.end(), layer.tokens.begin(), layer.tokens.end());
  }
  const std::int64_t cold = count_cold(counts);
  if (cold * kOneIn <= std::ssize(counts)) return std::nullopt;
  std::string message = fmt::format(
      "{} of {} experts saw under {} of the {} calibration tokens, and lean on pooled statistics",
      cold, counts.size(), kColdTokens, tokens);

  // Counts grow with the text, except those of experts that such text never reaches.
  const auto idle = std::erase(counts, 0);
  std::ranges::sort(counts);
  const std::int64_t low = counts.empty() ? kColdTokens : counts[counts.size() / kOneIn];
  if (low < kColdTokens) {
    const std::int64_t steps = (((tokens * kColdTokens) - 1) / (low * kAdviceStep)) + 1;
    message += fmt::format("; --tokens {}, given that much text, would bring most up to {}",
                           steps * kAdviceStep, kColdTokens);
  }
  if (idle > 0)
    message += fmt::format("; {} saw none, so try more varied --calibration text", idle);
  return message;
}

}  // namespace bitwright
