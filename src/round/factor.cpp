#include "round/factor.h"

#include <numeric>

#include "base/error.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "kernels/codebook.h"
#include "model/device.h"
#include "round/cholesky.h"
#include "round/damping.h"
#include "round/rotated.h"
#include "round/round_tensor.h"

namespace bitwright {
namespace {

using kernels::kTileRows;

constexpr int kDampingSteps = 4;
constexpr std::int64_t kWide = 2048;
constexpr float kLopsided = 50;  // the largest pivot over the mean one

// On the CPU, at::index_select along columns takes several times as long.
Tensor permute_columns(const Tensor& matrix, const Tensor& rows, const Tensor& columns) {
  if (!matrix.is_cpu()) return matrix.index_select(0, rows).index_select(1, columns);
  Tensor out = at::empty({rows.size(0), columns.size(0)});
  const std::span from = elements(matrix);
  const std::span to = elements(out);
  const std::span row = elements<std::int64_t>(rows);
  const std::span column = elements<std::int64_t>(columns);
  const std::int64_t width = matrix.size(1);
  parallel_for_runs(std::ssize(row), 32, [&](std::int64_t first, std::int64_t end) {
    for (std::int64_t r = first; r < end; ++r) {
      std::ranges::transform(
          column, &to[r * column.size()],
          [source = &from[row[r] * width]](std::int64_t c) { return source[c]; });
    }
  });
  return out;
}

// As `elements`, in memory that may be a GPU's.
template <class T = float>
std::span<const T> on_rounder(const Tensor& vector) {
  return {vector.data_ptr<T>(), static_cast<std::size_t>(vector.size(0))};
}

Tensor falling_order(const Tensor& values) { return values.argsort(true, 0, true); }

// A codebook rounds a group of columns at once, so they must be next to each other.
Tensor falling_groups(const Tensor& values) {
  const Tensor groups = falling_order(values.reshape({-1, kernels::kWordGroup}).sum(1));
  return at::arange(values.size(0), groups.options())
      .view({-1, kernels::kWordGroup})
      .index_select(0, groups)
      .flatten();
}

bool any_codebook(std::span<const Codec> codecs) {
  return std::ranges::any_of(codecs, [](const Codec& codec) { return codec.codebook != nullptr; });
}

// Factors one block of G, and returns the damage that is left for each unit of error.
double factor_block(const Tensor& g, double tokens, std::int64_t first, RowFeedback::Block& block) {
  const std::int64_t size = g.size(0);
  const Tensor order = falling_order(g.diagonal());
  for (const std::int64_t row : elements<std::int64_t>(order)) block.order.push_back(first + row);
  const auto trace = g.diagonal().sum().item<double>();
  if (!(trace > 0) || !std::isfinite(trace)) return trace;

  const Tensor lower = permute_columns(g.tril() + g.tril(-1).t(), order, order).div_(trace / size);
  const OutputDamping damping = output_damping(size, tokens);
  lower.diagonal().mul_(1 + damping.own).add_(damping.mean);
  if (!lower_factor(lower).defined()) return trace;

  // A tile's rows are rounded together, so each tile of L is divided by its own diagonal block.
  const std::span l = elements(lower);
  block.feedback.resize((size + kTileRows - 1) / kTileRows * size * kTileRows);
  double left = 0;
  for (std::int64_t top = 0; top < size; top += kTileRows) {
    const std::int64_t height = std::min(kTileRows, size - top);
    for (std::int64_t row = top; row < top + height; ++row) {
      float* shares = &l[row * size];
      for (std::int64_t above = top; above < row; ++above) {
        std::transform(shares, shares + top, &l[above * size], shares,
                       [c = shares[above]](float share, float other) { return share - c * other; });
      }
      std::for_each(shares, shares + top, [d = 1 / shares[row]](float& share) { share *= d; });
      left += std::inner_product(shares + top, shares + row + 1, shares + top, 0.0);
    }
    for (std::int64_t i = 0; i < top * kTileRows; ++i) {
      const std::int64_t row = top + std::min(i % kTileRows, height - 1);
      block.feedback[top * size + i] = l[row * size + i / kTileRows];
    }
  }
  return left / (1 + damping.own + damping.mean) * trace / size;
}

}  // namespace

double effective_tokens(const Ranks& ranks, const Tensor& token_weights) {
  const Tensor d = to_host(token_weights).to(at::kDouble);
  std::array sums{d.sum().item<double>(), d.square().sum().item<double>()};
  ranks.sum(sums);
  return sums[1] > 0 ? sums[0] * sums[0] / sums[1] : 0;
}

InputFactor::InputFactor(Tensor hessian, double tokens, std::span<const Codec> compared)
    : hessian_(to_rounder(std::exchange(hessian, {}))), grouped_(any_codebook(compared)) {
  const std::int64_t size = hessian_.size(0);
  // Memory peaks from here on, and the batches that were summed have left holes in the heap.
  if (size > kWide) release_freed_memory();
  unit_ = hessian_.diagonal().mean().item<double>();
  informed_ = unit_ > 1e-30 && std::isfinite(unit_);
  if (informed_) {
    Tensor damping = input_damping(hessian_.div_(unit_), tokens);
    for (int step = 0; step < kDampingSteps; ++step, damping = damping * 10) {
      if (try_factor(damping)) return;
      strained_ = true;
    }
  }
  informed_ = false;
  unit_ = 1;
  hessian_.zero_();
  try_factor(hessian_.new_ones(size));
}

InputFactor::InputFactor(const InputFactor& plain, const Rotation& rotation)
    : hessian_(rotated(rotation, rotated(rotation, plain.hessian_).t())), grouped_(plain.grouped_) {
  for (const double share : {0.0, 1e-3, 1e-2, 0.1, 1.0}) {
    if (try_factor(hessian_.diagonal() * share)) return;
  }
  fail("the damped statistics would not factor once they were rotated");
}

InputFactor::Factors InputFactor::factor(const Tensor& order, const Tensor& damping) const {
  Tensor lower = permute_columns(hessian_, order, order);
  lower.diagonal().add_(damping.index_select(0, order));
  lower = lower_factor(std::move(lower));
  if (!lower.defined()) return {};
  const Tensor roots = lower.diagonal().clone();
  return {.order = order,
          .steps = order.to(at::kInt),
          .feedback = lower.div_(roots.unsqueeze(1)),
          .pivots = at::empty_like(roots).index_copy_(0, order, roots.square())};
}

bool InputFactor::try_factor(const Tensor& damping) {
  factors_ = factor((grouped_ ? falling_groups : falling_order)(hessian_.diagonal()), damping);
  if (!factors_.feedback.defined()) return false;
  hessian_.diagonal().add_(damping);
  lopsided_ = (pivots().max() / pivots().mean()).item<float>() > kLopsided;
  columns_ = {.order = on_rounder<std::int32_t>(factors_.steps),
              .feedback = factors_.feedback.data_ptr<float>(),
              .hessian = hessian_.data_ptr<float>()};
  return true;
}

const GroupFeedback& InputFactor::by_groups() const {
  if (groups_.feedback != nullptr) return groups_;
  group_factors_ =
      grouped_ ? factors_
               : factor(falling_groups(hessian_.diagonal()), at::zeros_like(factors_.pivots));
  if (!group_factors_.feedback.defined())
    fail("the damped statistics factored in one order, but not in another");
  groups_ = {.order = on_rounder<std::int32_t>(group_factors_.steps),
             .feedback = group_factors_.feedback.data_ptr<float>(),
             .pivots = on_rounder(group_factors_.pivots)};
  return groups_;
}

Tensor InputFactor::solve(const Tensor& rows, double ridge) const {
  Factors own = ridge > 0 ? factor(factors_.order, hessian_.diagonal() * ridge) : factors_;
  if (!own.feedback.defined()) own = factors_;
  const Tensor all = at::arange(rows.size(0), own.order.options());
  const Tensor sorted = permute_columns(to_rounder(rows.contiguous()), all, own.order);
  solve_in_place(sorted, own.feedback, false);
  sorted.div_(own.pivots.index_select(0, own.order) * unit_);
  solve_in_place(sorted, own.feedback, true);
  own.feedback.reset();
  return permute_columns(sorted, all, own.order.argsort()).to(rows.device());
}

EncodeOptions InputFactor::own_options(const Method& method, bool has_codebook) const {
  return {.search = true,
          .importance = on_rounder(factors_.pivots),
          .columns = &columns_,
          .groups = has_codebook ? &by_groups() : nullptr,
          .refit = method.refit,
          .grid_tries = method.grid_tries,
          .lopsided = lopsided_};
}

EncodeOptions InputFactor::options(const Method& method, std::span<const Codec> codecs) const {
  if (method.rounding != Rounding::Gptq) return {.search = method.rounding == Rounding::Search};
  const auto has_codebook = [&](bool rotates) {
    return std::ranges::any_of(codecs, [&](const Codec& codec) {
      return codec.codebook != nullptr && (codec.rotation != nullptr) == rotates;
    });
  };
  EncodeOptions options = own_options(method, has_codebook(false));
  for (const Codec& codec : codecs) {
    if (!codec.rotation) continue;
    if (!rotated_) rotated_.reset(new InputFactor(*this, *codec.rotation));
    // Options that were given out before may still be in use, and may need the groups.
    rotated_options_ =
        rotated_->own_options(method, has_codebook(true) || rotated_options_.groups != nullptr);
    options.rotated = &rotated_options_;
  }
  return options;
}

std::int64_t output_block_size(std::int64_t rows, std::int64_t wanted) {
  constexpr std::int64_t kHeadWidth = 64;  // rows of one head are the most alike
  const std::int64_t blocks = std::max<std::int64_t>(1, (rows + wanted / 2) / wanted);
  return std::min(rows, (rows + blocks * kHeadWidth - 1) / (blocks * kHeadWidth) * kHeadWidth);
}

OutputFactor factor_outputs(const Tensor& blocks, double tokens) {
  const std::int64_t size = blocks.size(1);
  const std::int64_t count = (blocks.size(0) + size - 1) / size;
  OutputFactor factor;
  factor.rows.blocks.resize(count);
  const Tensor sums = at::empty({count, 2}, at::kDouble);
  const Tensor all = to_host(blocks);  // they are small, and the CPU factors many at once
  parallel_for(count, [&](std::int64_t i) {
    const Tensor rows = all.slice(0, i * size, (i + 1) * size);
    const Tensor g = rows.slice(1, 0, rows.size(0));
    elements<double>(sums)[2 * i] = factor_block(g, tokens, i * size, factor.rows.blocks[i]);
    elements<double>(sums)[2 * i + 1] = g.diagonal().sum().item<double>();
  });
  const auto gain = (sums.sum(0)[0] / sums.sum(0)[1]).item<double>();
  factor.gain = gain < 1 ? gain : 1;
  return factor;
}

}  // namespace bitwright
