#include "measure/measured.h"

#include <numeric>

#include "base/error.h"
#include "base/random.h"
#include "measure/replay.h"
#include "measure/rounded_weights.h"
#include "round/round_tensor.h"

namespace bitwright {
namespace {

constexpr double kUnusable = std::numeric_limits<double>::infinity();

/// Says how long a list of runs will take, and then counts them.
class Schedule {
 public:
  Schedule(const Replay& replay, Progress& progress) : replay_(replay), progress_(progress) {}

  void add(int block, std::int64_t runs) {
    total_ += runs;
    seconds_ += static_cast<double>(runs) * replay_.seconds_from(block);
  }

  void start(std::string_view stage) {
    stage_ = stage;
    progress_.note(fmt::format("{}: {} runs of the model, which will take about {}", stage, total_,
                               format_duration(seconds_)));
    progress_.step(stage_, "run", 0, total_);
  }

  void advance() { progress_.step(stage_, "run", ++done_, total_); }

 private:
  const Replay& replay_;
  Progress& progress_;
  std::string_view stage_;
  std::int64_t total_ = 0;
  std::int64_t done_ = 0;
  double seconds_ = 0;
};

int first_block(const Replay& replay, const Trial& trial) {
  return replay.block_of(
      std::ranges::min(trial.roles, {}, [&](Role role) { return replay.block_of(role); }));
}

/// A unit, and the place of one codec in its menu.
using Step = std::pair<std::size_t, std::size_t>;

class Shapley {
 public:
  Shapley(const Context& context, const Source& source, const std::vector<Trial>& trials,
          const Windows& windows, const Method& method, const fs::path& folder, Progress& progress)
      : trials_(trials),
        method_(method),
        replay_(context, source.architecture(), source, windows, folder),
        rounded_(context, source.architecture(), source, method.rounding, folder),
        schedule_(replay_, progress) {
    for (std::size_t unit = 0; unit < trials.size(); ++unit) {
      const Trial& trial = trials[unit];
      costs_.emplace_back(trial.menu.size());
      for (std::size_t i = 0; i < trial.menu.size(); ++i) {
        if (i == trial.widest) continue;
        steps_[trial.menu[i].name].emplace_back(unit, i);
        schedule_.add(first_block(replay_, trial), method.orders);
      }
    }
    schedule_.add(Replay::kStart, 1 + std::ssize(steps_) * method.orders);
  }

  MeasuredCosts run() {
    schedule_.start("score shapley");
    const double start = raise_all();
    for (auto& [codec, steps] : steps_) {
      std::map<Step, std::vector<double>> credits;
      for (int order = 0; order < method_.orders; ++order) {
        arrange(steps, order);
        lower_in_turn(steps, credits);
      }
      for (const auto& [step, values] : credits) costs_[step.first][step.second] = mean_of(values);
      rounded_.prune();
    }
    share_out(start);
    return std::move(costs_);
  }

 private:
  // A unit's credit depends on how early it comes, so every second order is the last one reversed.
  void arrange(std::vector<Step>& steps, int order) const {
    if (order % 2 == 1) return static_cast<void>(std::ranges::reverse(steps));
    std::ranges::sort(steps, {}, [&](const Step& step) {
      return keyed_bits({method_.seed, static_cast<std::uint64_t>(order), step.first});
    });
  }

  double raise_all() {
    for (const Trial& trial : trials_) {
      rounded_.restore(trial.roles);
      if (!trial.widest || rounded_.round(trial.roles, trial.menu[*trial.widest])) continue;
      refuse("{} has values that {} cannot hold; add a float type to --types",
             to_string(trial.roles.front()), trial.menu[*trial.widest].name);
    }
    const double kl = replay_.kl(rounded_, rounded_, Replay::kStart, /*keep=*/true);
    schedule_.advance();
    return kl;
  }

  void lower_in_turn(const std::vector<Step>& steps, std::map<Step, std::vector<double>>& credits) {
    double before = raise_all();
    for (const Step& step : steps) {
      const Trial& trial = trials_[step.first];
      if (rounded_.round(trial.roles, trial.menu[step.second])) {
        const double after =
            replay_.kl(rounded_, rounded_, first_block(replay_, trial), /*keep=*/true);
        credits[step].push_back(after - std::exchange(before, after));
      } else {
        credits[step].push_back(kUnusable);
      }
      schedule_.advance();
    }
  }

  // Noise can make a mean negative, which no plan should be paid for.
  static MeasuredCost mean_of(const std::vector<double>& credits) {
    const Tensor values = at::tensor(credits, at::kDouble);
    const auto mean = values.mean().item<double>();
    if (!std::isfinite(mean)) return {.kl = kUnusable};
    return {.kl = std::max(mean, 0.0),
            .error = values.std().item<double>() / std::sqrt(credits.size())};
  }

  void share_out(double kl) {
    std::vector<double> sizes;
    for (const Trial& trial : trials_) {
      double& size = sizes.emplace_back();
      if (!trial.widest) continue;
      for (const Role role : trial.roles) size += static_cast<double>(rounded_.shape(role).size());
    }
    const double total = std::max(1.0, std::accumulate(sizes.begin(), sizes.end(), 0.0));
    for (std::size_t unit = 0; unit < costs_.size(); ++unit) {
      for (MeasuredCost& cost : costs_[unit]) cost.kl += kl * sizes[unit] / total;
    }
  }

  const std::vector<Trial>& trials_;
  const Method& method_;
  Replay replay_;
  RoundedWeights rounded_;
  Schedule schedule_;
  std::map<std::string, std::vector<Step>> steps_;  // by codec
  MeasuredCosts costs_;
};

struct RoundedCache : Tap {
  RoundedCache(int chosen, Codec to) : layer(chosen), codec(std::move(to)) {}

  KeysAndValues cache(int reached, KeysAndValues fresh) override {
    if (reached != layer) return fresh;
    return {rounded(fresh.keys), rounded(fresh.values)};
  }

  [[nodiscard]] Tensor rounded(const Tensor& heads) const {
    return rounded_values(codec, heads.flatten(0, 2).contiguous()).view(heads.sizes());
  }

  int layer;
  Codec codec;
};

}  // namespace

MeasuredCosts measure_kl(const Context& context, const Source& source,
                         const std::vector<Trial>& trials, const Windows& windows,
                         const Method& method, const fs::path& folder, Progress& progress) {
  Replay replay(context, source.architecture(), source, windows, folder);
  RoundedWeights rounded(context, source.architecture(), source, method.rounding, folder);
  Schedule schedule(replay, progress);
  for (const Trial& trial : trials)
    schedule.add(first_block(replay, trial), std::ssize(trial.menu));
  schedule.start("score kl");
  MeasuredCosts costs;
  for (const Trial& trial : trials) {
    std::vector<MeasuredCost>& unit = costs.emplace_back();
    for (const Codec& codec : trial.menu) {
      const bool holds = rounded.round(trial.roles, codec);
      unit.push_back({holds ? replay.kl(rounded, rounded, first_block(replay, trial)) : kUnusable});
      rounded.restore(trial.roles);
      rounded.prune();
      schedule.advance();
    }
  }
  return costs;
}

MeasuredCosts measure_shapley(const Context& context, const Source& source,
                              const std::vector<Trial>& trials, const Windows& windows,
                              const Method& method, const fs::path& folder, Progress& progress) {
  return Shapley(context, source, trials, windows, method, folder, progress).run();
}

std::vector<std::vector<double>> measure_cache(
    const Context& context, const Architecture& architecture, const Weights& weights,
    const std::vector<int>& layers, const std::vector<Codec>& codecs, const Windows& windows,
    const fs::path& folder, Progress& progress) {
  Replay replay(context, architecture, weights, windows, folder);
  Schedule schedule(replay, progress);
  for (const int layer : layers)
    schedule.add(replay.block_of({layer, Kind::Key}), std::ssize(codecs));
  schedule.start("score cache");
  std::vector<std::vector<double>> costs;
  for (const int layer : layers) {
    std::vector<double>& own = costs.emplace_back();
    for (const Codec& codec : codecs) {
      RoundedCache tap(layer, codec);
      own.push_back(replay.kl(weights, tap, replay.block_of({layer, Kind::Key})));
      schedule.advance();
    }
  }
  return costs;
}

}  // namespace bitwright
