#include "distil/distil.h"

#include "base/random.h"
#include "distil/student.h"

namespace bitwright {
namespace {

constexpr std::int64_t kLessonsForEachHeldOut = 16;

HeldOutKl train(const Context& context, TunedModel& tuned, const HeldModel& held,
                const WeightErrors& errors, const Windows& text, std::uint64_t seed,
                Progress& progress) {
  const Architecture& architecture = held.source().architecture();
  const Model source = fast_model(context, architecture, held.source());
  const Teacher teacher(source, text, seed, progress);
  Student student(context, architecture, tuned, errors, held.folder());

  const std::int64_t size = std::min(lesson_tokens(text.length) / text.length, text.count() / 2);
  const std::int64_t all = text.count() / size;
  const std::int64_t lessons = all - std::max<std::int64_t>(1, all / kLessonsForEachHeldOut);
  std::vector<std::int64_t> order = rows_from(0, text.count());
  std::ranges::sort(order.begin(), order.begin() + lessons * size, {}, [&](std::int64_t window) {
    return keyed_bits({seed, static_cast<std::uint64_t>(window)});
  });
  const auto lesson = [&](std::int64_t i) {
    return teacher.lesson(std::span(order).subspan(i * size, size));
  };
  const auto held_out_kl = [&] {
    double sum = 0;
    for (std::int64_t i = lessons; i < all; ++i) sum += student.kl(lesson(i));
    return sum / static_cast<double>(all - lessons);
  };

  const double before = held_out_kl();
  progress.step("distil", "step", 0, lessons);
  for (std::int64_t i = 0; i < lessons; ++i) {
    student.learn(lesson(i), 1 - static_cast<double>(i) / static_cast<double>(lessons));
    progress.step("distil", "step", i + 1, lessons);
  }
  return {before, held_out_kl()};
}

}  // namespace

std::string_view obstacle_to_distilling(const Architecture& architecture) {
  if (!architecture.has_head) return "this model has no head";
  return architecture.streams > 1 ? "this model has several residual streams" : "";
}

std::string_view obstacle_to_distilling(const Architecture& architecture, const RoundingPlan& plan,
                                        const Windows& text) {
  const auto rounds_inputs = [](const auto& entry) { return entry.second.quantizes_inputs(); };
  if (const std::string_view own = obstacle_to_distilling(architecture); !own.empty()) return own;
  if (std::ranges::any_of(plan.codecs, rounds_inputs)) return "the runtime rounds some inputs";
  return text.count() < 2 ? "it needs two windows of text" : "";
}

HeldOutKl distil(const Context& context, const HeldModel& held, const WeightErrors& errors,
                 const Windows& text, std::uint64_t seed, Progress& progress) {
  TunedModel tuned(held);
  const HeldOutKl kl = train(context, tuned, held, errors, text, seed, progress);
  if (!(kl.after < kl.before)) {
    progress.warn("distillation gained nothing on held-out text, so it was undone");
    tuned.forget();
  }
  tuned.release();
  return kl;
}

}  // namespace bitwright
