// traced_probe MODEL.gguf [LLAMA_CPP]
// Walks two windows through the cut graph together, and prints how far their logits are from those
// that llama.cpp computes by itself, as a share of their length.
#include <cstdio>
#include <ranges>

#include "base/random.h"
#include "llama/program.h"
#include "target/gguf/source_file.h"
#include "traced/lanes.h"

namespace bitwright {
namespace {

constexpr std::int64_t kLength = 64;
constexpr std::int64_t kWindows = 2;

double distance(const fs::path& path, const fs::path& llama_cpp) {
  Progress silent;
  const llama::Launch launch{llama::helper_program(llama_cpp, silent), path};
  llama::Arena arena;
  llama::Runtime whole(launch, llama::Load::OnCpu, &arena);
  const std::int64_t width = whole.loaded().vocabulary;
  arena.allocate(4 * kLength * width);
  const auto names = whole.preset_types(/*file_type=*/2, /*pure=*/true);
  const gguf::SourceFile source(gguf::open_file(path),
                                {std::views::keys(names).begin(), std::views::keys(names).end()});

  Windows windows{.length = kLength};
  for (std::uint64_t i = 0; i < kWindows * kLength; ++i)
    windows.ids.push_back(static_cast<TokenId>(keyed_bits({i}) % width));
  const Context context;
  Lanes lanes(context, {source, launch}, kLength, kWindows, {});
  const llama::Schedule& schedule = lanes.schedule();
  lanes.start(windows, 0);
  for (const llama::Stage& stage : schedule.stages) {
    lanes.run(stage.before, {{0, 0}, {1, 1}});
    lanes.apply_source(stage, 0, kWindows);
  }
  double worst = 0;
  for (std::int64_t lane = 0; lane < kWindows; ++lane) {
    lanes.apply_source(schedule.stages.back(), lane, 1);
    lanes.run(schedule.tail, {{lane, lane}});
    whole.logits(std::span(windows.ids).subspan(lane * kLength, kLength), 0, kLength, 0);
    const Tensor theirs = at::from_blob(arena.bytes().data(), {kLength, width}).nan_to_num(0, 0, 0);
    const Tensor error = lanes.view(schedule.logits, lane).nan_to_num(1e9, 0, 0) - theirs;
    // The median position, since a near tie between experts may fall either way.
    const Tensor shares =
        at::linalg_vector_norm(error, 2, 1) / at::linalg_vector_norm(theirs, 2, 1);
    worst = std::max(worst, shares.median().item<double>());
  }
  return worst;
}

}  // namespace
}  // namespace bitwright

int main(int argc, char** argv) {
  try {
    if (argc < 2) throw std::runtime_error("usage: traced_probe MODEL.gguf [LLAMA_CPP]");
    fmt::print("{}\n", bitwright::distance(argv[1], argc > 2 ? argv[2] : ""));
    return 0;
  } catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
    return 1;
  }
}
