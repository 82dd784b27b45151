#include "model/routing.h"

#include <cmath>

#include "model/machine.h"
#include "model/matmul.h"

namespace bitwright {
namespace {

// oneDNN compiles code for each shape, so batches are padded to a few sizes with gains of 0.
constexpr std::int64_t kPadding = 64;

// Hides the experts outside the groups whose best two scores have the largest sums.
Tensor keep_best_groups(const Tensor& scores, const Experts& experts) {
  const Tensor groups = scores.view({scores.size(0), experts.groups, -1});
  const Tensor merit = std::get<0>(groups.topk(std::min<std::int64_t>(2, groups.size(2)))).sum(2);
  const Tensor best = std::get<1>(merit.topk(experts.groups_used));
  const Tensor hidden = at::ones_like(merit, at::kBool).scatter_(1, best, false);
  return groups.masked_fill(hidden.unsqueeze(2), -INFINITY).flatten(1);
}

}  // namespace

Routing::Choice Routing::choose(const Tensor& x) const {
  const Tensor input = norm_.defined() ? model_.normalize(x, norm_) : x;
  Tensor logits = apply_matrix(input.to(at::kFloat), router_);
  if (experts_.biased_logits) logits = logits + bias_;
  if (const double cap = experts_.logits_cap; cap > 0) logits = (logits / cap).tanh() * cap;
  const Tensor scores =
      experts_.scoring == Experts::Scoring::Sigmoid ? logits.sigmoid() : logits.softmax(1);
  Tensor merit =
      bias_.defined() && !experts_.biased_logits ? scores.detach() + bias_ : scores.detach();
  if (experts_.groups > 1) merit = keep_best_groups(merit, experts_);
  const Tensor chosen = std::get<1>(merit.topk(experts_.used));
  Tensor gains = scores.gather(1, chosen);
  if (experts_.normalize) gains = gains / (gains.sum(1, true) + 1e-20);
  if (scales_.defined()) gains = gains * picked(scales_, chosen);
  return {.experts = chosen, .gains = gains * experts_.multiplier};
}

Routing::Routing(const Model& model, const Path& path, const Tokens& tokens, const Tensor& stream,
                 const Tensor& normed, const Tensor& fold)
    : model_(model),
      experts_(path.experts.value_or(Experts{})),
      tokens_(tokens),
      input_(path.router_norm ? stream : normed) {
  if (!path.experts) return;
  router_ = model.read(path.router());
  if (path.router_norm) {
    norm_ = model.read(*path.router_norm) / std::sqrt(model.architecture.hidden);
  } else if (fold.defined()) {
    router_.mul_(fold);
  }
  if (model.weights.has(bias_of(path.router()))) bias_ = model.read(bias_of(path.router()));
  const Role scales{path.layer, Kind::ExpertScales};
  if (model.weights.has(scales)) scales_ = model.read(scales);
  slots_.resize(experts_.count);
  std::vector<Tensor> gains;
  for (const Batch& batch : tokens.batches) {
    const Choice choice = choose(batch.take(input_));
    gains.push_back(choice.gains.flatten());
    std::int64_t slot = batch.first * experts_.used;
    const Tensor chosen = to_host(choice.experts);
    for (const std::int64_t expert : elements<std::int64_t>(chosen)) {
      slots_[expert][batch.part].push_back(slot++);
    }
  }
  gains_ = at::cat(gains);
  gain_gradients_ = at::zeros_like(gains_);
}

std::vector<Batch> Routing::batches(const Branch& branch) const {
  if (branch.expert < 0) return tokens_.batches;
  const std::int64_t most = batch_tokens(model_.context.device.is_gpu());
  std::vector<Batch> batches;
  for (const auto& [part, all] : slots_[branch.expert]) {
    for (std::int64_t first = 0; first < std::ssize(all); first += most) {
      const std::int64_t count = std::min(most, std::ssize(all) - first);
      Tensor slots =
          at::full({(count + kPadding - 1) / kPadding * kPadding}, all[first], at::kLong);
      std::copy_n(&all[first], count, elements<std::int64_t>(slots).begin());
      slots = to_device(model_.context, slots);
      const Tensor gains = gains_.index_select(0, slots);
      gains.slice(0, count).zero_();
      batches.push_back({.part = part,
                         .count = count,
                         .rows = at::floor_divide(slots, experts_.used),
                         .gains = gains,
                         .slots = slots});
    }
  }
  return batches;
}

void Routing::add_gain_gradient(const Batch& batch, const Tensor& gradient) {
  gain_gradients_.index_copy_(0, batch.slots.slice(0, 0, batch.count),
                              gradient.slice(0, 0, batch.count));
}

void Routing::add_router_gradient(const Tensor& at_normed, const Tensor& at_stream) const {
  if (!router_.defined()) return;
  const Tensor at_gains = gain_gradients_.view({-1, experts_.used});
  for (const Batch& batch : tokens_.batches) {
    const Tensor x = batch.take(input_).detach().requires_grad_();
    batch.add(norm_.defined() ? at_stream : at_normed,
              torch::autograd::grad({choose(x).gains}, {x}, {batch.take(at_gains)})[0]);
  }
}

}  // namespace bitwright
