#include "distil/teacher.h"

#include "base/parallel.h"
#include "distil/distil.h"
#include "measure/labels.h"
#include "model/matmul.h"
#include "model/walker.h"

namespace bitwright {
namespace {

Tensor logits_of(const Architecture& architecture, const Tensor& hidden, const Tensor& rows) {
  Tensor logits = product(hidden / architecture.logits_divisor, rows.t());
  if (const double cap = architecture.logits_cap; cap > 0) logits.div_(cap).tanh_().mul_(cap);
  return logits;
}

// The labels that were drawn most often.
std::vector<std::int64_t> shortlist_of(const Tensor& draws) {
  const Tensor counts = at::bincount(draws.flatten());
  const std::int64_t size = std::min(counts.count_nonzero().item<std::int64_t>(), kShortlist);
  const Tensor best = std::get<0>(counts.argsort(true, 0, true).narrow(0, 0, size).sort());
  const std::span listed = elements<std::int64_t>(best);
  return {listed.begin(), listed.end()};
}

}  // namespace

Teacher::Teacher(const Model& source, const Windows& text, std::uint64_t seed, Progress& progress)
    : source_(source), text_(text) {
  const Tokens tokens(source.context, text);
  Stream stream = start_stream(source, tokens);
  Tap untapped;
  walk(source, Direction::Forward, "run", progress,
       [&](const Block& block) { run_block(source, block, tokens, stream, untapped); });
  hidden_ = normed_stream(source, tokens, stream.values, read_norm(source, kFinalNorm));
  draws_ = to_host(draw_logit_gradient(source, hidden_, tokens.places, seed, progress).ids);
}

Lesson Teacher::lesson(std::span<const std::int64_t> windows) const {
  const std::int64_t length = text_.length;
  Windows chosen{.length = length};
  std::vector<Tensor> hidden;
  std::vector<Tensor> draws;
  for (const std::int64_t window : windows) {
    const Batch own{.first = window * length, .count = length};
    std::ranges::copy(std::span(text_.ids).subspan(own.first, length),
                      std::back_inserter(chosen.ids));
    hidden.push_back(own.take(hidden_));
    draws.push_back(own.take(draws_));
  }
  Lesson lesson{.tokens = Tokens(source_.context, chosen),
                .shortlist = shortlist_of(at::cat(draws))};
  const Architecture& architecture = source_.architecture;
  const Tensor rows = at::empty({std::ssize(lesson.shortlist), architecture.hidden});
  parallel_for(rows.size(0), [&](std::int64_t i) {
    source_.weights.read(source_.head(), lesson.shortlist[i],
                         elements(rows).subspan(i * rows.size(1), rows.size(1)));
  });
  lesson.log_p =
      logits_of(architecture, at::cat(hidden).to(at::kFloat), to_device(source_.context, rows))
          .log_softmax(1);
  return lesson;
}

Marks mark(const Architecture& architecture, const Lesson& lesson, const Tensor& hidden,
           const Tensor& rows) {
  const auto tokens = static_cast<double>(hidden.size(0));
  const Tensor logits = logits_of(architecture, hidden, rows);
  const Tensor p = lesson.log_p.exp();
  const Tensor log_q = logits.log_softmax(1);
  const auto kl = (lesson.log_p - log_q).mul_(p).sum().item<double>() / tokens;
  const Tensor at_logits = log_q.exp_().sub_(p).div_(tokens * architecture.logits_divisor);
  if (const double cap = architecture.logits_cap; cap > 0)
    at_logits.mul_(logits.div_(cap).square_().neg_().add_(1));
  return {.kl = kl, .at_hidden = product(at_logits, rows)};
}

}  // namespace bitwright
