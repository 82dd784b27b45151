#include "measure/tables.h"

#include "base/random.h"
#include "measure/probe.h"
#include "model/ngram_memory.h"
#include "round/fold.h"
#include "round/stage_sums.h"

namespace bitwright {
namespace {

constexpr std::int64_t kRowsForEachOfALayer = 16;

// In either use, token t adds coefficients[t, k] x vectors[t] to the gradient of row ids[t, k].
struct Use {
  Tensor vectors;
  Tensor ids;
  Tensor coefficients;

  [[nodiscard]] Use scoring_part(std::int64_t first) const {
    return {vectors.slice(0, first), ids.slice(0, first), coefficients.slice(0, first)};
  }
};

Tensor read_sample(const Model& model, Role table, const Tensor& rows) {
  return model.mix_rows(table, rows.unsqueeze(1).contiguous(),
                        at::ones({rows.size(0), 1}, on_device(model.context)));
}

// Few rows are touched by the scoring text, so they are drawn by their gradients in that text.
RowSample sample_touched_rows(const Measurement& measurement, const std::vector<Use>& uses) {
  const Tensor importance =
      at::zeros(measurement.model.architecture.vocabulary, on_device(measurement.context()));
  for (const Use& use : uses) {
    const Tensor energy = token_lengths(use.vectors).square().unsqueeze(1);
    importance.index_add_(0, use.ids.flatten(), (use.coefficients.square() * energy).flatten());
  }
  add_other_ranks(measurement.ranks(), importance);
  return sample_rows(importance, kRowsForEachOfALayer * measurement.method.sampled_rows,
                     keyed_bits({measurement.method.seed}));
}

// The sampled rows' gradient over tokens [first, first + count), as [rows, hidden].
Tensor row_gradients(const Model& model, const std::vector<Use>& uses, const Tensor& slots,
                     std::int64_t rows, std::int64_t first, std::int64_t count) {
  for (const Use& use : uses) release_spilled(use.vectors);
  Tensor gradients = at::zeros({rows, uses.front().vectors.size(1)}, on_device(model.context));
  for (const Use& use : uses) {
    const Tensor dense = gradients.new_zeros({count, rows + 1});  // the last column: other rows
    dense.scatter_add_(1, picked(slots, use.ids.narrow(0, first, count)),
                       use.coefficients.narrow(0, first, count));
    add_product(gradients, dense.narrow(1, 0, rows).to(model.type).t(),
                use.vectors.narrow(0, first, count).to(model.type));
  }
  return gradients;
}

// Only a head has inputs to round.
InputDamage input_damage(const Measurement& measurement, Role table, const Use& use) {
  if (table != measurement.model.head()) return {{}, 0};
  InputDamage damage(measurement.menus.at(table),
                     largest_of_tokens(measurement.ranks(), use.vectors));
  if (damage.empty() || !measurement.model.architecture.has_head) return damage;
  const Tensor at_input = measurement.model.mix_rows(table, use.ids, use.coefficients);
  for_each_stretch(use.vectors, [&](const Tensor& rows, std::int64_t first) {
    damage.add(rows, at_input.narrow(0, first, rows.size(0)), 1);
  });
  return damage;
}

std::vector<double> score(const Measurement& measurement, Role table, std::vector<Use> uses,
                          const Tensor& fold, const EncodeOptions& options) {
  for (Use& use : uses) use = use.scoring_part(measurement.tokens.start_of(Part::Scored));
  const std::vector<Codec>& menu = measurement.menus.at(table);
  const RowSample sample = sample_touched_rows(measurement, uses);
  const std::int64_t rows = sample.rows.size(0);
  const Tensor values = read_sample(measurement.model, table, sample.rows);
  std::vector<Tensor> errors;
  std::vector<bool> holds;
  // These rows fill a pool by themselves, and rounding all codecs at once would take much memory.
  for (auto first = menu.begin(); first != menu.end();) {
    const auto end =
        first + std::min<std::ptrdiff_t>(measurement.ranks().count(), menu.end() - first);
    const RoundingErrors tried =
        try_codecs({std::exchange(first, end), end}, values, fold, options, measurement.ranks());
    std::ranges::copy(tried.errors.unbind(), std::back_inserter(errors));
    holds.insert(holds.end(), tried.holds.begin(), tried.holds.end());
  }
  measurement.model.for_each_slab(
      table, [&](std::int64_t, const Tensor& slab) { rule_out_overflow(menu, slab, fold, holds); });
  const Tensor slots =
      at::full({measurement.model.architecture.vocabulary}, rows,
               on_device(measurement.context(), at::kLong))
          .index_copy_(0, sample.rows,
                       at::arange(rows, on_device(measurement.context(), at::kLong)));
  const std::int64_t length = measurement.window;
  std::vector<double> damage(menu.size());
  for (std::int64_t first = 0; first < uses.front().ids.size(0); first += length) {
    const Tensor gradients = row_gradients(measurement.model, uses, slots, rows, first, length);
    for (std::int64_t i = 0; i < std::ssize(menu); ++i) {
      const Tensor sums = (errors[i] * gradients).sum(1);
      damage[i] += (sums.square() * sample.weights).sum().item<double>() / 2;
    }
  }
  const InputDamage inputs = input_damage(measurement, table, uses.front());
  for (std::size_t i = 0; i < menu.size(); ++i) {
    damage[i] += holds[i] ? inputs.of(menu[i]) / 2 : std::numeric_limits<double>::infinity();
  }
  return damage;
}

// A sequence's first tokens have gradients so long that they would decide H and the costs alone,
// while the layers after them mend most of what they lose.
Tensor caps_for(const Tensor& gradient) {
  constexpr std::int64_t kTokensForEachCapped = 30;
  const Tensor lengths = token_lengths(gradient);
  const Tensor longest = std::get<0>(lengths.topk(lengths.size(0) / kTokensForEachCapped + 1))[-1];
  return (longest / lengths).nan_to_num_(1, 1).clamp_max_(1);
}

Tensor choose_head_fold(const Measurement& measurement, const Tensor& hessian, double tokens) {
  const std::int64_t vocabulary = measurement.model.architecture.vocabulary;
  const Tensor rows = at::arange(0, vocabulary, std::max<std::int64_t>(1, vocabulary / 4096),
                                 on_device(measurement.context(), at::kLong));
  return choose_fold(InputFactor(hessian.clone(), tokens).pivots(),
                     {read_sample(measurement.model, kHead, rows)});
}

}  // namespace

void measure_table(Measurement& measurement, Role table, const std::optional<HeadUse>& head,
                   const Tensor& at_rows) {
  std::vector<Use> uses;
  if (head) uses.push_back({head->hidden, head->gradient.ids, head->gradient.coefficients});
  if (at_rows.defined())
    uses.push_back({at_rows, measurement.tokens.ids.unsqueeze(1), caps_for(at_rows).unsqueeze(1)});

  const auto weights_of = [&](const Use& use) {
    return use.coefficients.narrow(0, 0, measurement.statistics_tokens()).square().sum(1);
  };
  const auto hessian_of = [&](Part part) {
    Gram gram(measurement.context(), measurement.model.weights.shape(table).cols);
    for (const Use& use : uses) measurement.add_part(gram, part, use.vectors, weights_of(use));
    return gram.take();
  };
  Tensor hessian = hessian_of(Part::Fitted);
  const Tensor token_weights = weights_of(uses.back());
  const double tokens = measurement.fitted_tokens(token_weights);
  measurement.work.save(Kept::TokenWeights, table, token_weights);
  if (table != kHead)
    measurement.work.save(Kept::Hessian, table, hessian_of(Part::Scored).add_(hessian));

  Tensor fold;
  // A prediction layer reads the final norm's output, and feeds the head through a norm of its own.
  // An embedder's result is that output too.
  const Architecture& model = measurement.model.architecture;
  if (table == kHead && measurement.folds() && measurement.norms_fold && model.mtp_layers == 0 &&
      !model.pooled) {
    fold = choose_head_fold(measurement, hessian, tokens);
    measurement.keep_fold(kFinalNorm, fold, hessian);
  }
  if (!measurement.menus.contains(table)) return;
  const InputFactor factor(std::move(hessian), tokens);
  measurement.damage[table] =
      score(measurement, table, uses, fold,
            factor.options(measurement.method, measurement.menus.at(table)));
}

// Rows are rounded without statistics, and each is rare enough to count by itself.
void measure_ngram_table(Measurement& measurement, int layer, const Tensor& gradient) {
  const Model& model = measurement.model;
  for (const auto& [role, menu] : measurement.menus) {
    if (role.layer == layer && role.kind == Kind::NgramTable)
      measurement.damage[role].assign(menu.size(), 0);
  }
  for (const Batch& batch : measurement.tokens.batches) {
    if (batch.part == Part::Fitted) continue;
    const std::vector<TableRow> rows = hashed_rows(model, layer, measurement.tokens, batch);
    const Tensor values = read_table_rows(model, rows);
    const Tensor at_values = batch.take(gradient).reshape(values.sizes());
    std::map<Role, std::vector<std::int64_t>> by_part;
    for (std::int64_t i = 0; i < std::ssize(rows); ++i) by_part[rows[i].part].push_back(i);
    for (const auto& [role, places] : by_part) {
      if (!measurement.menus.contains(role)) continue;
      const Tensor own = to_device(model.context, at::tensor(places, at::kLong));
      const RoundingErrors tried =
          try_codecs(measurement.menus.at(role), values.index_select(0, own), {},
                     {.search = measurement.method.rounding != Rounding::Nearest});
      const Tensor sums =
          to_host((tried.errors * at_values.index_select(0, own)).sum(2).square().sum(1));
      for (std::size_t i = 0; i < tried.holds.size(); ++i) {
        measurement.damage[role][i] +=
            tried.holds[i] ? elements(sums)[i] / 2 : std::numeric_limits<double>::infinity();
      }
    }
  }
}

}  // namespace bitwright
