#include "distil/student.h"

#include "model/matmul.h"

namespace bitwright {
namespace {

// First steps, as shares of the relative error of the weights.
constexpr double kMatrixRate = 0.004;
constexpr double kNormRate = 0.025;

}  // namespace

Student::Student(const Context& context, const Architecture& architecture, TunedModel& tuned,
                 const WeightErrors& errors, const fs::path& folder)
    : tuned_(tuned), model_(fast_model(context, architecture, tuned)), work_(context, folder) {
  for (const auto& [role, sums] : errors) {
    relative_errors_[role] =
        sums.source > 0 ? std::sqrt(std::min(1.0, sums.error / sums.source)) : 0;
    typical_error_ += relative_errors_[role] / static_cast<double>(errors.size());
  }
}

Tensor Student::listed_rows(Role table, Rows rows) const {
  const Tensor values = at::empty({std::ssize(rows), tuned_.shape(table).cols});
  decode(tuned_.load(table, rows), elements(values));
  return to_device(model_.context, values);
}

Student::Attempt Student::attempt(const Lesson& lesson) const {
  const Tokens& tokens = lesson.tokens;
  const Tensor host_ids = to_host(tokens.ids);
  const Rows ids = elements<std::int64_t>(host_ids);
  Stream stream =
      start_stream(model_, tokens, listed_rows(kEmbedding, ids),
                   tuned_.has(kLayerEmbedding) ? listed_rows(kLayerEmbedding, ids) : Tensor());
  Tap untapped;
  Progress silent;
  walk(model_, Direction::Forward, "", silent, [&](const Block& block) {
    work_.save(Kept::Stream, block.key(), stream.values, model_.type);
    run_block(model_, block, tokens, stream, untapped);
  });
  const Tensor hidden =
      normed_stream(model_, tokens, stream.values, read_norm(model_, kFinalNorm)).to(at::kFloat);
  return {.last = stream,
          .hidden = hidden,
          .marks = mark(model_.architecture, lesson, hidden,
                        listed_rows(model_.head(), lesson.shortlist))};
}

void Student::learn_norm(Role norm, const Tensor& normed, const Tensor& at_normed) {
  tuned_.learn(norm, elements(to_host((normed.to(at::kFloat) * at_normed).sum(0))),
               static_cast<float>(pace_ * kNormRate * typical_error_));
}

void Student::learn_branch(const Branch& branch, BackwardPass& pass) {
  const std::vector<Batch> batches = pass.routing().batches(branch);
  if (batches.empty()) return;
  const LoadedBranch loaded(model_, branch, read_parameters(model_, branch));
  Parameters gradients;
  for (const Batch& batch : batches) {
    const std::vector<StageTrace> traces = pass.trace(loaded, batch);
    for (std::size_t stage = 0; stage < traces.size(); ++stage) {
      auto at_output = traces[stage].gradients.begin();
      for (const Role role : branch.stages[stage].readers) {
        const Tensor left = at_output++->t();
        if (gradients.contains(role)) {
          add_product(gradients[role], left, traces[stage].input.contiguous());
        } else if (tuned_.learns(role)) {
          gradients[role] = product(left, traces[stage].input.contiguous());
        }
      }
    }
  }
  for (const auto& [role, gradient] : gradients) {
    tuned_.learn(role, elements(to_host(gradient)),
                 static_cast<float>(pace_ * kMatrixRate * relative_errors_.at(role)));
  }
}

void Student::learn(const Lesson& lesson, double pace) {
  pace_ = pace;
  const Tokens& tokens = lesson.tokens;
  const Attempt made = attempt(lesson);
  Stream gradient{.values = at::zeros_like(made.last.values)};
  add_norm_gradient(model_, tokens, made.last.values, read_norm(model_, kFinalNorm),
                    made.marks.at_hidden, gradient.values);
  learn_norm(kFinalNorm, made.hidden, made.marks.at_hidden);

  const auto learn_path = [&](const Path& path, BackwardPass& pass) {
    for (const Branch& branch : path.branches(model_.weights)) learn_branch(branch, pass);
    if (path.norm) learn_norm(*path.norm, pass.normed(), pass.at_normed());
  };
  Progress silent;
  walk(model_, Direction::Backward, "", silent, [&](const Block& block) {
    const Tensor input =
        work_.load(Kept::Stream, block.key(), gradient.values.sizes(), model_.type);
    run_backward(model_, block, tokens, {input, made.last.sides}, gradient, learn_path);
  });
}

}  // namespace bitwright
