#include "model/attention.h"

#include "base/parallel.h"
#include "kernels/softmax.h"
#include "model/fused.h"
#include "model/machine.h"
#include "model/matmul.h"

// LibTorch's own CPU attention multiplies through MKL, and takes three times as long on AMD.
namespace bitwright {
namespace {

// Code is compiled and kept for each size of product, so a strip's keys come in few lengths.
constexpr std::int64_t kKeyLengths = 16;

struct Mask {
  std::int64_t group;  // query heads that share a key head
  std::int64_t window;
  double scale;
  std::vector<double> sinks;

  [[nodiscard]] std::int64_t first_seen(std::int64_t position) const {
    return window == 0 ? 0 : std::max<std::int64_t>(0, position + 1 - window);
  }
};

// Some positions of one key head of one sequence, and the keys that they can see.
struct Strip {
  const Mask& mask;
  std::int64_t head;
  std::int64_t first;
  std::int64_t end;
  std::int64_t first_key;  // these may take in some that no position sees
  std::int64_t end_key;

  // From [sequences x key heads, positions x group, width].
  [[nodiscard]] Tensor queries(const Tensor& all) const {
    return all[head].slice(0, first * mask.group, end * mask.group);
  }

  // From [sequences x key heads, positions, width].
  [[nodiscard]] Tensor keys(const Tensor& all) const {
    return all[head].slice(0, first_key, end_key);
  }

  [[nodiscard]] Tensor probabilities(const Tensor& q, const Tensor& k) const {
    Tensor scores = product(queries(q), keys(k).t());
    const std::span all = elements(scores);
    const std::int64_t width = scores.size(1);
    for (std::int64_t r = 0; r < scores.size(0); ++r) {
      const std::span row = all.subspan(r * width, width);
      const std::int64_t position = first + r / mask.group;
      const std::int64_t from = mask.first_seen(position) - first_key;
      const std::int64_t to = position + 1 - first_key;
      std::ranges::fill(row.first(from), 0);
      std::ranges::fill(row.subspan(to), 0);
      const std::span seen = row.subspan(from, to - from);
      const auto best = mask.sinks.empty() ? seen.begin() : std::ranges::max_element(seen);
      const double best_score = mask.scale * *best;
      kernels::softmax(seen, static_cast<float>(mask.scale));
      if (mask.sinks.empty()) continue;
      // A sink has no value, so the gradient is the softmax's even so.
      const double sink = mask.sinks[(head * mask.group + r % mask.group) % std::ssize(mask.sinks)];
      const auto left = static_cast<float>(1 / (1 + *best * std::exp(sink - best_score)));
      for (float& probability : seen) probability *= left;
    }
    return scores;
  }
};

void for_each_strip(const Tensor& keys, const Mask& mask,
                    const std::function<void(const Strip&, std::int64_t task)>& body) {
  const std::int64_t length = keys.size(1);
  const std::int64_t step =
      kStripPositions * std::max<std::int64_t>(1, length / kStripPositions / kKeyLengths);
  const std::int64_t heads = keys.size(0);
  parallel_for(heads * kTasksOfAHead, [&](std::int64_t index) {
    const at::AutoDispatchBelowADInplaceOrView plain;
    const std::int64_t task = kTasksOfAHead - 1 - index / heads;  // later strips see more keys
    for (std::int64_t first = task * kStripPositions; first < length;
         first += kTasksOfAHead * kStripPositions) {
      const std::int64_t end = std::min(length, first + kStripPositions);
      const std::int64_t seen = (end - mask.first_seen(first) + step - 1) / step * step;
      const std::int64_t first_key = std::max<std::int64_t>(0, end - seen);
      body({.mask = mask,
            .head = index % heads,
            .first = first,
            .end = end,
            .first_key = first_key,
            .end_key = std::min(length, first_key + seen)},
           task);
    }
  });
}

struct ByStrips : torch::autograd::Function<ByStrips> {
  static Tensor forward(torch::autograd::AutogradContext* context, const Tensor& q, const Tensor& k,
                        const Tensor& v, double scale, std::int64_t window,
                        const std::vector<double>& sinks) {
    Tensor out = at::empty({q.size(0), q.size(1), v.size(2)}, q.options());
    const Mask mask{
        .group = q.size(1) / k.size(1), .window = window, .scale = scale, .sinks = sinks};
    for_each_strip(k, mask, [&](const Strip& strip, std::int64_t /*task*/) {
      set_product(strip.queries(out), strip.probabilities(q, k).to(q.dtype()), strip.keys(v));
    });
    context->save_for_backward({q, k, v});
    context->saved_data["scale"] = scale;
    context->saved_data["window"] = window;
    context->saved_data["sinks"] = sinks;
    return out;
  }

  static std::vector<Tensor> backward(torch::autograd::AutogradContext* context,
                                      const std::vector<Tensor>& gradients) {
    const std::vector<Tensor> saved = context->get_saved_variables();
    const Tensor& q = saved[0];
    const Tensor& k = saved[1];
    const Tensor& v = saved[2];
    const Mask mask{.group = q.size(1) / k.size(1),
                    .window = context->saved_data["window"].toInt(),
                    .scale = context->saved_data["scale"].toDouble(),
                    .sinks = context->saved_data["sinks"].toDoubleVector()};
    const Tensor d_out = gradients[0].contiguous();
    const Tensor d_q = at::empty_like(q);
    const Tensor d_k = at::zeros({kTasksOfAHead, k.size(0), k.size(1), k.size(2)});
    const Tensor d_v = at::zeros({kTasksOfAHead, v.size(0), v.size(1), v.size(2)});
    for_each_strip(k, mask, [&](const Strip& strip, std::int64_t task) {
      const Tensor p = strip.probabilities(q, k);
      const Tensor d_p = product(strip.queries(d_out), strip.keys(v).t());
      const Tensor d_scores = at::_softmax_backward_data(d_p, p, 1, at::kFloat).to(q.dtype());
      add_product(strip.keys(d_v[task]), p.to(q.dtype()).t(), strip.queries(d_out));
      add_product(strip.keys(d_k[task]), d_scores.t(), strip.queries(q));
      set_product(strip.queries(d_q), d_scores, strip.keys(k));
    });
    for (std::int64_t task = 1; task < kTasksOfAHead; ++task) {
      d_k[0].add_(d_k[task]);
      d_v[0].add_(d_v[task]);
    }
    return {
        d_q * mask.scale, (d_k[0] * mask.scale).to(q.dtype()), d_v[0].to(q.dtype()), {}, {}, {}};
  }
};

Tensor attend_on_gpu(const Tensor& queries, const Tensor& keys, const Tensor& values, double scale,
                     std::int64_t window, const std::vector<double>& sinks) {
  const auto by_query_head = [&](const Tensor& x) {
    return x.unsqueeze(3)
        .expand({-1, -1, -1, queries.size(2) / x.size(2), -1})
        .flatten(2, 3)
        .transpose(1, 2);
  };
  const std::int64_t positions = keys.size(1);
  std::optional<Tensor> seen;
  if (window > 0 && window < positions)
    seen = keys.new_ones({positions, positions}, at::kBool).tril().triu(1 - window);
  if (!sinks.empty()) {  // which no fused kernel takes
    const Tensor scores =
        (queries.transpose(1, 2).matmul(by_query_head(keys).mT()) * scale)
            .to(at::kFloat)
            .masked_fill(~seen.value_or(keys.new_ones({positions, positions}, at::kBool).tril()),
                         -INFINITY);
    const Tensor own = at::tensor(sinks, at::kFloat).to(keys.device()).view({-1, 1, 1});
    const Tensor weights = (scores - at::logaddexp(scores.logsumexp(3, true), own)).exp();
    return weights.to(values.dtype()).matmul(by_query_head(values)).transpose(1, 2).contiguous();
  }
  return at::scaled_dot_product_attention(queries.transpose(1, 2), by_query_head(keys),
                                          by_query_head(values), seen, 0, /*is_causal=*/!seen,
                                          scale)
      .transpose(1, 2)
      .contiguous();
}

}  // namespace

Tensor rotate(const Tensor& x, const Rope& rope) {
  const Tensor frequencies = at::tensor(rope_frequencies(rope, x.size(3), x.size(1)), at::kDouble);
  const Tensor angles = at::outer(at::arange(x.size(1), x.options().dtype(at::kFloat)),
                                  frequencies.to(at::kFloat).to(x.device()));
  return turn_heads(x, angles.cos() * rope.attention_factor, angles.sin() * rope.attention_factor);
}

Tensor grow_queries(const Tensor& queries, const Rope& rope) {
  if (rope.query_growth == 0) return queries;
  const Tensor spans = (at::arange(queries.size(1), at::kDouble) / rope.original_context).floor();
  const Tensor growth = (1 + rope.query_growth * spans.log1p()).to(queries.dtype());
  return queries * growth.to(queries.device()).view({-1, 1, 1});
}

Tensor attend(const Tensor& queries, const Tensor& keys, const Tensor& values, double scale,
              std::int64_t window, const std::vector<double>& sinks) {
  if (!queries.is_cpu()) return attend_on_gpu(queries, keys, values, scale, window, sinks);
  const std::int64_t sequences = keys.size(0);
  const std::int64_t positions = keys.size(1);
  const std::int64_t heads = keys.size(2);
  const auto by_key_head = [&](const Tensor& x) {
    const Tensor grouped =
        x.reshape({sequences, positions, heads, -1}).transpose(1, 2).contiguous();
    return grouped.view({sequences * heads, -1, x.size(3)});
  };
  const Tensor out = ByStrips::apply(by_key_head(queries), by_key_head(keys), by_key_head(values),
                                     scale, window, sinks);
  return out.view({sequences, heads, positions, -1})
      .transpose(1, 2)
      .reshape({sequences, positions, -1, values.size(3)});
}

}  // namespace bitwright
