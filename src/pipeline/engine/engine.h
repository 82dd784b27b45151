#pragma once

#include "eval/evaluate.h"
#include "measure/measure.h"
#include "pipeline/forecast/forecast.h"
#include "pipeline/options/request.h"
#include "pipeline/workspace/model_folder.h"
#include "round/round_model.h"
#include "target/gguf/presets.h"
#include "text/tokenizer.h"

namespace bitwright {

inline constexpr std::int64_t kDefaultWindow = 512;

/// The bytes of a stored model's weight files.
struct StoredBytes {
  std::int64_t all = 0;
  std::int64_t tower = 0;
};

/// What runs the source: our own blocks for a checkpoint, and llama.cpp for a GGUF file. It gives
/// statistics and costs for named matrices, and nothing after it knows which one ran.
class Engine {
 public:
  virtual ~Engine() = default;

  [[nodiscard]] virtual const NamedWeights& weights() const = 0;

  /// It may refer to this engine.
  [[nodiscard]] virtual std::unique_ptr<Target> make_target(const TargetOptions& options,
                                                            Progress& progress) const = 0;

  [[nodiscard]] virtual Tokenizer tokenizer() const = 0;

  /// The longest window that it runs rightly, and what sets that limit.
  [[nodiscard]] virtual std::pair<std::int64_t, std::string_view> longest_window() const {
    return {weights().extent().context, "model's context"};
  }

  /// What a runtime holds to remember so many tokens; 0 if that is not known.
  [[nodiscard]] virtual std::int64_t cache_bytes(std::int64_t tokens, int value_bytes) const = 0;

  /// What llama-quantize would spend on the matrices.
  [[nodiscard]] virtual std::int64_t preset_bytes(const gguf::Preset& preset) const = 0;

  [[nodiscard]] virtual gguf::PresetTypes preset_types(const gguf::Preset& preset) const = 0;

  /// Whether it can check a file with the types that older runtimes refuse.
  [[nodiscard]] virtual bool runs_new_types() const { return true; }

  /// All of the source and of the engine that saved work depends on.
  [[nodiscard]] virtual Json identity() const = 0;

  [[nodiscard]] virtual MemoryNeed memory_need(const Context& context, const Workload& load,
                                               bool frugal) const = 0;

  /// Fills in the time, and the disk that one rank needs beside the output and what is spilled.
  virtual void forecast(const Context& context, const Workload& load, Forecast& forecast) const = 0;

  /// These four do what measure_fisher, scored_tokens, round_calibrated and evaluate do.
  [[nodiscard]] virtual Damage measure(const Context& context, const Menus& menus,
                                       const Windows& statistics, const Windows& scoring,
                                       const Method& method, const fs::path& work,
                                       Savepoints& savepoints, Progress& progress) const = 0;
  [[nodiscard]] virtual std::int64_t scored_tokens(const Windows& statistics,
                                                   const Windows& scoring,
                                                   const Method& method) const = 0;
  [[nodiscard]] virtual std::vector<RoundingReport> round(
      const Context& context, std::span<const SizeToRound> sizes, const Windows& statistics,
      const Windows& held_out, const Method& method, const fs::path& work, Savepoints& savepoints,
      Progress& progress) const = 0;
  [[nodiscard]] virtual std::vector<Evaluation> evaluate(const Context& context,
                                                         std::span<const fs::path> models,
                                                         const Windows& windows, Products products,
                                                         Progress& progress) const = 0;

  /// From its headers. Refuses a model that was not made from this source.
  [[nodiscard]] virtual StoredBytes read_back(const fs::path& model) const = 0;
};

std::unique_ptr<Engine> checkpoint_engine(Source source);

/// With a `window`, the graph is traced at once, which tells the matrices that it reads and refuses
/// a model that cannot be measured. `texts` replace keys of the file.
std::unique_ptr<Engine> gguf_engine(const fs::path& file, const Resources& resources,
                                    std::map<std::string, std::string> texts,
                                    std::optional<std::int64_t> window, Progress& progress);

/// The keys of a GGUF source that a request replaces.
std::map<std::string, std::string> replaced_keys(const Request& request);

Evaluation evaluation_of(const Divergence& divergence);

/// The size and time of each file, under a name that need not be UTF-8.
Json file_stamps(std::span<const fs::path> files);

}  // namespace bitwright
