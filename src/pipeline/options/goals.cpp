#include "pipeline/options/goals.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "plan/names.h"
#include "report/table.h"
#include "target/gguf/presets.h"

namespace bitwright {
namespace {

constexpr std::size_t kMaxRungs = 64;
constexpr std::int64_t kUsualContext = 8192;

Rung budget_rung(std::string_view name, Budget::Measure measure, double amount) {
  if (!std::isfinite(amount) || amount <= 0) refuse("--{} must be above 0, not {}", name, amount);
  return {.value = fmt::to_string(amount), .budget = Budget{.measure = measure, .amount = amount}};
}

Rung size_rung(const std::string& text, bool in_list) {
  const std::int64_t bytes = parse_size(text);
  if (in_list && bytes < 1000) {
    refuse("'{}' is not a size of a model; a comma parts two sizes, as in 4.2GB,5GB", text);
  }
  return budget_rung("size", Budget::Measure::Bytes, static_cast<double>(bytes));
}

Quality quality_of(std::string_view name, Quality::Measure measure, double bound) {
  const bool share = measure == Quality::Measure::Ear;
  if (!std::isfinite(bound) || bound <= 0 || (share && bound >= 1)) {
    refuse("--{} must be above 0{}, not {}", name, share ? " and below 1" : "", bound);
  }
  return {.measure = measure, .bound = bound};
}

std::int64_t room_beside_cache(const Request& request, const Engine& engine, Progress& progress) {
  const auto [context, cache] = cache_need(request, engine);
  if (cache == 0 && engine.weights().checkpoint() == nullptr)
    refuse("llama.cpp does not tell the size of this model's cache; give --size in place of --fit");
  const Extent model = engine.weights().extent();
  if (context > model.context)
    progress.warn(fmt::format("--context is above the model's own, which is {}", model.context));
  const std::int64_t room = parse_size(request.options.goal.fit) - cache;
  const std::string cost =
      fmt::format("a KV cache of {} tokens takes {}", context, short_bytes(cache));
  if (room <= 0) refuse("{}, which is all of --fit; lower --context", cost);
  progress.note(fmt::format("{}, which leaves {} for the weights", cost, short_bytes(room)));
  return room;
}

}  // namespace

CacheNeed cache_need(const Request& request, const Engine& engine) {
  const std::int64_t tokens = request.options.goal.context.value_or(
      std::min(kUsualContext, engine.weights().extent().context));
  return {.tokens = tokens, .bytes = engine.cache_bytes(tokens, request.target.fp8_cache ? 1 : 2)};
}

void parse_goal(Request& request) {
  const Goal& goal = request.options.goal;
  std::vector<std::string_view> given;
  const auto add = [&](std::string_view name, Rung rung) {
    if (given.empty() || given.back() != name) given.push_back(name);
    if (given.size() == 1 && std::ranges::count(request.rungs, rung.value, &Rung::value) > 0)
      refuse("--{} lists {} twice", name, rung.value);
    request.rungs.push_back(std::move(rung));
  };
  const auto add_quality = [&](std::string_view name, Quality::Measure measure, double bound) {
    request.quality = quality_of(name, measure, bound);
    add(name, {.value = fmt::to_string(bound)});
  };
  using enum Budget::Measure;
  for (const std::string& size : goal.size) add("size", size_rung(size, goal.size.size() > 1));
  for (const double bits : goal.bpw) add("bpw", budget_rung("bpw", BitsPerWeight, bits));
  if (goal.nominal_bits)
    add("nominal-bits", budget_rung("nominal-bits", NominalBits, *goal.nominal_bits));
  for (const std::string& name : goal.like) {
    const gguf::Preset& preset = gguf::find_preset(fold_word(name));
    add("like", {.value = std::string(preset.name),
                 .preset = std::string(preset.name),
                 .type = std::string(preset.mixed ? "" : preset.type)});
  }
  if (!goal.fit.empty()) add("fit", {.value = fmt::to_string(parse_size(goal.fit))});
  if (goal.max_kl) add_quality("max-kl", Quality::Measure::Kl, *goal.max_kl);
  if (goal.min_ear) add_quality("min-ear", Quality::Measure::Ear, *goal.min_ear);
  for (const int bits : goal.bits) add("bits", {.value = fmt::to_string(bits), .bits = bits});
  if (!goal.scheme.empty()) add("scheme", {.value = goal.scheme});
  if (!goal.plan.empty()) add("plan", {.value = goal.plan.filename().string()});

  if (given.size() > 1) refuse("give one goal, not --{}", fmt::join(given, " and --"));
  if (request.rungs.size() > kMaxRungs) refuse("a ladder has at most {} sizes", kMaxRungs);
  if (!given.empty()) request.settings.goal = given.front();
  request.settings.nominal_bits = goal.nominal_bits;
}

std::vector<Rung> sized_rungs(const Request& request, const Engine& engine,
                              std::int64_t overhead_bytes, Progress& progress) {
  const auto bytes = [](std::int64_t count) {
    return Budget{.measure = Budget::Measure::Bytes, .amount = static_cast<double>(count)};
  };
  std::vector<Rung> rungs = request.rungs;
  for (Rung& rung : rungs) {
    if (!rung.preset.empty()) {
      const std::int64_t size =
          overhead_bytes + engine.preset_bytes(gguf::find_preset(rung.preset));
      if (rung.type.empty())
        progress.note(fmt::format("the size of {} is {} bytes", rung.preset, size));
      rung.budget = bytes(size);
    } else if (!request.options.goal.fit.empty()) {
      rung.budget = bytes(room_beside_cache(request, engine, progress));
    }
  }
  std::ranges::stable_sort(rungs, {}, [](const Rung& rung) {
    return rung.budget ? rung.budget->amount : rung.bits.value_or(0);
  });
  return rungs;
}

}  // namespace bitwright
