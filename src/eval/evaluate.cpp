#include "eval/evaluate.h"

#include "base/memory.h"
#include "eval/divergence.h"
#include "model/walker.h"
#include "round/rounded_inputs.h"
#include "round/stage_sums.h"

namespace bitwright {
namespace {

// Activations as a runtime has them: rounded where it rounds them, and within its range.
struct RuntimeTap : RoundedInputs {
  void output(Role role, const Tensor& x, const Tensor& y) override {
    RoundedInputs::output(role, x, y);
    if (half) check(largest_element(y), role.layer);
    if (half || half_inputs.contains(role)) check(largest_element(x), role.layer);
  }

  void check(float largest, int layer) const {
    if (largest <= kF16Max) return;
    throw NotFinite(fmt::format(
        "activations reach {:.0f} in layer {}, beyond float16, so the logits would not be finite; "
        "keep the model in bfloat16 ({})",
        largest, layer, half ? "--dtype bfloat16" : "--like BF16, or bf16 in place of f16"));
  }

  std::set<Role> half_inputs;
  bool half = false;
};

// One model on its way through the text.
struct Run {
  Run(const Context& context, const Architecture& architecture, const Candidate& candidate,
      const Tokens& tokens, Products products = Products::Exact)
      : model{context, architecture, *candidate.weights, at::kFloat,
              products == Products::Quick ? Precision::Fine : Precision::Full},
        stream(start_stream(model, tokens)) {
    tap.roundings = candidate.inputs;
    tap.half = candidate.half;
    tap.half_inputs = candidate.half_inputs;
  }

  void logits(std::int64_t first, const Tensor& out) {
    model.logits(tap.input(model.head(), hidden.narrow(0, first, out.size(0))), out);
  }

  Model model;
  // files differ in how they split latent attention
  RuntimeTap tap;
  Stream stream;
  Tensor hidden;
};

// Leaves each run's normed last hidden state.
void run_layers(std::span<Run> runs, const Tokens& tokens, Progress& progress) {
  walk(runs.front().model, Direction::Forward, "check", progress, [&](const Block& block) {
    for (Run& run : runs) {
      run_block(run.model, block, tokens, run.stream, run.tap);
      if (run.tap.half) run.tap.check(largest_element(run.stream.values), block.layer());
    }
  });
  for (Run& run : runs) {
    run.hidden = normed_stream(run.model, tokens, std::exchange(run.stream, {}).values,
                               read_norm(run.model, kFinalNorm));
  }
}

// Fills [candidates, positions, kPositionFigures]; the first run is the source.
void compare_logits(std::span<Run> runs, const Tokens& tokens, const Tensor& tables,
                    Progress& progress) {
  release_freed_memory();
  const Tensor source_logits = runs.front().model.logits_buffer(tokens.size());
  const Tensor other_logits = at::empty_like(source_logits);
  const std::int64_t step = source_logits.size(0);
  const Tensor next = to_host(tokens.ids).roll(-1);
  progress.step("check logits", "token", 0, tokens.size());
  for (std::int64_t first = 0; first < tokens.size(); first += step) {
    const std::int64_t count = std::min(step, tokens.size() - first);
    const Tensor p = source_logits.narrow(0, 0, count);
    const Tensor q = other_logits.narrow(0, 0, count);
    runs.front().logits(first, p);
    for (std::int64_t i = 1; i < std::ssize(runs); ++i) {
      runs[i].logits(first, q);
      compare_positions(p, q, next.narrow(0, first, count), tables[i - 1].narrow(0, first, count));
    }
    progress.step("check logits", "token", first + count, tokens.size());
  }
}

// The squared lengths of the error and of the source's states. The two final norms may differ by a
// fold, which is no error.
std::array<double, 2> hidden_squares(const Run& source, const Run& other) {
  const Architecture& model = source.model.architecture;
  const Tensor unfold =
      (source.model.read(kFinalNorm) / other.model.read(kFinalNorm)).nan_to_num(1, 1, 1);
  const Tensor seen = model.has_head && model.streams == 1 ? other.hidden * unfold : other.hidden;
  return {std::pow((seen - source.hidden).norm().item<double>(), 2),
          std::pow(source.hidden.norm().item<double>(), 2)};
}

void require_finite(double sum, std::int64_t candidate) {
  if (std::isfinite(sum)) return;
  throw NotFinite(
      fmt::format("quantized model {} computes values that are not finite", candidate + 1));
}

}  // namespace

std::vector<Fidelity> evaluate(const Context& context, const Source& source,
                               std::span<const Candidate> candidates, const Windows& windows,
                               Progress& progress, Products products) {
  const Architecture& architecture = source.architecture();
  const Tokens tokens(context, windows, context.ranks.own);
  const std::int64_t count = std::ssize(candidates);
  const Tensor tables = at::zeros({count, windows.tokens(), kPositionFigures}, at::kDouble);
  std::vector<std::array<double, 2>> squares(count);
  if (tokens.size() > 0) {  // there may be more ranks than windows
    std::vector<Run> runs;
    runs.emplace_back(context, architecture, Candidate{.weights = &source}, tokens, products);
    for (const Candidate& candidate : candidates)
      runs.emplace_back(context, architecture, candidate, tokens, products);
    run_layers(runs, tokens, progress);
    for (std::int64_t i = 0; i < count; ++i) {
      squares[i] = hidden_squares(runs.front(), runs[i + 1]);
      require_finite(squares[i][0], i);
    }
    const Tensor own = tables.narrow(1, tokens.places[0].item<std::int64_t>(), tokens.size());
    if (architecture.has_head) compare_logits(runs, tokens, own, progress);
  }
  context.ranks.sum(elements<double>(tables));

  std::vector<Fidelity> results(count);
  for (std::int64_t i = 0; i < count; ++i) {
    context.ranks.sum(squares[i]);
    results[i].hidden_error = squares[i][0] / squares[i][1];
    require_finite(tables[i].sum().item<double>(), i);
    if (architecture.has_head) results[i].divergence = summarize(tables[i], windows);
  }
  return results;
}

std::vector<float> compute_logits(const Architecture& architecture, const Candidate& model,
                                  const Windows& windows) {
  const Context context;
  const Tokens tokens(context, windows);
  Run run(context, architecture, model, tokens);
  Progress silent;
  run_layers({&run, 1}, tokens, silent);
  Tensor out = run.hidden;
  if (architecture.has_head) {
    out = at::empty({tokens.size(), architecture.vocabulary});
    run.logits(0, out);
  }
  out = out.contiguous();
  const std::span values = elements(out);
  return {values.begin(), values.end()};
}

}  // namespace bitwright
