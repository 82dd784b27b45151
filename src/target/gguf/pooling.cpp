#include "target/gguf/pooling.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/json.h"
#include "source/config.h"
#include "source/embedder.h"

namespace bitwright::gguf {
namespace {

enum class Pooling : std::uint8_t { None, Mean, First, Last, Rank };

struct Mode {
  std::string_view name;  ///< as a value of pooling_mode
  std::string_view flag;  ///< the older spelling
  Pooling pooling = Pooling::None;
};

constexpr auto kModes = std::to_array<Mode>({
    {"mean", "pooling_mode_mean_tokens", Pooling::Mean},
    {"cls", "pooling_mode_cls_token", Pooling::First},
    {"lasttoken", "pooling_mode_lasttoken", Pooling::Last},
    {"max", "pooling_mode_max_tokens"},
    {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
    {"weightedmean", "pooling_mode_weightedmean_tokens"},
});

// llama.cpp normalizes by default, dropout is for training, and a reranker's caller reads logits.
constexpr auto kHarmless =
    std::to_array<std::string_view>({"Transformer", "Normalize", "Dropout", "LogitScore"});

[[noreturn]] void refuse_step(const std::string& step) {
  refuse("llama.cpp cannot run this embedder's {}; use --format compressed-tensors, which keeps it",
         step);
}

// sentence-transformers joins the results of several modes. With none, it takes the mean.
std::vector<std::string> modes_of(const Config& config) {
  constexpr std::string_view kKey = "pooling_mode";
  if (config.json().value(kKey, Json()).is_string()) return {config.text(kKey).value_or("")};
  if (const auto listed = config.texts(kKey)) return *listed;
  std::vector<std::string> modes;
  for (const Mode& mode : kModes) {
    if (config.flag(mode.flag).value_or(false)) modes.emplace_back(mode.name);
  }
  if (modes.empty()) modes.emplace_back("mean");
  return modes;
}

Pooling read_pooling(const fs::path& folder, Progress& progress) {
  const fs::path file = folder / "config.json";
  const Json stored = read_json(file);
  std::vector<std::string> warnings;
  const Config config(stored, file.string(), warnings);
  const std::vector<std::string> modes = modes_of(config);
  const auto* mode =
      modes.size() == 1 ? std::ranges::find(kModes, modes.front(), &Mode::name) : kModes.end();
  if (mode == kModes.end() || mode->pooling == Pooling::None) {
    refuse_step(fmt::format("pooling by {}", fmt::join(modes, " and ")));
  }
  if (mode->pooling != Pooling::Last && !config.flag("include_prompt").value_or(true)) {
    progress.warn(
        "llama.cpp ignores include_prompt = false, so the vector of a text with a prompt differs "
        "from the source's");
  }
  return mode->pooling;
}

Pooling embedder_pooling(const fs::path& folder, Progress& progress) {
  Pooling pooling = Pooling::None;
  for (const EmbedderModule& module : read_embedder_modules(folder)) {
    if (module.kind == "Pooling" && pooling == Pooling::None) {
      pooling = read_pooling(folder / module.path, progress);
    } else if (std::ranges::count(kHarmless, module.kind) == 0) {
      refuse_step(fmt::format("{:?} module", module.kind));
    }
  }
  return pooling;
}

}  // namespace

void add_pooling(Metadata& metadata, const Graph& graph, const Source& source, Progress& progress) {
  const Architecture& model = source.architecture();
  Pooling pooling = embedder_pooling(source.folder(), progress);
  if (source.has(kScore)) {
    pooling = Pooling::Rank;
    metadata.add_list(fmt::format("{}.classifier.output_labels", graph.name),
                      model.classifier.labels);
  }
  if (pooling != Pooling::None) {
    metadata.add_count(fmt::format("{}.pooling_type", graph.name), static_cast<int>(pooling));
  } else if (!model.has_head) {
    progress.warn(
        "this model has no head, and no modules.json that says how to pool its states; give "
        "llama.cpp --embeddings and --pooling");
  }
}

}  // namespace bitwright::gguf
