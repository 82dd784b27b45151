// The source's windows walk through the model once. At each use of a matrix, a copy of the probed
// ones takes on noise, and goes along from there. When the lanes are full, those probes are run to
// the head beside a clean copy, while the source waits.
#include "base/error.h"
#include "base/memory.h"
#include "measure/range_tap.h"
#include "model/fused.h"
#include "round/rounded_inputs.h"
#include "source/role_json.h"
#include "traced/labels.h"
#include "traced/noise.h"
#include "traced/statistics.h"

namespace bitwright {
namespace {

using llama::Use;

constexpr const char* kLanesFile = "lanes";

struct Launched {
  Role role;
  Noise noise;
};

// The lanes are the source's windows, then those of each probe, and then the clean copy.
class Prober {
 public:
  Prober(const Context& context, const TracedModel& model, const Menus& menus, ProbeText text,
         const Method& method, const fs::path& work)
      : menus_(menus),
        method_(method),
        text_(text),
        work_(context, work),
        lanes_(context, model, text.length, lane_of(text.probes + 1), work) {}

  [[nodiscard]] const Lanes& lanes() const { return lanes_; }
  [[nodiscard]] bool is_idle() const { return probes_.empty(); }

  // Each piece starts as its window does, with BOS if the model has that.
  void start(const Windows& statistics) {
    Windows pieces{.length = text_.length};
    for (std::int64_t i = 0; i < text_.windows; ++i) {
      const auto window = statistics.ids.begin() + i % statistics.count() * statistics.length;
      const auto first = window + i / statistics.count() * text_.length;
      pieces.ids.push_back(*window);
      pieces.ids.insert(pieces.ids.end(), first + 1, first + text_.length);
    }
    lanes_.start(pieces, 0);
  }

  void visit(std::size_t index) {
    const llama::Stage& stage = stages_[index];
    const bool is_head = index + 1 == stages_.size();
    const std::int64_t end = lane_of(std::ssize(probes_));
    lanes_.run(stage.before, followers(0, end, 0));
    if (!is_head) lanes_.apply_source(stage, 0, end);
    if (!stage.looks_up) note_statistics(index);
    if (is_head) return finish_at_head();
    std::vector<const Use*> uses;
    for (const Use& use : stage.uses) {
      if (menus_.contains(use.role)) uses.push_back(&use);
    }
    for (std::span rest = uses; !rest.empty();) {
      const auto count =
          std::min<std::int64_t>(std::ssize(rest), text_.probes - std::ssize(probes_));
      launch(stage, rest.first(count));
      rest = rest.subspan(count);
      if (std::ssize(probes_) == text_.probes) flush(index);
    }
    // The next stage's uses would not all fit, and the walk can be saved only while none is under
    // way.
    if (std::ssize(probes_) + std::ssize(stages_[index + 1].uses) > text_.probes) flush(index);
  }

  /// After the stage `index`, while no probe is under way.
  void save(std::size_t index, Json& values, const fs::path& folder) const {
    values = {{"stage", index}, {"damage", damage}, {"loud", loud}};
    if (labels_) values["labels"] = labels_->save(folder);
    lanes_.save(stages_[index].live_after, text_.windows, folder / kLanesFile);
  }

  /// Returns the next stage.
  std::size_t restore(const Savepoints::Saved& saved) {
    const std::size_t index = saved.values.at("stage");
    saved.values.at("damage").get_to(damage);
    saved.values.at("loud").get_to(loud);
    if (saved.values.contains("labels")) labels_.emplace(saved.values["labels"], saved.folder);
    lanes_.restore(stages_.at(index).live_after, text_.windows, saved.folder / kLanesFile);
    return index + 1;
  }

  Damage damage;
  LoudMatrices loud;

 private:
  [[nodiscard]] std::int64_t lane_of(std::int64_t probe) const {
    return text_.windows + probe * text_.probed;
  }

  // The probes' lanes among these follow the ones from `leaders` on, and the others lead.
  [[nodiscard]] std::vector<llama::Follower> followers(std::int64_t first, std::int64_t end,
                                                       std::int64_t leaders) const {
    std::vector<llama::Follower> windows;
    for (std::int64_t lane = first; lane < end; ++lane) {
      const bool leads = lane < text_.windows || lane >= lane_of(std::ssize(probes_));
      windows.push_back({lane, leads ? lane : leaders + (lane - text_.windows) % text_.probed});
    }
    std::ranges::stable_partition(windows, [](auto one) { return one.lane == one.leader; });
    return windows;
  }

  void note_statistics(std::size_t index) {
    const llama::Stage& stage = stages_[index];
    std::vector<Row> rows;
    for (const std::vector<Row>& own : lanes_.rows_of(stage, 0, text_.windows))
      rows.insert(rows.end(), own.begin(), own.end());
    lanes_.for_each_batch(rows, [&](Rows batch, std::int64_t /*first*/) {
      const Tensor x = lanes_.inputs(stage, batch);
      if (!std::isfinite(x.sum().item<double>()))
        refuse("the source model's activations are not finite on the calibration text");
      if (!is_loud(x)) return;
      for (const Use& use : stage.uses) {
        loud.insert(use.role);
        const SourceTensor& tensor = lanes_.weights().tensors().at(use.role);
        if (tensor.type != FloatType::F16 || largest_element(x) <= kF16Max) continue;
        refuse(
            "the inputs of {} are beyond F16, so llama.cpp gives NaN for this file; convert the "
            "model to BF16",
            tensor.name);
      }
    });
    if (stage.keeps_hessian()) keep_hessian(work_, index, hessian_of(lanes_, stage, rows));
  }

  // Calls `body` with each slice that the probed windows reach, and H of the other windows.
  void for_each_slice(const llama::Stage& stage, std::span<const Use* const> uses,
                      const std::function<void(std::int64_t, const InputFactor&, Rows)>& body) {
    std::vector<Codec> compared;
    for (const Use* use : uses)
      std::ranges::copy(menus_.at(use->role), std::back_inserter(compared));
    const std::int64_t first = text_.windows > text_.probed ? text_.probed : 0;
    const auto fitted = lanes_.rows_of(stage, first, text_.windows - first);
    const auto probed = lanes_.rows_of(stage, 0, text_.probed);
    std::optional<InputFactor> factor;
    for (std::int64_t slice = 0; slice < stage.slices; ++slice) {
      if (probed[slice].empty()) continue;
      const bool pooled = pools(lanes_, stage);
      if (!factor || !pooled) {
        factor.reset();
        Hessian hessian =
            hessian_of(lanes_, stage, pooled ? pooled_rows(lanes_, stage, fitted) : fitted[slice]);
        factor.emplace(std::move(hessian.matrix), hessian.tokens, compared);
      }
      body(slice, *factor, probed[slice]);
    }
  }

  void copy_probed(const llama::Stage& stage, std::int64_t to) {
    for (std::int64_t i = 0; i < text_.probed; ++i) lanes_.copy(stage.live_after, i, to + i);
  }

  void launch(const llama::Stage& stage, std::span<const Use* const> uses) {
    const std::int64_t first = std::ssize(probes_);
    for (const Use* use : uses) {
      copy_probed(stage, lane_of(std::ssize(probes_)));
      probes_.push_back({use->role, Noise(lanes_, stage, *use, menus_.at(use->role), method_)});
    }
    if (stage.looks_up) {
      return probes_.back().noise.add_to_lookup(lanes_.rows_of(stage, 0, text_.probed).front(),
                                                lane_of(first));
    }
    for_each_slice(stage, uses, [&](std::int64_t slice, const InputFactor& factor, Rows rows) {
      for (std::int64_t i = first; i < std::ssize(probes_); ++i)
        probes_[i].noise.add_to_product(slice, factor, rows, lane_of(i));
    });
  }

  void flush(std::size_t index) {
    if (probes_.empty()) return;
    const std::int64_t clean = lane_of(std::ssize(probes_));
    const std::int64_t end = clean + text_.probed;
    copy_probed(stages_[index], clean);
    while (++index < stages_.size()) {
      lanes_.run(stages_[index].before, followers(text_.windows, end, clean));
      if (index + 1 < stages_.size())
        lanes_.apply_source(stages_[index], text_.windows, end - text_.windows);
    }
    score(clean);
    release_freed_memory();
  }

  void add(Role role, const std::vector<double>& costs) {
    std::vector<double>& sums = damage[role];
    sums.resize(costs.size());
    std::ranges::transform(sums, costs, sums.begin(), std::plus());
  }

  // All stand at the head.
  void score(std::int64_t clean) {
    if (!labels_) labels_.emplace(lanes_, clean, text_.probed, method_.seed);
    const llama::Stage& head = stages_.back();
    const std::vector<Row> rows = lanes_.rows_of(head, 0, text_.probed).front();
    const Tensor source = lanes_.inputs(head, rows, clean);
    for (std::int64_t i = 0; i < std::ssize(probes_); ++i) {
      const double kl = labels_->kl(lanes_.inputs(head, rows, lane_of(i)).sub_(source));
      add(probes_[i].role, probes_[i].noise.damage(kl));
    }
    probes_.clear();
  }

  void finish_at_head() {
    if (menus_.empty()) return;
    score(0);
    const llama::Stage& head = stages_.back();
    const Use* use = &head.uses.front();
    if (!menus_.contains(use->role)) return;
    Noise noise(lanes_, head, *use, menus_.at(use->role), method_);
    for_each_slice(head, {&use, 1}, [&](std::int64_t, const InputFactor& factor, Rows rows) {
      const double kl = labels_->kl_of_noise(noise.energies_at_head(factor, rows));
      std::vector<double> costs = noise.damage(kl);
      const Tensor x = lanes_.inputs(head, rows);
      for (std::size_t i = 0; i < costs.size(); ++i)
        costs[i] += labels_->kl(input_error({menus_.at(use->role)[i].inputs}, x));
      add(use->role, costs);
    });
  }

  const Menus& menus_;
  const Method& method_;
  ProbeText text_;
  WorkFolder work_;
  Lanes lanes_;
  const std::vector<llama::Stage>& stages_ = lanes_.schedule().stages;
  std::vector<Launched> probes_;
  std::optional<Labels> labels_;
};

}  // namespace

ProbeText probe_text(std::int64_t windows, std::int64_t length, const Method& method) {
  constexpr std::int64_t kLength = 128;
  constexpr std::int64_t kMostProbedTokens = 384;  // each goes to the head once for every matrix
  constexpr std::int64_t kLeastProbes = 8;
  constexpr std::int64_t kMostProbes = 48;  // the walk can be saved only between two groups
  ProbeText text{.length = std::min(length, kLength)};
  text.windows = windows * std::max<std::int64_t>(1, length / text.length / 2);
  const std::int64_t tokens = std::min(kLength + method.replay_tokens / 4, kMostProbedTokens);
  text.probed = std::clamp<std::int64_t>(tokens / text.length, 1,
                                         std::max<std::int64_t>(1, text.windows / 4));
  // Each group reads the later layers again, so it takes as many lanes as a size does in rounding.
  text.probes =
      std::clamp(windows * length / (text.probed * text.length), kLeastProbes, kMostProbes);
  return text;
}

Damage measure_by_probes(const Context& context, const TracedModel& model, const Menus& menus,
                         const Windows& statistics, const Method& method, const fs::path& work,
                         Savepoints& savepoints, Progress& progress) {
  const ProbeText text = probe_text(statistics.count(), statistics.length, method);
  Prober prober(context, model, menus, text, method, work);
  const Lanes& lanes = prober.lanes();
  const std::vector<llama::Stage>& stages = lanes.schedule().stages;
  std::size_t first = 0;
  if (const auto& saved = savepoints.found()) {
    first = prober.restore(*saved);
  } else {
    prober.start(statistics);
  }
  const int layers = model.weights.extent().layers;
  progress.step("measure", "layer", layers_before(lanes, first), layers);
  for (std::size_t index = first; index < stages.size(); ++index) {
    prober.visit(index);
    const auto fill = [&](Json& values, const fs::path& folder) {
      prober.save(index, values, folder);
    };
    if (prober.is_idle() && index + 1 < stages.size()) savepoints.offer(fill);
    if (const std::int64_t done = layers_before(lanes, index + 1);
        done > layers_before(lanes, index))
      progress.step("measure", "layer", done, layers);
  }
  write_loud_matrices(work, prober.loud);
  // A graph may read a matrix only in longer windows. Nothing is known of it, so it stays wide.
  for (const auto& [role, menu] : menus) {
    std::vector widest(menu.size(), std::numeric_limits<double>::infinity());
    widest[std::ranges::max_element(menu, {}, &Codec::bits) - menu.begin()] = 0;
    prober.damage.try_emplace(role, widest);
  }
  return std::move(prober.damage);
}

}  // namespace bitwright
