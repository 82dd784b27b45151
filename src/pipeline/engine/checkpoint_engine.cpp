#include "pipeline/engine/engine.h"
#include "target/formats.h"
#include "target/stored_model.h"

namespace bitwright {
namespace {

class CheckpointEngine final : public Engine {
 public:
  explicit CheckpointEngine(Source source) : source_(std::move(source)) {}

  [[nodiscard]] const NamedWeights& weights() const final { return source_; }

  [[nodiscard]] std::unique_ptr<Target> make_target(const TargetOptions& options,
                                                    Progress& progress) const final {
    return bitwright::make_target(source_, options, progress);
  }

  [[nodiscard]] Tokenizer tokenizer() const final { return tokenizer_of(source_); }

  // The passes attend to every position, which an indexer does only up to its top-k.
  [[nodiscard]] std::pair<std::int64_t, std::string_view> longest_window() const final {
    const std::int64_t top_k = source_.architecture().indexer().top_k;
    if (top_k == 0 || top_k >= source_.architecture().context) return Engine::longest_window();
    return {top_k, "sparse-attention indexer's top-k"};
  }

  [[nodiscard]] std::int64_t cache_bytes(std::int64_t tokens, int value_bytes) const final {
    return bitwright::cache_bytes(source_.architecture(), tokens, value_bytes);
  }

  [[nodiscard]] std::int64_t preset_bytes(const gguf::Preset& preset) const final {
    return gguf::preset_bytes(source_, preset);
  }

  [[nodiscard]] gguf::PresetTypes preset_types(const gguf::Preset& preset) const final {
    return gguf::preset_types(source_, preset);
  }

  // An adapter's settings scale its weights.
  [[nodiscard]] Json identity() const final {
    std::vector<fs::path> files;
    for (const fs::directory_entry& entry : fs::directory_iterator(source_.folder())) {
      const bool decides = entry.path().extension() == ".safetensors" ||
                           entry.path().filename() == "adapter_config.json";
      if (decides && entry.is_regular_file()) files.push_back(entry.path());
    }
    return {file_stamps(files), source_.config(), source_.options().split_latent,
            source_.tiles_value_heads()};
  }

  [[nodiscard]] MemoryNeed memory_need(const Context& context, const Workload& load,
                                       bool frugal) const final {
    return bitwright::memory_need(context, source_, load, frugal);
  }

  void forecast(const Context& context, const Workload& load, Forecast& forecast) const final {
    forecast.work_bytes = work_bytes(context.device, source_, load);
    forecast.disk_bytes = savepoint_bytes(source_, load);
    forecast_time(count_work(source_, load), context.spill != nullptr, forecast);
  }

  [[nodiscard]] Damage measure(const Context& context, const Menus& menus,
                               const Windows& statistics, const Windows& scoring,
                               const Method& method, const fs::path& work, Savepoints& savepoints,
                               Progress& progress) const final {
    return measure_fisher(context, source_, menus, statistics, scoring, method, work, savepoints,
                          progress);
  }

  [[nodiscard]] std::int64_t scored_tokens(const Windows& statistics, const Windows& scoring,
                                           const Method& /*method*/) const final {
    return bitwright::scored_tokens(statistics, scoring);
  }

  [[nodiscard]] std::vector<RoundingReport> round(const Context& context,
                                                  std::span<const SizeToRound> sizes,
                                                  const Windows& statistics,
                                                  const Windows& held_out, const Method& method,
                                                  const fs::path& work, Savepoints& savepoints,
                                                  Progress& progress) const final {
    return round_calibrated(context, source_, sizes, statistics, held_out, method, work, savepoints,
                            progress);
  }

  [[nodiscard]] std::vector<Evaluation> evaluate(const Context& context,
                                                 std::span<const fs::path> models,
                                                 const Windows& windows, Products products,
                                                 Progress& progress) const final {
    std::vector<std::unique_ptr<StoredModel>> opened;
    std::vector<Candidate> candidates;
    for (const fs::path& path : models) {
      const StoredModel& weights = *opened.emplace_back(open_stored_model(path, source_));
      candidates.push_back({.weights = &weights,
                            .inputs = weights.input_roundings(),
                            .half = weights.runs_in_half(),
                            .half_inputs = weights.half_inputs()});
    }
    std::vector<Evaluation> evaluations;
    for (const auto& [hidden_error, divergence] :
         bitwright::evaluate(context, source_, candidates, windows, progress, products)) {
      evaluations.push_back(divergence ? evaluation_of(*divergence) : Evaluation());
      evaluations.back().hidden_error = hidden_error;
    }
    return evaluations;
  }

  [[nodiscard]] StoredBytes read_back(const fs::path& model) const final {
    const std::unique_ptr<StoredModel> opened = open_stored_model(model, source_);
    return {opened->bytes(), opened->tower_bytes()};
  }

 private:
  Source source_;
};

}  // namespace

std::unique_ptr<Engine> checkpoint_engine(Source source) {
  return std::make_unique<CheckpointEngine>(std::move(source));
}

}  // namespace bitwright
