// The commands that look at finished models: eval, inspect, report and outline.
#include "base/utf8.h"
#include "family/registry.h"
#include "model/machine.h"
#include "pipeline/forecast/memory_need.h"
#include "pipeline/journal.h"
#include "pipeline/options/request.h"
#include "pipeline/options/resources.h"
#include "pipeline/run/checking.h"
#include "pipeline/run/provenance.h"
#include "pipeline/workspace/output.h"
#include "pipeline/workspace/scratch.h"
#include "report/html.h"
#include "report/pages.h"
#include "report/views.h"
#include "target/chat_template.h"
#include "target/gguf/file.h"
#include "target/stored_model.h"
#include "text/calibration.h"

namespace bitwright {
namespace {

Windows eval_windows(const Engine& engine, const EvalOptions& options, Progress& progress) {
  const Tokenizer tokenizer = engine.tokenizer();
  const std::int64_t tokens = options.tokens.value_or(kDefaultEvalTokens);
  const std::int64_t length = window_length(engine, options.seq_len, progress);
  Windows windows =
      options.text.empty()
          ? load_calibration(tokenizer, {.check_tokens = tokens, .length = length}, progress).check
          : load_eval_text(tokenizer, options.text, tokens, length, progress, options.column);
  check_token_ids(engine.weights(), tokenizer, windows);
  return windows;
}

void require_present(const fs::path& path) {
  if (!fs::exists(path)) refuse("{} does not exist", path.string());
}

/// An earlier page of ours may be replaced without --force, as may a file that would not change.
void check_report_file(const fs::path& file, bool force, std::string_view text = {}) {
  check_destination(file, /*force=*/true);
  if (force || !fs::exists(file)) return;
  const MappedFile old(file);
  const std::string_view held(reinterpret_cast<const char*>(old.bytes().data()),
                              old.bytes().size());
  check_destination(file, held == text || held.starts_with(html::kOpening));
}

/// A ladder stands for its sizes. Among several files, as a glob gives them, towers and later
/// parts are passed over. One model is read without its record, which may be damaged or newer.
std::vector<fs::path> models_at(const std::vector<fs::path>& paths) {
  std::vector<fs::path> models;
  for (const fs::path& path : paths) {
    require_present(path);
    const fs::path index = record_path(path);
    if (fs::is_directory(path) && !holds_one_model(path) && fs::exists(index)) {
      for (const Record& record : read_records(index))
        models.push_back(path / record.file.value_or(""));
    } else if (paths.size() == 1 || !names_gguf_file(path) || starts_gguf_model(path)) {
      models.push_back(path);
    }
  }
  return models;
}

std::unique_ptr<Engine> open_engine(const ModelFolder& model, const Resources& resources,
                                    Progress& progress) {
  if (!model.gguf.empty()) return gguf_engine(model.gguf, resources, {}, std::nullopt, progress);
  const Source source(model.path, identify);
  for (const std::string& warning : source.warnings()) progress.warn(warning);
  return checkpoint_engine(source);
}

/// All of `eval` that reads no weight.
struct EvalJob {
  EvalJob(const Context& context, const ModelFolder& model, const std::vector<fs::path>& paths,
          const EvalOptions& options, Progress& progress)
      : engine(open_engine(model, options.resources, progress)) {
    sizes.reserve(paths.size());
    for (const fs::path& path : paths) sizes.push_back(engine->read_back(path));
    windows = eval_windows(*engine, options, progress);
    const Workload load{.check = windows.tokens(),
                        .window = windows.length,
                        .models_at_once = static_cast<int>(paths.size())};
    const NeedOf need_of = [&](bool saving) { return engine->memory_need(context, load, saving); };
    frugal = fit_memory(context, need_of, load, options.resources.memory).frugal;
  }

  std::unique_ptr<Engine> engine;
  std::vector<StoredBytes> sizes;
  Windows windows;
  bool frugal = false;
};

/// What a chat template may refer to, since transformers' tokenizer cannot be had.
Json gguf_outline(const fs::path& path, const std::string& chat_template) {
  const gguf::File file = gguf::open_file(path);
  const std::vector<std::string> tokens = file.texts("tokenizer.ggml.tokens");
  Json found{{"chat_templates", Json::object()}, {"special_tokens", Json::object()}};
  for (const std::string& text : file.texts("tokenizer.chat_template"))
    found["chat_templates"]["default"] = as_utf8(text);
  if (!chat_template.empty()) found["chat_templates"]["default"] = chat_template;
  for (const std::string name : {"bos_token", "eos_token"}) {
    const std::int64_t id = file.count("tokenizer.ggml." + name + "_id").value_or(-1);
    if (id >= 0 && id < std::ssize(tokens)) found["special_tokens"][name] = as_utf8(tokens[id]);
  }
  return found;
}

}  // namespace

Outcome eval(const EvalOptions& options, const Listener& listener) {
  return eval_in({}, options, listener);
}

Outcome eval_in(const Host& host, const EvalOptions& options, const Listener& listener) {
  return run_command(listener, options.resources.stop, [&](Journal& journal) {
    check_text_counts(options.tokens, options.seq_len);
    Context context = context_for(host, options.resources, /*runs_model=*/true, journal);
    const ThreadScope threads(context.threads);
    const std::vector<fs::path> paths = models_at(options.quantized);
    if (paths.empty()) refuse("name at least one quantized model");
    if (!options.text.empty()) text_files({options.text});  // refuses what is missing
    if (options.text.empty() && !options.column.empty())
      refuse("--column applies only with --text");
    if (!options.html.empty()) {
      check_report_file(options.html, options.force);
      if (std::error_code absent; fs::equivalent(options.html, options.text, absent))
        refuse("--html would replace --text; name another file");
    }

    const std::string name = without_url(options.model);
    const ScratchFolder scratch(work_parent(options.resources.work, fs::temp_directory_path()));
    const auto check = [&](const ModelFolder& outline) {
      Progress unheard;
      const EvalJob trial(context, outline, paths, options, unheard);
    };
    const EvalJob job(context, fetch_folder(name, "", scratch.path(), journal, check), paths,
                      options, journal);
    const auto& [engine, sizes, windows, frugal] = job;
    context.set_frugal(frugal, scratch.path());
    std::vector<Comparison> results;
    for (const Evaluation& result :
         engine->evaluate(context, paths, windows, Products::Exact, journal)) {
      const StoredBytes& bytes = sizes[results.size()];
      results.push_back({.path = paths[results.size()].string(),
                         .bytes = bytes.all,
                         .vision_bytes = bytes.tower,
                         .parameters = engine->weights().parameters(),
                         .evaluation = result});
    }
    if (!options.html.empty()) {
      write_text(options.html, comparison_page(model_name(name), results, windows.tokens()));
      journal.note("wrote " + options.html.string());
    }
    return comparison_view(results, windows.tokens());
  });
}

Outcome outline(const std::string& model, const fs::path& chat_template, const fs::path& scratch,
                const Listener& listener) {
  return run_command(listener, {}, [&](Journal& journal) {
    const std::string text = chat_template.empty() ? "" : read_chat_template(chat_template);
    const ModelFolder found_model = outline_folder(without_url(model), text, scratch, journal);
    if (!found_model.gguf.empty())
      return View{.json = gguf_outline(found_model.gguf, text).dump() + "\n"};
    const fs::path& folder = found_model.path;
    // A link has a name that JSON can hold, whatever the folder's own.
    fs::create_directory_symlink(fs::absolute(folder), scratch / "found");
    const Json found{{"chat_templates", open_tokenizer(folder).vocabulary().chat_templates}};
    return View{.json = found.dump() + "\n"};
  });
}

Outcome inspect(const fs::path& path) {
  return run_command({}, {}, [&](Journal& /*journal*/) {
    const std::vector<fs::path> paths = models_at({path});
    if (paths.size() > 1)
      refuse("{} is a ladder; name one size, such as {}", path.string(), paths.front().string());
    const ModelSummary model = summarize_model(paths.front());
    Inventory inventory{
        .format = model.format, .architecture = model.architecture, .bytes = model.bytes};
    for (const auto& [name, type, shape, bytes] : model.tensors) {
      inventory.tensors.push_back({.name = name, .type = type, .shape = shape, .bytes = bytes});
    }
    return inventory_view(inventory);
  });
}

Outcome report(const fs::path& out, std::string_view view, const fs::path& file, bool force) {
  return run_command({}, {}, [&](Journal& /*journal*/) {
    const bool is_record = fs::is_regular_file(out) && !names_gguf_file(out);
    const fs::path record = is_record ? out : record_path(out);
    if (!fs::exists(record)) {
      refuse("{} does not exist; give the OUT of a `bitwright quantize` run", record.string());
    }
    View result = named_view(read_records(record), view);
    if (file.empty()) return result;
    if (fs::exists(file) && (fs::equivalent(file, record) || fs::equivalent(file, out)))
      refuse("{} cannot be replaced by a report; name another file", file.string());
    check_report_file(file, force, result.text);
    write_text(file, result.text);
    return result;
  });
}

}  // namespace bitwright
