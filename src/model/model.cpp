#include "model/model.h"

#include "base/parallel.h"
#include "model/fused.h"
#include "model/machine.h"
#include "model/matmul.h"
#include "model/tokens.h"

namespace bitwright {
namespace {

constexpr std::int64_t kTokensInTask = 16;
constexpr std::int64_t kWeightsInTask = 1 << 18;

Tensor read_rows(const Weights& weights, Role role, std::int64_t first, std::int64_t count) {
  const std::int64_t cols = weights.shape(role).cols;
  Tensor rows = at::empty({count, cols});
  const std::span values = elements(rows);
  const std::int64_t step = std::max<std::int64_t>(1, kWeightsInTask / cols);
  parallel_for_runs(count, step, [&](std::int64_t row, std::int64_t end) {
    weights.read(role, first + row, values.subspan(row * cols, (end - row) * cols));
  });
  return rows;
}

// What Model::mix_rows takes from one slab, on a GPU.
void add_rows_on_gpu(const Tensor& sums, const Tensor& slab, const Tensor& ids_in_slab,
                     const Tensor& coefficients) {
  constexpr std::int64_t kRowsAtOnce = 1 << 15;
  const Tensor hits = (ids_in_slab.ge(0) & ids_in_slab.lt(slab.size(0)) & coefficients.ne(0))
                          .flatten()
                          .nonzero()
                          .squeeze(1);
  for (const Tensor& part : hits.split(kRowsAtOnce)) {
    sums.index_add_(0, at::floor_divide(part, ids_in_slab.size(1)),
                    slab.index_select(0, picked(ids_in_slab, part))
                        .mul_(picked(coefficients, part).unsqueeze(1)));
  }
}

}  // namespace

Model fast_model(const Context& context, const Architecture& architecture, const Weights& weights) {
  return {context, architecture, weights, fast_type(context.device)};
}

void Model::read_ahead(const std::vector<Role>& roles) const {
  const auto read_all = [&source = weights, roles, threads = context.threads] {
    set_thread_count(threads);
    std::map<Role, Tensor> matrices;
    for (const Role role : roles)
      matrices[role] = read_rows(source, role, 0, source.shape(role).rows);
    return matrices;
  };
  const std::shared_future all = std::async(std::launch::async, read_all).share();
  for (const Role role : roles) coming[role] = all;
}

Tensor Model::read(Role role) const {
  context.check_stop();
  const auto early = coming.extract(role);
  const Tensor rows =
      to_device(context, early ? early.mapped().get().at(role)
                               : read_rows(weights, role, 0, weights.shape(role).rows));
  return is_vector(role) ? rows.squeeze(0) : rows;
}

void Model::for_each_slab(Role role,
                          const std::function<void(std::int64_t, const Tensor&)>& body) const {
  const auto [rows, cols] = weights.shape(role);
  const std::int64_t step = slab_rows(context.device, cols);
  for (std::int64_t first = 0; first < rows; first += step) {
    context.check_stop();
    body(first, to_device(context, read_rows(weights, role, first, std::min(step, rows - first))));
  }
}

Tensor Model::normalize(const Tensor& x, const Tensor& weight, double epsilon) const {
  return rms_norm(x, weight, epsilon > 0 ? epsilon : architecture.norm_epsilon, type);
}

Tensor Model::mix_rows(Role table, const Tensor& ids, const Tensor& coefficients) const {
  const std::int64_t cols = weights.shape(table).cols;
  Tensor mixed = token_zeros(context, {ids.size(0), cols});
  if (!mixed.is_cpu()) {
    for_each_slab(table, [&](std::int64_t first, const Tensor& slab) {
      add_rows_on_gpu(mixed, slab, ids - first, coefficients);
    });
    return mixed;
  }
  const std::span sums = elements(mixed);
  const std::span id = elements<std::int64_t>(ids);
  const std::span coefficient = elements(coefficients);
  const std::int64_t draws = ids.size(1);
  for_each_slab(table, [&](std::int64_t first, const Tensor& slab) {
    const std::span rows = elements(slab);
    const std::int64_t end = first + slab.size(0);
    const auto add_rows = [&](std::int64_t token) {
      for (std::int64_t i = token * draws; i < (token + 1) * draws; ++i) {
        if (id[i] < first || id[i] >= end || coefficient[i] == 0) continue;
        const std::span sum = sums.subspan(token * cols, cols);
        std::ranges::transform(
            sum, rows.subspan((id[i] - first) * cols, cols), sum.begin(),
            [c = coefficient[i]](float so_far, float w) { return so_far + c * w; });
      }
    };
    for_each_stretch(mixed, [&](const Tensor& some, std::int64_t top) {
      parallel_for_runs(some.size(0), kTokensInTask, [&](std::int64_t from, std::int64_t to) {
        for (; from < to; ++from) add_rows(top + from);
      });
    });
  });
  return mixed;
}

Tensor Model::embed(const Tensor& ids) const {
  const Tensor column = ids.unsqueeze(1);
  return mix_rows(kEmbedding, column,
                  at::full(column.sizes(), architecture.embedding_multiplier, on_device(context)));
}

Tensor Model::logits_buffer(std::int64_t tokens) const {
  const std::int64_t vocabulary = architecture.vocabulary;
  const std::int64_t most = logit_tokens_at_once(vocabulary, context.spill != nullptr);
  return at::empty({std::min(tokens, most), vocabulary}, on_device(context));
}

void Model::logits(const Tensor& hidden, const Tensor& out) const {
  const Tensor scaled = hidden / architecture.logits_divisor;
  for_each_slab(head(), [&](std::int64_t first, const Tensor& rows) {
    const bool blurs = precision == Precision::Fine && !is_fine_enough(scaled, rows);
    set_product(out.narrow(1, first, rows.size(0)), scaled, rows.to(type).t(),
                blurs ? Precision::Full : precision);
  });
  if (const double cap = architecture.logits_cap; cap > 0) out.div_(cap).tanh_().mul_(cap);
}

}  // namespace bitwright
