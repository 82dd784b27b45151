#include "eval/divergence.h"

#include "base/parallel.h"
#include "kernels/softmax.h"
#include "model/device.h"

namespace bitwright {
namespace {

enum Column : std::uint8_t { Kl, Overlap, SameTop, SourceSurprise, Surprise, Columns };
static_assert(Columns == kPositionFigures);

void compare_on_gpu(const Tensor& p, const Tensor& q, const Tensor& next, const Tensor& table) {
  const Tensor log_p = p.log_softmax(1);
  const Tensor log_q = q.log_softmax(1);
  const Tensor ids = next.unsqueeze(1).to(p.device());
  std::array<Tensor, Columns> columns;
  columns[Kl] = (log_p - log_q).mul_(log_p.exp()).sum(1).clamp_min(0);
  columns[Overlap] = at::minimum(log_p, log_q).exp_().sum(1);
  columns[SameTop] = p.argmax(1).eq(q.argmax(1)).to(at::kFloat);
  columns[SourceSurprise] = -log_p.gather(1, ids).squeeze(1);
  columns[Surprise] = -log_q.gather(1, ids).squeeze(1);
  table.copy_(to_host(at::stack(columns, 1)));
}

// Interpolated, as at::quantile does for the at most 2^24 values that it takes.
double percentile(const Tensor& values, double share) {
  const Tensor sorted = std::get<0>(values.sort());
  const std::span rising = elements<double>(sorted);
  const double place = share * static_cast<double>(rising.size() - 1);
  return std::lerp(rising[std::floor(place)], rising[std::ceil(place)], place - std::floor(place));
}

std::map<std::string, double> means_by_kind(const Tensor& values, const Windows& windows) {
  std::map<std::string, std::vector<Tensor>> parts;
  for (auto run = windows.kinds.begin(); run != windows.kinds.lower_bound(windows.tokens());) {
    const auto& [first, kind] = *run++;
    const std::int64_t end = run == windows.kinds.end() ? windows.tokens() : run->first;
    if (!kind.empty()) parts[kind].push_back(values.slice(0, first, end));
  }
  std::map<std::string, double> means;
  for (const auto& [kind, own] : parts) means[kind] = at::cat(own).mean().item<double>();
  return means;
}

}  // namespace

void compare_positions(const Tensor& p, const Tensor& q, const Tensor& next, const Tensor& table) {
  if (!p.is_cpu()) return compare_on_gpu(p, q, next, table);
  const std::int64_t width = p.size(1);
  parallel_for(p.size(0), [&](std::int64_t t) {
    const std::span source = elements(p).subspan(t * width, width);
    const std::span other = elements(q).subspan(t * width, width);
    const kernels::Comparison result = kernels::compare_logits(source, other);
    const std::int64_t id = elements<std::int64_t>(next)[t];
    const std::span row = elements<double>(table).subspan(t * Columns, Columns);
    row[Kl] = std::max(result.kl, 0.0);
    row[Overlap] = result.overlap;
    row[SameTop] = result.same_top ? 1 : 0;
    row[SourceSurprise] = result.log_sum_p - source[id];
    row[Surprise] = result.log_sum_q - other[id];
  });
}

// Positions in a window are alike, so the standard error comes from the windows' means if it can.
Divergence summarize(const Tensor& table, const Windows& windows) {
  const std::int64_t length = windows.length;
  const Tensor kl = table.select(1, Kl).contiguous();
  const Tensor draws = kl.size(0) > length ? kl.view({-1, length}).mean(1) : kl;
  const Tensor predicting = table.view({-1, length, Columns}).slice(1, 0, length - 1);
  const auto perplexity = [&](Column column) {
    return predicting.select(2, column).mean().exp().item<double>();
  };
  return {
      .kl = kl.mean().item<double>(),
      .kl_error = draws.size(0) > 1 ? draws.std().item<double>() / std::sqrt(draws.size(0)) : 0,
      .kl_p99 = percentile(kl, 0.99),
      .top1 = table.select(1, SameTop).mean().item<double>(),
      .ear = table.select(1, Overlap).mean().item<double>(),
      .perplexity = perplexity(Surprise),
      .source_perplexity = perplexity(SourceSurprise),
      .kl_second_half =
          predicting.select(2, Kl).slice(1, std::min(length / 2, length - 2)).mean().item<double>(),
      .kl_by_kind = means_by_kind(kl, windows)};
}

}  // namespace bitwright
