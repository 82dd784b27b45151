#include "traced/labels.h"

#include "base/error.h"
#include "base/random.h"
#include "round/tensor_files.h"

namespace bitwright {
namespace {

constexpr std::int64_t kDraws = 31;

struct Drawn {
  Tensor ids;
  Tensor shares;
  Tensor chances;  // each one's own probability
};

// The likeliest token stands for itself. The others share the rest, at evenly spaced quantiles.
Drawn draw(const Tensor& logits, std::uint64_t key) {
  const Tensor p = logits.softmax(0);
  const Tensor top = p.argmax().view({1});
  const Tensor rest = p.index_fill(0, top, 0).cumsum(0, at::kDouble);
  const Tensor share = rest[-1] / kDraws;
  const Tensor quantiles = (at::arange(kDraws, at::kDouble) + keyed_uniform({key})) * share;
  const Tensor ids = at::cat({top, at::searchsorted(rest, quantiles).clamp_max(p.size(0) - 1)});
  return {ids, at::cat({p.index_select(0, top), share.to(at::kFloat).expand({kDraws})}),
          p.index_select(0, ids)};
}

// Returns the head's output for one lane, which is also left in place.
Tensor run_head(const Lanes& lanes, std::int64_t lane) {
  const llama::Stage& head = lanes.schedule().stages.back();
  lanes.apply_source(head, lane, 1);
  return lanes.view(head.uses.front().output, lane);
}

}  // namespace

// What lies between the head and the logits, such as a scale or a cap, shows in a second run.
Labels::Labels(Lanes& lanes, std::int64_t first, std::int64_t count, std::uint64_t seed) {
  constexpr double kStep = 1e-2;  // of an output's size, or of 1
  const llama::Schedule& schedule = lanes.schedule();
  const llama::Use& head = schedule.stages.back().uses.front();
  const auto logits_of = [&](std::int64_t lane) {
    lanes.run(schedule.tail, {{lane, lane}});
    return lanes.view(schedule.logits, lane).slice(1, 0, head.rows);
  };
  std::vector<Drawn> drawn;
  std::vector<Tensor> slopes;
  for (std::int64_t lane = first; lane < first + count; ++lane) {
    const Tensor output = run_head(lanes, lane);
    const Tensor kept = output.clone();
    const Tensor logits = logits_of(lane);
    if (!std::isfinite(logits.amax(1).sum().item<double>()))
      refuse("the source model's logits are not finite on the calibration text");
    std::vector<Tensor> picks;
    picks.reserve(logits.size(0));
    for (std::int64_t t = 0; t < logits.size(0); ++t)
      picks.push_back(drawn.emplace_back(draw(logits[t], keyed_bits({seed, drawn.size()}))).ids);
    const Tensor ids = at::stack(picks);
    const Tensor before = logits.gather(1, ids);
    const Tensor steps = (kept.gather(1, ids).abs() + 1) * kStep;
    output.copy_(kept).scatter_(1, ids, kept.gather(1, ids) + steps);
    slopes.push_back(((logits_of(lane).gather(1, ids) - before) / steps).nan_to_num(0, 0, 0));
  }
  const auto all = [&](Tensor Drawn::* member) {
    std::vector<Tensor> parts(drawn.size());
    std::ranges::transform(drawn, parts.begin(), member);
    return at::stack(parts);
  };
  const Tensor ids = all(&Drawn::ids);
  const std::int64_t hidden = lanes.weights().shape(head.role).cols;
  rows_ = at::empty({ids.size(0), ids.size(1), hidden});
  for (std::int64_t i = 0; i < ids.numel(); ++i) {
    lanes.weights().read(head.role, head.first_row + elements<std::int64_t>(ids)[i],
                         elements(rows_).subspan(i * hidden, hidden));
  }
  rows_.mul_(at::cat(slopes).unsqueeze(2));
  shares_ = all(&Drawn::shares);
  const Tensor squares = at::linalg_vector_norm(rows_, 2, 2).square();
  noise_ = (shares_ * (1 - all(&Drawn::chances)) * squares).sum(1) / 2;
}

Json Labels::save(const fs::path& folder) const {
  return {save_tokens(shares_, folder, "shares"), save_tokens(rows_, folder, "rows"),
          save_tokens(noise_, folder, "noise")};
}

Labels::Labels(const Json& saved, const fs::path& folder)
    : shares_(restore_tokens({}, saved.at(0), folder)),
      rows_(restore_tokens({}, saved.at(1), folder)),
      noise_(restore_tokens({}, saved.at(2), folder)) {}

double Labels::kl(const Tensor& change) const {
  const Tensor moved = at::bmm(rows_, to_host(change).unsqueeze(2)).squeeze(2);
  const Tensor centred = moved - (shares_ * moved).sum(1, /*keepdim=*/true);
  return (shares_ * centred.square()).sum(1).mean().item<double>() / 2;
}

double Labels::kl_of_noise(const Tensor& energies) const {
  return (noise_ * to_host(energies)).mean().item<double>();
}

}  // namespace bitwright
