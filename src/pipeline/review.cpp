// The commands that look at finished models: eval, inspect and report.
#include "checkpoint/hub.h"
#include "pipeline/checking.h"
#include "pipeline/journal.h"
#include "pipeline/memory_need.h"
#include "pipeline/request.h"
#include "pipeline/scratch.h"
#include "report/views.h"
#include "text/calibration.h"

namespace bitwright {
namespace {

Windows eval_windows(const Source& source, const EvalOptions& options, Progress& progress) {
  const Tokenizer tokenizer(source.folder());
  const std::int64_t tokens = options.tokens.value_or(kDefaultEvalTokens);
  const std::int64_t length = window_length(source, options.seq_len, progress);
  Windows windows =
      options.text.empty()
          ? load_calibration(tokenizer, {.check_tokens = tokens, .length = length}, progress).check
          : load_eval_text(tokenizer, options.text, tokens, length, progress);
  check_token_ids(source, tokenizer, windows);
  return windows;
}

void require_present(const fs::path& path) {
  if (!fs::exists(path)) refuse("{} does not exist", path.string());
}

}  // namespace

Outcome eval(const EvalOptions& options, const Listener& listener) {
  return run_command(listener, [&](Journal& journal) {
    check_text_counts(options.tokens, options.seq_len);
    use_resources(options.resources);
    if (options.quantized.empty()) refuse("name at least one quantized model");
    for (const fs::path& path : options.quantized) require_present(path);
    if (!options.text.empty()) require_present(options.text);

    const Source source(resolve_model(options.model, journal, Source::check_config));
    for (const std::string& warning : source.warnings()) journal.warn(warning);
    std::vector<std::unique_ptr<StoredModel>> models;
    models.reserve(options.quantized.size());
    for (const fs::path& path : options.quantized)
      models.push_back(open_stored_model(path, source));
    const Windows windows = eval_windows(source, options, journal);
    const Workload load{.check = windows.tokens(),
                        .window = windows.length,
                        .checked_models = static_cast<int>(models.size())};
    std::optional<ScratchFolder> scratch;
    std::optional<Frugality> frugality;
    if (fit_memory(source, load, options.resources.memory).frugal) {
      frugality.emplace(
          scratch.emplace(work_parent(options.resources.work, fs::temp_directory_path())).path());
    }
    std::vector<Comparison> results;
    for (const Evaluation& result : evaluate_stored(source, models, windows, journal)) {
      results.push_back({.path = options.quantized[results.size()].string(),
                         .bytes = models[results.size()]->bytes(),
                         .vision_bytes = models[results.size()]->tower_bytes(),
                         .evaluation = result});
    }
    return comparison_view(results, source.parameters(), windows.tokens());
  });
}

Outcome inspect(const fs::path& path) {
  return run_command({}, [&](Journal& /*journal*/) {
    require_present(path);
    const ModelSummary model = summarize_model(path);
    Inventory inventory{
        .format = model.format, .architecture = model.architecture, .bytes = model.bytes};
    for (const auto& [name, type, shape, bytes] : model.tensors) {
      inventory.tensors.push_back({.name = name, .type = type, .shape = shape, .bytes = bytes});
    }
    return inventory_view(inventory);
  });
}

Outcome report(const fs::path& out, std::string_view view, const fs::path& file) {
  return run_command({}, [&](Journal& /*journal*/) {
    const bool is_record = fs::is_regular_file(out) && !names_gguf_file(out);
    const fs::path record = is_record ? out : record_path(out);
    if (!fs::exists(record)) {
      refuse("{} does not exist; give the OUT of a `bitwright quantize` run", record.string());
    }
    View result = named_view(read_record(record), view);
    if (file.empty()) return result;
    if (fs::exists(file) &&
        (fs::equivalent(file, record) || fs::equivalent(file, out) || !fs::is_regular_file(file))) {
      refuse("{} cannot be replaced by a report; name another file", file.string());
    }
    write_text(file, result.text);
    return result;
  });
}

}  // namespace bitwright
