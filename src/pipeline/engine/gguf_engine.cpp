#include <mutex>
#include <ranges>

#include "base/error.h"
#include "base/utf8.h"
#include "llama/program.h"
#include "pipeline/engine/engine.h"
#include "pipeline/forecast/traced_need.h"
#include "plan/names.h"
#include "target/gguf/copy_target.h"
#include "target/stored_model.h"

namespace bitwright {
namespace {

using Texts = std::map<std::string, std::string>;

constexpr const char* kTemplateKey = "tokenizer.chat_template";

gguf::File open_source(const fs::path& path) {
  gguf::File file = gguf::open_file(path);
  gguf::check_source(file);
  return file;
}

// Which tensors may be quantized is for llama.cpp to say, and this preset would change them all.
std::set<std::string> matrices_in(llama::Runtime& runtime) {
  const auto types = runtime.preset_types(gguf::find_preset("Q4_0").file_type, /*pure=*/true);
  const auto names = std::views::keys(types);
  return {names.begin(), names.end()};
}

// A helper that several copies of a Tokenizer share.
struct Words {
  explicit Words(const llama::Launch& launch) : runtime(launch, llama::Load::Words) {}

  std::mutex mutex;
  llama::Runtime runtime;
};

class GgufEngine final : public Engine {
 public:
  GgufEngine(gguf::File file, const Resources& resources, Texts texts, Progress& progress)
      : launch_{llama::helper_program(resources.llama, progress), file.paths.front(),
                thread_count()},
        shapes_(launch_, llama::Load::Shapes),
        source_(std::move(file), matrices_in(shapes_)),
        texts_(std::move(texts)),
        may_use_gpu_(parse_resources(resources) != DeviceChoice::Cpu) {}

  void trace(std::int64_t window, Progress& progress) {
    llama::Runtime runtime(launch_, llama::Load::Graph);
    const llama::Schedule schedule = llama::make_schedule(
        runtime.trace(std::min(window, source_.extent().context)), matrices_of(source_));
    std::set<Role> read;
    for (const llama::Stage& stage : schedule.stages) {
      for (const llama::Use& use : stage.uses) read.insert(use.role);
    }
    std::vector<std::string> unread;
    for (const auto& [role, tensor] : source_.tensors()) {
      if (!read.contains(role)) unread.push_back(tensor.name);
    }
    if (!unread.empty())
      progress.note("no product reads these on text, so they are not measured: " + some_of(unread));
    source_.set_measured(std::move(read));
    lanes_ = lane_sizes(schedule, source_.extent().layers);
  }

  [[nodiscard]] const NamedWeights& weights() const final { return source_; }

  [[nodiscard]] std::unique_ptr<Target> make_target(const TargetOptions& options,
                                                    Progress& /*progress*/) const final {
    return gguf::make_copy_target(source_, options, texts_,
                                  std::bind_front(&GgufEngine::preset_bytes, this));
  }

  [[nodiscard]] Tokenizer tokenizer() const final {
    const auto words = std::make_shared<Words>(launch_);
    Vocabulary vocabulary = words->runtime.words();
    for (const std::string& text : source_.file().texts(kTemplateKey))
      vocabulary.chat_templates["default"] = as_utf8(text);
    if (texts_.contains(kTemplateKey))
      vocabulary.chat_templates["default"] = texts_.at(kTemplateKey);
    return {std::move(vocabulary), [words](std::string_view text) {
              const std::scoped_lock lock(words->mutex);
              return words->runtime.tokenize(text);
            }};
  }

  [[nodiscard]] std::int64_t cache_bytes(std::int64_t tokens, int /*value_bytes*/) const final {
    try {
      return llama::Runtime(launch_, llama::Load::Shapes).cache_bytes(tokens);
    } catch (const std::runtime_error&) {  // a model that it cannot run may still be quantized
      return 0;
    }
  }

  [[nodiscard]] std::int64_t preset_bytes(const gguf::Preset& preset) const final {
    std::int64_t bytes = 0;
    for (const auto& [role, type] : preset_types(preset)) {
      const Codec* codec = find_ggml_codec(type);
      bytes += gguf::padded((codec != nullptr ? ggml_type(*codec) : source_.stored_type(role))
                                .bytes(source_.shape(role).size()));
    }
    return bytes;
  }

  [[nodiscard]] gguf::PresetTypes preset_types(const gguf::Preset& preset) const final {
    if (const auto known = presets_.find(preset.name); known != presets_.end())
      return known->second;
    // llama-quantize has no preset for NVFP4, and older ones none for Q2_0.
    const Codec& usual = *find_ggml_codec(preset.type);
    Texts changed;
    if (usual.is_new || usual.name == "NVFP4") {
      for (const auto& [role, tensor] : source_.tensors()) changed[tensor.name] = usual.name;
    } else {
      changed = shapes_.preset_types(preset.file_type, /*pure=*/!preset.mixed);
    }
    gguf::PresetTypes types;
    for (const auto& [role, tensor] : source_.tensors()) {
      const auto found = changed.find(tensor.name);
      types[role] = found != changed.end() ? found->second : source_.stored_type(role).name;
    }
    return presets_[preset.name] = types;
  }

  [[nodiscard]] bool runs_new_types() const final {
    try {
      return !llama::Runtime(launch_, llama::Load::Shapes)
                  .preset_types(gguf::find_preset("Q2_0").file_type, /*pure=*/true)
                  .empty();
    } catch (const std::runtime_error&) {
      return false;
    }
  }

  [[nodiscard]] Json identity() const final {
    return {file_stamps(source_.file().paths), file_stamps({&launch_.program, 1})};
  }

  [[nodiscard]] MemoryNeed memory_need(const Context& context, const Workload& load,
                                       bool frugal) const final {
    return traced_memory_need(context, source_, lanes_for(load), load, frugal);
  }

  void forecast(const Context& context, const Workload& load, Forecast& forecast) const final {
    forecast_traced(context, source_, lanes_for(load), load, forecast);
  }

  [[nodiscard]] Damage measure(const Context& context, const Menus& menus,
                               const Windows& statistics, const Windows& /*scoring*/,
                               const Method& method, const fs::path& work, Savepoints& savepoints,
                               Progress& progress) const final {
    return measure_by_probes(context, {source_, launch_}, menus, statistics, method, work,
                             savepoints, progress);
  }

  [[nodiscard]] std::int64_t scored_tokens(const Windows& statistics, const Windows& /*scoring*/,
                                           const Method& method) const final {
    const ProbeText text = probe_text(statistics.count(), statistics.length, method);
    return text.probed * text.length;
  }

  [[nodiscard]] std::vector<RoundingReport> round(const Context& context,
                                                  std::span<const SizeToRound> sizes,
                                                  const Windows& statistics,
                                                  const Windows& /*held_out*/, const Method& method,
                                                  const fs::path& work, Savepoints& savepoints,
                                                  Progress& progress) const final {
    return round_traced(context, {source_, launch_}, sizes, statistics, method, work, savepoints,
                        progress);
  }

  [[nodiscard]] std::vector<Evaluation> evaluate(const Context& /*context*/,
                                                 std::span<const fs::path> models,
                                                 const Windows& windows, Products /*products*/,
                                                 Progress& progress) const final {
    std::vector<fs::path> files;
    for (const fs::path& model : models) files.push_back(open_made(model).paths.front());
    std::vector<Evaluation> evaluations;
    for (const Divergence& found :
         evaluate_in_llama({source_, launch_}, files, windows, may_use_gpu_, progress))
      evaluations.push_back(evaluation_of(found));
    return evaluations;
  }

  [[nodiscard]] StoredBytes read_back(const fs::path& model) const final {
    return {open_made(model).bytes()};
  }

 private:
  [[nodiscard]] LaneSizes lanes_for(const Workload& load) const {
    return lanes_ ? *lanes_ : guess_lane_sizes(source_, load.window);
  }

  // Converters differ in which tensors they fuse or leave out, so only the vocabulary must agree.
  [[nodiscard]] gguf::File open_made(const fs::path& model) const {
    constexpr const char* kTokens = "tokenizer.ggml.tokens";
    const std::optional<fs::path> path = find_gguf(model);
    if (!path)
      refuse("{} is no GGUF model, and a GGUF source is compared only with those", model.string());
    gguf::File file = gguf::open_file(*path);
    const gguf::File& own = source_.file();
    if (file.architecture != own.architecture) {
      refuse("{} has the architecture {:?}, so it was not made from this {} model", path->string(),
             file.architecture, own.architecture);
    }
    if (file.texts(kTokens).size() != own.texts(kTokens).size())
      refuse("{} has another vocabulary, so it was not made from this model", path->string());
    if (file.count("prism.hadamard.version") && !runs_new_types())
      refuse(
          "{} is rotated, and this llama.cpp would run it wrongly; name a newer one with --llama",
          path->string());
    return file;
  }

  llama::Launch launch_;
  mutable llama::Runtime shapes_;
  gguf::SourceFile source_;
  Texts texts_;
  bool may_use_gpu_;
  std::optional<LaneSizes> lanes_;
  mutable std::map<std::string_view, gguf::PresetTypes> presets_;
};

}  // namespace

Texts replaced_keys(const Request& request) {
  const QuantizeOptions& options = request.options;
  Texts texts{
      {kTemplateKey, request.chat_template},
      {"general.name", options.name},
      {"general.quantized_by", options.quantized_by},
      {"general.repo_url", options.repo.empty() ? "" : "https://huggingface.co/" + options.repo}};
  std::erase_if(texts, [](const auto& entry) { return entry.second.empty(); });
  return texts;
}

std::unique_ptr<Engine> gguf_engine(const fs::path& file, const Resources& resources, Texts texts,
                                    std::optional<std::int64_t> window, Progress& progress) {
  auto engine =
      std::make_unique<GgufEngine>(open_source(file), resources, std::move(texts), progress);
  if (window) engine->trace(*window, progress);
  return engine;
}

}  // namespace bitwright
