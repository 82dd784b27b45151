#include <bitwright/bitwright.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>

#include "cli/console.h"
#include "cli/mistakes.h"
#include "cli/process.h"

namespace bitwright {
namespace {

constexpr int kFailed = 1;
constexpr int kRefused = 2;

constexpr const char* kFarewell =
    "\nstopped; the same command goes on from the last finished layer\n";
constexpr const char* kModelHelp =
    "A checkpoint or LoRA folder, a GGUF file, or OWNER/NAME[/FILE.gguf][@REVISION] on the Hub";

struct Arguments {
  QuantizeOptions run;
  EvalOptions eval;
  EditOptions edit;
  std::filesystem::path path;
  std::string view;
  std::filesystem::path report_file;
  bool json = false;
  std::string progress;
};

/// Adds options under one heading of a command's help.
struct Section {
  CLI::App& command;
  std::string heading;

  CLI::Option* operator()(const char* names, auto& value, const char* type,
                          const char* help) const {
    // An empty value is usually an unset shell variable, and must not pass for the default.
    const auto filled = [](const std::string& text) { return text.empty() ? "is empty" : ""; };
    return command.add_option(names, value, help)
        ->type_name(type)
        ->group(heading)
        ->allow_extra_args(false)
        ->check(filled);
  }

  void list(const char* names, auto& values, const char* type, const char* help) const {
    (*this)(names, values, type, help)->delimiter(',');
  }
};

void add_goals(CLI::App& command, QuantizeOptions& run) {
  const Section add{
      .command = command,
      .heading = "GOAL (give one; --size, --bpw, --like and --bits take lists, such as 3,4.5,6)"};
  add.list("--size", run.goal.size, "SIZES",
           "Most bytes of weight files: 4.2GB, 500MiB or a count");
  add.list("--bpw", run.goal.bpw, "BITS", "The same, as 8 x bytes / source parameters");
  add.list("--like", run.goal.like, "PRESETS", "The size of llama.cpp's preset, such as Q4_K_M");
  add("--fit", run.goal.fit, "SIZE", "What fits in this much memory beside the KV cache");
  add("--context", run.goal.context, "N", "With --fit: the tokens in the cache (8192)");
  add("--nominal-bits", run.goal.nominal_bits, "BITS", "Mean code width over the linear layers");
  add("--max-kl", run.goal.max_kl, "KL", "The smallest file within this KL on held-out text");
  add("--min-ear", run.goal.min_ear, "SHARE",
      "The same for the expected acceptance rate, such as 0.95");
  add.list("--bits", run.goal.bits, "N", "One width, or the base width of --recipe; needs no text");
  add("--scheme", run.goal.scheme, "NAME", "One compressed-tensors scheme, such as W4A16");
  add("--plan", run.goal.plan, "FILE",
      "A saved or edited plan, a GGUF file, or an optiq or manifest report");
}

void add_planning(CLI::App& command, QuantizeOptions& run) {
  const Section add{.command = command, .heading = "PLANNING"};
  add.list("--types", run.types, "LIST", "The types to choose from, such as Q4_K,Q6_K");
  add("--pin", run.pins, "GLOB=TYPE", "Fix tensors by source or stored name; repeatable");
  add("--tune-for", run.tune_for, "cpu|cuda|metal",
      "GGUF: stay about as fast there as the preset of that size");
  add("--score", run.score, "NAME", "fisher (default), kl, shapley or relative-mse");
  add("--solver", run.solver, "NAME", "exact (default), threshold or greedy");
  add("--costs", run.costs, "FILE", "Use stored costs and measure none");
  add("--recipe", run.recipe, "NAME", "With --bits: uniform (default) or by-role");
  add("--group-size", run.group_size, "N", "With --bits: the weights that share a scale");
}

void add_method(CLI::App& command, QuantizeOptions& run) {
  const Section add{.command = command, .heading = "METHOD"};
  add("--effort", run.effort, "NAME", "standard (default), fast or max");
  add("--rounding", run.rounding, "NAME",
      "gptq (default), search (default with --bits) or nearest");
  add("--calibration", run.calibration, "FILE",
      "Text, JSON Lines, JSON, CSV or Parquet, or a folder; repeatable");
  add("--column", run.column, "NAME", "The field of those rows that has the text");
  add("--check-text", run.check_text, "FILE", "The text for the final check");
  add("--tokens", run.tokens, "N", "Tokens for statistics; types are scored on N / 2");
  add("--seq-len", run.seq_len, "N", "Tokens in a window (512)");
  add("--seed", run.seed, "N", "Picks the windows and the samples (0)");
  command
      .add_flag("--keep-basis,!--no-keep-basis", run.keep_basis,
                "Keep the source's adapters fitting (default), or fold scales for a lower KL")
      ->group(add.heading);
  command
      .add_flag("--rotate", run.rotate, "GGUF: a lower KL, but nonsense in llama.cpp before b11556")
      ->group(add.heading);
}

void add_target(CLI::App& command, QuantizeOptions& run) {
  const Section add{.command = command, .heading = "FORMAT"};
  add("--format", run.format, "NAME", "gguf, mlx or compressed-tensors");
  add("--dtype", run.dtype, "NAME", "MLX: bfloat16 or float16");
  add("--runtime", run.runtime, "NAME",
      "vllm (default) or transformers; mlx-lm (default) or mlx-vlm");
  add("--vision", run.vision, "NAME", "keep (default), int8 or strip the vision tower");
  add("--mtp", run.mtp, "NAME", "keep or strip multi-token-prediction layers");
  add("--shard-size", run.shard_size, "SIZE", "The most in one file: 5GB, or 48GB for GGUF");
  add("--tensor-parallel", run.tensor_parallel, "N", "Keep groups whole on each of N ranks");
  add("--kv-cache", run.kv_cache, "fp8", "compressed-tensors: write calibrated cache scales");
  add("--kv-bits", run.kv_bits, "BITS", "MLX: write kv_config.json with at most this mean width");
}

void add_llama_quantize(CLI::App& command, QuantizeOptions& run) {
  const Section add{.command = command, .heading = "AS IN LLAMA-QUANTIZE"};
  add("--imatrix", run.imatrix, "FILE", "Round without text, under these importances");
  add("--token-embedding-type", run.token_embedding_type, "TYPE", "Fix the embedding's type");
  add("--output-tensor-type", run.output_tensor_type, "TYPE", "Fix the head's type");
  add("--tensor-type", run.tensor_types, "REGEX=TYPE", "Fix tensors by GGUF name; repeatable");
}

void add_publishing(CLI::App& command, QuantizeOptions& run) {
  const Section add{.command = command, .heading = "PUBLISHING"};
  add("--name", run.name, "NAME",
      "For file names, the card and the metadata; the source's by default");
  add("--repo", run.repo, "OWNER/NAME", "Where it will be published, for the card's commands");
  add("--quantized-by", run.quantized_by, "NAME", "For the card and the metadata");
  add("--base-model", run.base_model, "OWNER/NAME", "The source's Hub name, if MODEL is a folder");
  add("--chat-template", run.chat_template, "FILE", "A Jinja template in place of the source's");
}

void add_resources(CLI::App& command, Resources& resources) {
  const Section add{.command = command, .heading = "RESOURCES"};
  add("--work", resources.work, "DIR",
      "Where to keep scratch files, and measurements for other sizes");
  add("--memory", resources.memory, "SIZE",
      "The most resident memory; what is available by default");
  add("--device", resources.device, "cpu|cuda|mps",
      "cuda by default, if there is such a GPU that this build can use");
  add("--threads", resources.threads, "N", "All cores by default");
  add("--llama", resources.llama, "DIR", "A built or installed llama.cpp to run a GGUF MODEL");
}

void add_run_options(CLI::App& command, QuantizeOptions& run) {
  command.add_flag("--force", run.force,
                   "Replace what bitwright wrote there, and files of the same names");
  command.add_flag("--dry-run", run.dry_run,
                   "Read headers alone, and estimate size, memory, disk and time");
  add_goals(command, run);
  add_target(command, run);
  add_planning(command, run);
  add_method(command, run);
  add_llama_quantize(command, run);
  add_publishing(command, run);
  add_resources(command, run.resources);
}

void add_quantize(CLI::App& app, Arguments& arguments) {
  CLI::App& command = *app.add_subcommand("quantize", "Write the most faithful model that fits");
  command.add_option("MODEL", arguments.run.model, kModelHelp)->required();
  command.add_option("-o,--out", arguments.run.out, "A folder, or a file that ends in .gguf")
      ->type_name("OUT")
      ->required();
  command.add_flag("--add", arguments.run.add,
                   "Add these sizes to the ladder in OUT, from its costs");
  add_run_options(command, arguments.run);
  command.footer(R"(Examples:
  bitwright quantize ibm-granite/granite-4.0-350m -o granite.gguf --size 237MB
  bitwright quantize HuggingFaceTB/SmolLM2-135M-Instruct -o out --format mlx --bpw 4.5
  bitwright quantize model-BF16.gguf -o model.gguf --like Q4_K_M
  bitwright quantize ./model -o ladder --like IQ3_M,Q4_K_M,Q5_K_M,Q6_K
  bitwright quantize ./model -o ladder --like IQ4_XS --add
  bitwright quantize ./model -o laptop.gguf --fit 8GB --context 16384
  bitwright quantize ./mixture -o out --format mlx --recipe by-role --bits 4
  bitwright quantize ./model -o out --format gguf --max-kl 0.03
  bitwright quantize ./model -o out --scheme W4A16)");
}

void add_plan(CLI::App& app, Arguments& arguments) {
  CLI::App& command = *app.add_subcommand("plan", "Measure and choose types; write no weights");
  command.add_option("MODEL", arguments.run.model, kModelHelp);
  command
      .add_option(
          "-o,--out", arguments.run.out,
          "Save the plan, and NAME.costs.json beside it; with no goal or a list, the costs alone")
      ->type_name("NAME.json");
  add_run_options(command, arguments.run);
  command.footer(R"(Examples:
  bitwright plan ./model --format gguf                       # predicted KL at each size
  bitwright plan ./model --format gguf --bpw 4.5 -o plan.json
  bitwright plan --costs plan.costs.json --bpw 3.5 -o smaller.json
  bitwright plan --costs selection.json --nominal-bits 9 --solver threshold --json)");
}

void add_eval(CLI::App& app, Arguments& arguments) {
  EvalOptions& eval = arguments.eval;
  CLI::App& command = *app.add_subcommand("eval", "Compare quantized models with their source");
  command.add_option("MODEL", eval.model, kModelHelp)->required();
  command.add_option("QUANTIZED", eval.quantized, "Files or folders made by any tool")->required();
  const Section add{.command = command, .heading = "TEXT"};
  add("--text", eval.text, "FILE", "The built-in corpus's final-check part by default");
  add("--column", eval.column, "NAME", "The field of its rows that has the text");
  add("--tokens", eval.tokens, "N", "Tokens to compare on (4096)");
  add("--seq-len", eval.seq_len, "N", "Tokens in a window (512)");
  command.add_option("--html", eval.html, "Also save a page with a chart")->type_name("FILE");
  command.add_flag("--force", eval.force, "Replace that file if it exists");
  add_resources(command, eval.resources);
  command.footer(R"(Examples:
  bitwright eval ./model ours.gguf theirs.gguf --text wiki.txt
  bitwright eval model-BF16.gguf ours.gguf theirs.gguf       # in llama.cpp itself
  bitwright eval ./model ladder their-mlx-folder --html compare.html)");
}

void add_edit(CLI::App& app, Arguments& arguments) {
  CLI::App& command = *app.add_subcommand("edit", "Change a written model without rounding again");
  command.add_option("OUT", arguments.edit.out, "A GGUF file, a model's folder or a ladder")
      ->required();
  command.add_option("--chat-template", arguments.edit.chat_template, "The new Jinja template")
      ->type_name("FILE")
      ->required();
  command.footer("Example:\n  bitwright edit ladder --chat-template fixed.jinja");
}

void add_inspect(CLI::App& app, Arguments& arguments) {
  CLI::App& command = *app.add_subcommand("inspect", "List a model's tensors, from its headers");
  command.add_option("PATH", arguments.path, "A GGUF file or a model's folder")->required();
  command.footer("Example:\n  bitwright inspect granite.gguf");
}

void add_report(CLI::App& app, Arguments& arguments) {
  CLI::App& command = *app.add_subcommand("report", "Show a view of a run's record");
  command.add_option("OUT", arguments.path, "What `quantize` wrote")->required();
  command
      .add_option("--as", arguments.view,
                  "html, card, fidelity, experts, selection, optiq, manifest or tensor-types")
      ->type_name("VIEW")
      ->required();
  command.add_option("-o,--out", arguments.report_file, "Save it here")->type_name("FILE");
  command.add_flag("--force", arguments.run.force, "Replace that file if it exists");
  command.footer(R"(Examples:
  bitwright report out --as html -o report.html
  bitwright report granite.gguf --as card -o README.md
  bitwright report out --as fidelity)");
}

// For the Python package, and so left out of the help.
void add_hidden(CLI::App& app, Arguments& arguments) {
  CLI::App& command = *app.add_subcommand("_outline")->group("");
  command.add_option("MODEL", arguments.run.model)->required();
  command.add_option("SCRATCH", arguments.path)->required();
  command.add_option("--chat-template", arguments.run.chat_template);
  app.add_subcommand("_check-kernels")->group("");
}

Outcome dispatch(const Host& host, const CLI::App& app, const Arguments& arguments,
                 const Listener& listener) {
  if (app.got_subcommand("quantize")) return quantize_in(host, arguments.run, listener);
  if (host.ranks.count() > 1) throw Refusal("only `quantize` runs on several ranks; drop mpirun");
  if (app.got_subcommand("plan")) return plan_in(host, arguments.run, listener);
  if (app.got_subcommand("eval")) return eval_in(host, arguments.eval, listener);
  if (app.got_subcommand("edit")) return edit(arguments.edit, listener);
  if (app.got_subcommand("inspect")) return inspect(arguments.path);
  if (app.got_subcommand("_check-kernels")) return check_kernels();
  if (app.got_subcommand("_outline"))
    return outline(arguments.run.model, arguments.run.chat_template, arguments.path, listener);
  if (!app.got_subcommand("report")) {
    throw Refusal("give a command: quantize, plan, eval, edit, inspect or report; see --help");
  }
  Outcome outcome =
      report(arguments.path, arguments.view, arguments.report_file, arguments.run.force);
  if (!arguments.report_file.empty()) outcome.text.clear();
  return outcome;
}

void run(const Host& host, int argc, char** argv, Console& console) {
  CLI::App app("Quantizes a language model to fit a budget, and says how much was lost.",
               "bitwright");
  app.set_version_flag("--version", "bitwright " BITWRIGHT_VERSION);
  app.require_subcommand(0, 1);
  app.get_formatter()->enable_footer_formatting(false);
  app.get_formatter()->right_column_width(72);
  app.footer(R"(Example:
  bitwright quantize ibm-granite/granite-4.0-350m -o granite.gguf --size 237MB

`bitwright COMMAND --help` lists a command's options.
Exit status: 0 done, 1 the run failed, 2 the call or the input is wrong.)");
  Arguments arguments;
  for (const auto add :
       {add_quantize, add_plan, add_eval, add_edit, add_inspect, add_report, add_hidden})
    add(app, arguments);
  for (CLI::App* command : app.get_subcommands({})) {
    command->add_flag("--json", arguments.json, "Print one JSON object on standard output");
    command
        ->add_option("--progress", arguments.progress, "Tell of progress in text, or in JSON Lines")
        ->transform(CLI::IsMember({"text", "json"}, CLI::ignore_case))
        ->option_text("text|json");
  }
  const bool leads = host.ranks.leads();
  try {
    std::vector<std::string> words = words_of(argc, argv);
    std::ranges::reverse(words);  // as CLI11 takes them
    app.parse(words);
  } catch (const CLI::Success& request) {
    if (leads) app.exit(request);
    return;
  } catch (const CLI::ParseError& error) {
    throw Refusal(explain(app, error));
  }
  console.json = arguments.progress == "json";
  handle_signals(leads && !console.json ? kFarewell : "", /*needs_reader=*/console.json);
  const Outcome outcome = dispatch(host, app, arguments, leads ? console.listener() : Listener());
  if (!leads) return;
  // The work is done, so a reader that has seen enough may end the program as it would any other.
  std::signal(SIGPIPE, SIG_DFL);
  std::fputs((arguments.json ? outcome.json : outcome.text).c_str(), stdout);
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    throw std::runtime_error("cannot write to standard output");
  }
}

int exit_status(int argc, char** argv) {
  open_standard_streams();
  Console console;
  Host host;
  try {
    host = take_process(std::span(argv, argc));
    run(host, argc, argv, console);
    leave_job(host.ranks);
    return 0;
  } catch (const std::exception& error) {
    std::string where;
    if (!host.ranks.leads()) {
      // If the leader has met the same error, it says so and ends the job first.
      std::this_thread::sleep_for(std::chrono::seconds(3));
      where = " on rank " + std::to_string(host.ranks.own.index);
    }
    console.error(error.what(), where);
    const bool refused = dynamic_cast<const Refusal*>(&error) != nullptr;
    return refused ? kRefused : kFailed;
  }
}

}  // namespace
}  // namespace bitwright

int main(int argc, char** argv) {
  const int status = bitwright::exit_status(argc, argv);
  std::fflush(nullptr);
  std::_Exit(status);  // LibTorch would take a fifth of a second to unregister its operators
}
