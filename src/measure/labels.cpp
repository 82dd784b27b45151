#include "measure/labels.h"

#include <numeric>

#include "base/parallel.h"
#include "base/random.h"
#include "kernels/softmax.h"
#include "model/machine.h"
#include "model/matmul.h"
#include "model/tokens.h"

namespace bitwright {
namespace {

constexpr std::int64_t kDraws = 32;
constexpr std::int64_t kStretch = 64;

// Finds where a running sum of probabilities passes a value, a stretch at a time.
class Quantiles {
 public:
  explicit Quantiles(std::span<const float> p) : p_(p) {
    float total = 0;
    for (auto from = p.begin(); from < p.end();
         from += std::min<std::int64_t>(kStretch, p.end() - from)) {
      starts_.push_back(total);
      total += std::reduce(from, from + std::min<std::int64_t>(kStretch, p.end() - from));
    }
  }

  [[nodiscard]] std::int64_t operator()(double share) const {
    const std::int64_t stretch = std::ranges::upper_bound(starts_, share) - starts_.begin() - 1;
    const std::int64_t last = std::min<std::int64_t>((stretch + 1) * kStretch, std::ssize(p_)) - 1;
    std::int64_t i = stretch * kStretch;
    for (share -= starts_[stretch]; i < last && share >= p_[i]; ++i) share -= p_[i];
    return i;
  }

 private:
  std::span<const float> p_;
  std::vector<float> starts_;
};

// Reservoir sampling over slabs of the vocabulary: each draw moves into this slab with the slab's
// share of the mass seen so far.
void redraw(std::span<float> logits, float scale, std::int64_t first_id, std::uint64_t key,
            float& log_mass, std::span<std::int64_t> draws) {
  const double log_slab = kernels::softmax(logits, scale);
  const double top = std::max<double>(log_mass, log_slab);
  const double log_total = top + std::log(std::exp(log_mass - top) + std::exp(log_slab - top));
  const double share = std::exp(log_slab - log_total);
  log_mass = static_cast<float>(log_total);
  std::optional<Quantiles> quantiles;
  for (std::size_t k = 0; k < draws.size(); ++k) {
    const double u = keyed_uniform({key, k});
    if (!(u < share)) continue;
    if (!quantiles) quantiles.emplace(logits);
    draws[k] = first_id + (*quantiles)(u / share);
  }
}

// Some tokens' draws, the log of the mass that they have seen, and their places in the text.
struct Reservoirs {
  Tensor ids;
  Tensor log_mass;
  std::span<const std::int64_t> places;
  std::uint64_t seed;

  [[nodiscard]] std::uint64_t key(std::int64_t token, std::int64_t first_id) const {
    return keyed_bits(
        {seed, static_cast<std::uint64_t>(places[token]), static_cast<std::uint64_t>(first_id)});
  }

  void offer(const Tensor& logits, float scale, std::int64_t first_id) const {
    if (!logits.is_cpu()) return offer_on_gpu(logits * scale, first_id);
    const std::int64_t width = logits.size(1);
    parallel_for(logits.size(0), [&](std::int64_t i) {
      redraw(elements(logits).subspan(i * width, width), scale, first_id, key(i, first_id),
             elements(log_mass)[i], elements<std::int64_t>(ids).subspan(i * kDraws, kDraws));
    });
  }

  // What redraw does, with the same random numbers.
  void offer_on_gpu(const Tensor& logits, std::int64_t first_id) const {
    const Tensor uniforms = at::empty(ids.sizes());
    parallel_for(ids.size(0), [&](std::int64_t i) {
      const std::span row = elements(uniforms).subspan(i * kDraws, kDraws);
      for (std::size_t k = 0; k < row.size(); ++k)
        row[k] = std::min(static_cast<float>(keyed_uniform({key(i, first_id), k})), 1 - 0x1p-24F);
    });
    const Tensor log_slab = logits.logsumexp(1);
    log_mass.copy_(at::logaddexp(log_mass, log_slab));
    const Tensor within = uniforms.to(logits.device()) / (log_slab - log_mass).exp().unsqueeze(1);
    const Tensor found = at::searchsorted(logits.softmax(1).cumsum(1), within,
                                          /*out_int32=*/false, /*right=*/true);
    ids.copy_(at::where(within.lt(1), found.clamp_max(logits.size(1) - 1) + first_id, ids));
  }
};

// Caps `logits` in place, and returns the slope of each capped one.
Tensor cap_logits(const Tensor& logits, double cap) {
  Tensor slopes = 1 - logits.div_(cap).tanh_().square();
  logits.mul_(cap);
  return slopes;
}

// For the draws that now lie in this slab.
void keep_slopes(const Tensor& of_slab, const Tensor& ids_in_slab, const Tensor& of_draws) {
  const Tensor found = of_slab.gather(1, ids_in_slab.clamp_min(0));
  of_draws.copy_(at::where(ids_in_slab.ge(0), found, of_draws));
}

Tensor signed_coefficients(const Tensor& ids, double divisor) {
  Tensor coefficients = at::zeros(ids.sizes());
  const std::span id = elements<std::int64_t>(ids);
  const std::span count = elements(coefficients);
  for (std::int64_t i = 0; i < std::ssize(id); ++i) {
    const auto first_alike = std::find(id.begin() + i / kDraws * kDraws, id.end(), id[i]);
    count[first_alike - id.begin()] += i % 2 == 0 ? 1 : -1;
  }
  return coefficients.div_(std::sqrt(kDraws) * divisor);
}

}  // namespace

LogitGradient draw_logit_gradient(const Model& model, const Tensor& hidden, const Tensor& places,
                                  std::uint64_t seed, Progress& progress) {
  const std::int64_t tokens = hidden.size(0);
  const double divisor = model.architecture.logits_divisor;
  const Tensor ids = at::zeros({tokens, kDraws}, on_device(model.context, at::kLong));
  const double cap = model.architecture.logits_cap * divisor;
  const Tensor slopes = at::ones({tokens, kDraws}, on_device(model.context));
  const Tensor log_mass = at::full(tokens, -INFINITY, on_device(model.context));
  const std::int64_t step = batch_tokens(model.context.device.is_gpu());
  progress.step("draw labels", "row", 0, model.architecture.vocabulary);
  model.for_each_slab(model.head(), [&](std::int64_t first_id, const Tensor& slab) {
    const Tensor rows = slab.to(model.type);
    const std::int64_t width = rows.size(0);
    for (std::int64_t first = 0; first < tokens; first += step) {
      release_spilled(hidden);
      const Tensor logits =
          product(hidden.slice(0, first, first + step), rows.t(), at::kFloat, model.precision);
      const Tensor slab_slopes = cap > 0 ? cap_logits(logits, cap) : Tensor();
      const auto part = [&](const Tensor& x) { return x.narrow(0, first, logits.size(0)); };
      const Reservoirs reservoirs{part(ids), part(log_mass),
                                  elements<std::int64_t>(places).subspan(first), seed};
      reservoirs.offer(logits, static_cast<float>(1 / divisor), first_id);
      if (cap > 0) keep_slopes(slab_slopes, part(ids) - first_id, part(slopes));
    }
    progress.step("draw labels", "row", first_id + width, model.architecture.vocabulary);
  });
  return {.ids = ids,
          .coefficients =
              to_device(model.context, signed_coefficients(to_host(ids), divisor)).mul_(slopes)};
}

Tensor draw_isotropic_gradient(const Context& context, const Tensor& hidden, const Tensor& places,
                               std::uint64_t seed) {
  Tensor signs = token_zeros(context, hidden.sizes());
  for_each_stretch(signs, [&](const Tensor& rows, std::int64_t first) {
    edit_on_host(rows, [&](const Tensor& own) {
      for (std::int64_t i = 0; i < own.size(0); ++i) {
        std::uint64_t place = elements<std::int64_t>(places)[first + i] * own.size(1);
        const Tensor row = own[i];
        for (float& sign : elements(row)) sign = keyed_bits({seed, place++}) % 2 == 0 ? 1 : -1;
      }
    });
  });
  return signs;
}

}  // namespace bitwright
