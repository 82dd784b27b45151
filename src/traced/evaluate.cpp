#include <deque>

#include "base/error.h"
#include "eval/divergence.h"
#include "traced/traced.h"

namespace bitwright {
namespace {

// A model that never gives some token has minus infinity for it, which would make a NaN.
constexpr float kLowestLogit = -1e4;

}  // namespace

// Each batch reads all the weights, so a large model is worth more memory.
std::int64_t logits_at_once(const NamedWeights& weights, std::int64_t length) {
  const std::int64_t logits = std::max<std::int64_t>(1 << 25, weights.parameters() / 64);
  constexpr std::int64_t kLeastTokens = 128;  // below which llama.cpp's products are slower
  const std::int64_t most =
      std::max(kLeastTokens, logits / std::max<std::int64_t>(weights.extent().vocabulary, 1));
  const std::int64_t pieces = (length + most - 1) / most;
  return (length + pieces - 1) / pieces;
}

std::vector<Divergence> evaluate_in_llama(const TracedModel& model, std::span<const fs::path> files,
                                          const Windows& windows, bool may_use_gpu,
                                          Progress& progress) {
  const llama::Load load = may_use_gpu ? llama::Load::OnGpu : llama::Load::OnCpu;
  const llama::Launch& source = model.launch;
  llama::Arena arena;
  llama::Runtime original(source, load, &arena);
  if (original.loaded().has_gpu) progress.note("llama.cpp multiplies on its GPU");
  std::deque<llama::Runtime> others;
  for (const fs::path& file : files)
    others.emplace_back(llama::Launch{source.program, file, source.threads}, load, &arena);
  const std::int64_t width = original.loaded().vocabulary;
  const std::int64_t step = logits_at_once(model.weights, windows.length);
  arena.allocate(2 * step * width * 4);

  const Tensor next = at::tensor(windows.ids, at::kLong).roll(-1);
  const Tensor tables =
      at::zeros({std::ssize(files), windows.tokens(), kPositionFigures}, at::kDouble);
  progress.step("check", "token", 0, windows.tokens());
  for (std::int64_t first = 0, count = 0; first < windows.tokens(); first += count) {
    const std::int64_t position = first % windows.length;
    count = std::min(step, windows.length - position);
    const auto logits = [&](llama::Runtime& runtime, const fs::path& file, std::int64_t offset) {
      runtime.logits(std::span(windows.ids).subspan(first, count),
                     static_cast<std::int32_t>(position), windows.length, offset);
      Tensor found = at::from_blob(&arena.bytes()[offset], {count, width}).clamp_min_(kLowestLogit);
      if (std::isfinite(found.sum().item<double>())) return found;
      throw NotFinite(fmt::format(
          "llama.cpp's logits for {} are not finite; if it holds F16, the model needs BF16",
          file.filename().string()));
    };
    const Tensor p = logits(original, source.file, 0);
    for (std::int64_t i = 0; i < std::ssize(files); ++i) {
      compare_positions(p, logits(others[i], files[i], step * width * 4),
                        next.narrow(0, first, count), tables[i].narrow(0, first, count));
    }
    progress.step("check", "token", first + count, windows.tokens());
  }
  std::vector<Divergence> results;
  for (const Tensor& table : tables.unbind()) results.push_back(summarize(table, windows));
  return results;
}

}  // namespace bitwright
