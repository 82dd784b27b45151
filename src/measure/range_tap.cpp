#include "measure/range_tap.h"

#include "model/walker.h"
#include "round/stage_sums.h"
#include "source/role_json.h"

namespace bitwright {
namespace {

constexpr const char* kLoudFile = "loud.json";

}  // namespace

bool is_loud(const Tensor& x) {
  constexpr float kMargin = 1.5;  // for text that is louder than the calibration's
  return kMargin * reach_of(x, largest_element(x)) > kF16Max;
}

LoudMatrices read_loud_matrices(const fs::path& work) { return read_json(work / kLoudFile); }

void write_loud_matrices(const fs::path& work, const LoudMatrices& loud) {
  write_json(work / kLoudFile, loud);
}

Tensor RangeTap::input(Role role, const Tensor& x) {
  if (is_loud(x)) loud.insert(role);
  return x;
}

LoudMatrices RangeTap::finish(const Model& model, const Tokens& tokens, const Tensor& stream) {
  if (model.architecture.has_head) {
    const Norm norm = read_norm(model, kFinalNorm);
    for (const Batch& batch : tokens.batches)
      input(model.head(), normed_rows(model, norm, batch.take(stream)));
  }
  for (const Json& found : model.context.ranks.gather(loud)) loud.merge(found.get<LoudMatrices>());
  return loud;
}

LoudMatrices find_loud_matrices(const Context& context, const Source& source,
                                const Windows& windows, Progress& progress) {
  const Model model = fast_model(context, source.architecture(), source);
  const Tokens tokens(context, windows, context.ranks.own);
  Stream stream = start_stream(model, tokens);
  RangeTap tap;
  walk(model, Direction::Forward, "run", progress,
       [&](const Block& block) { run_block(model, block, tokens, stream, tap); });
  return tap.finish(model, tokens, stream.values);
}

}  // namespace bitwright
