#include "pipeline/options/request.h"

#include <fmt/ranges.h>

#include <array>
#include <limits>
#include <ranges>

#include "base/error.h"
#include "base/utf8.h"
#include "checkpoint/hub/repository.h"
#include "pipeline/options/goals.h"
#include "pipeline/run/provenance.h"
#include "plan/names.h"
#include "plan/recipe.h"
#include "report/table.h"
#include "target/chat_template.h"
#include "text/calibration.h"

namespace bitwright {
namespace {

constexpr std::int64_t kMaxTokens = std::int64_t{1} << 30;
constexpr std::int64_t kMaxThreads = 4096;

template <class T, std::size_t N>
using Words = std::array<std::pair<std::string_view, T>, N>;

// Where an option has a default, it comes first.
constexpr Words<Format, 3> kFormats{{{"gguf", Format::Gguf},
                                     {"mlx", Format::Mlx},
                                     {"compressed-tensors", Format::CompressedTensors}}};
constexpr Words<Effort, 3> kEfforts{
    {{"standard", Effort::Standard}, {"fast", Effort::Fast}, {"max", Effort::Max}}};
constexpr Words<Rounding, 3> kRoundings{
    {{"gptq", Rounding::Gptq}, {"search", Rounding::Search}, {"nearest", Rounding::Nearest}}};
constexpr Words<Score, 4> kScores{{{"fisher", Score::Fisher},
                                   {"kl", Score::Kl},
                                   {"shapley", Score::Shapley},
                                   {"relative-mse", Score::RelativeMse}}};
constexpr Words<Solver, 3> kSolvers{
    {{"exact", Solver::Exact}, {"threshold", Solver::Threshold}, {"greedy", Solver::Greedy}}};
constexpr Words<Vision, 3> kVisions{
    {{"keep", Vision::Keep}, {"int8", Vision::Int8}, {"strip", Vision::Strip}}};
constexpr Words<FloatType, 2> kDtypes{{{"bfloat16", FloatType::BF16}, {"float16", FloatType::F16}}};
constexpr Words<Recipe, 2> kRecipes{{{"uniform", Recipe::Uniform}, {"by-role", Recipe::ByRole}}};
constexpr Words<bool, 2> kMtp{{{"keep", true}, {"strip", false}}};
constexpr Words<DeviceChoice, 3> kDevices{
    {{"cuda", DeviceChoice::Cuda}, {"mps", DeviceChoice::Mps}, {"cpu", DeviceChoice::Cpu}}};
constexpr Words<Backend, 3> kBackends{
    {{"cpu", Backend::Cpu}, {"cuda", Backend::Cuda}, {"metal", Backend::Metal}}};
constexpr Words<bool, 1> kCaches{{{"fp8", true}}};

template <class T, std::size_t N>
T parse_word(std::string_view option, std::string_view text, const Words<T, N>& words) {
  for (const auto& [word, value] : words) {
    if (text.empty() || same_word(word, text)) return value;
  }
  refuse("{} takes {}, not '{}'", option, fmt::join(std::views::keys(words), " or "), text);
}

template <class T, std::size_t N>
std::string word_for(T value, const Words<T, N>& words) {
  for (const auto& [word, meaning] : words) {
    if (meaning == value) return std::string(word);
  }
  fail("an option's value has no name");
}

std::optional<std::string> word_if_given(const std::string& text) {
  return text.empty() ? std::nullopt : std::optional(fold_word(text));
}

void check_range(std::string_view option, std::optional<std::int64_t> value, std::int64_t low,
                 std::int64_t high) {
  if (value && (*value < low || *value > high)) {
    refuse("{} must be from {} to {}, not {}", option, low, high, *value);
  }
}

/// The format can be named, or implied by other options, as long as all agree.
void parse_format(Request& request) {
  const QuantizeOptions& options = request.options;
  std::string decided_by;
  const auto imply = [&](const std::string& origin, const std::string& text) {
    request.target.format = parse_word(origin, text, kFormats);
    const std::string format = word_for(request.target.format, kFormats);
    if (!request.format.empty() && format != request.format) {
      refuse("{} says {}, but {} says {}", decided_by, request.format, origin, format);
    }
    request.format = format;
    decided_by = origin;
  };
  if (!options.format.empty()) imply("--format", options.format);
  if (names_gguf_model(options.model)) imply("MODEL, a GGUF file,", "gguf");
  if (request.stored_types) imply("--plan", "gguf");
  if (names_gguf_file(options.out)) imply("the name of OUT", "gguf");
  if (!options.goal.scheme.empty()) imply("--scheme", "compressed-tensors");
  if (request.plan) imply("the plan's format", request.plan->format);
  if (request.costs) imply("the cost table's format", request.costs->table.format);
  if (request.format.empty() && request.mix && !request.mix->format.empty())
    imply("--plan", request.mix->format);
  if (request.format.empty() && !options.goal.like.empty()) imply("--like", "gguf");
  if (request.format.empty()) refuse("give --format gguf, mlx or compressed-tensors");
}

/// An option that would do nothing is a mistake, so it is refused and not ignored.
void refuse_idle_options(const Request& request) {
  const QuantizeOptions& options = request.options;
  const bool budget = request.weighs_types();
  const bool bits = !options.goal.bits.empty();
  constexpr std::string_view kBudget = "a budget or a quality target, such as --size or --max-kl";
  const auto require = [](std::string_view option, bool given, bool useful, std::string_view need) {
    if (given && !useful) refuse("{} applies only with {}", option, need);
  };
  require("--context", options.goal.context.has_value(), !options.goal.fit.empty(), "--fit");
  require("--recipe", !options.recipe.empty(), bits, "--bits");
  require("--group-size", options.group_size.has_value(), bits, "--bits");
  require("--types", !options.types.empty(), budget, kBudget);
  require("--score", !options.score.empty(), budget, kBudget);
  require("--solver", !options.solver.empty(), budget, kBudget);
  require("--tune-for", !options.tune_for.empty(), budget, kBudget);
  require("--column", !options.column.empty(),
          !options.calibration.empty() || !options.check_text.empty(),
          "--calibration or --check-text");
  const bool gguf = request.target.format == Format::Gguf && !options.model.empty();
  for (const auto& [option, given] :
       {std::pair{"--imatrix", !options.imatrix.empty()},
        {"--tune-for", !options.tune_for.empty()},
        {"--rotate", options.rotate},
        {"--token-embedding-type", !options.token_embedding_type.empty()},
        {"--output-tensor-type", !options.output_tensor_type.empty()},
        {"--tensor-type", !options.tensor_types.empty()}})
    require(option, given, gguf, "a MODEL and --format gguf");
  for (const auto& [option, given] : {std::pair{"--score", !options.score.empty()},
                                      {"--no-keep-basis", options.keep_basis == false},
                                      {"--rotate", options.rotate},
                                      {"--mtp", !options.mtp.empty()},
                                      {"--runtime", !options.runtime.empty()},
                                      {"--tensor-parallel", options.tensor_parallel.has_value()},
                                      {"--kv-cache", !options.kv_cache.empty()}})
    require(option, given, !names_gguf_model(options.model),
            "a checkpoint, and not a GGUF file, as MODEL");
  require("--dtype", !options.dtype.empty(), request.target.format == Format::Mlx, "--format mlx");
  require("--kv-bits", options.kv_bits.has_value(), request.target.format == Format::Mlx,
          "--format mlx, since llama.cpp and vLLM take one width for all layers' caches");
}

void parse_planning(Request& request) {
  const QuantizeOptions& options = request.options;
  request.recipe = parse_word("--recipe", options.recipe, kRecipes);
  if (request.recipe == Recipe::ByRole) {
    for (const int bits : options.goal.bits)
      check_range("with --recipe by-role, --bits", bits, kLeastBaseBits, kMostBaseBits);
  }
  request.score = parse_word("--score", options.score, kScores);
  request.solver = parse_word("--solver", options.solver, kSolvers);
  if (!options.tune_for.empty())
    request.tune_for = parse_word("--tune-for", options.tune_for, kBackends);
  request.settings.tune_for = word_if_given(options.tune_for);
  for (const std::string& pin : options.pins) request.pins.push_back(parse_pin(pin));
  for (const std::string& text : options.tensor_types)
    request.tensor_types.push_back(parse_tensor_type(text));
  if (request.costs && !options.score.empty()) {
    const std::string stored = request.costs->table.score.value_or("");
    if (!same_word(stored, options.score)) {
      refuse("--costs holds {} scores, not {}; drop one of the options", stored, options.score);
    }
  }
  const bool predicts_kl =
      request.costs ? request.costs->table.predicts_kl() : request.score != Score::RelativeMse;
  if (request.quality && !predicts_kl) {
    refuse("--{} needs a score that predicts KL: fisher, kl or shapley", request.settings.goal);
  }
  request.settings.recipe = word_if_given(options.recipe);
  request.settings.group_size = options.group_size;
  request.settings.types = options.types;
  request.settings.pins = options.pins;
  request.settings.token_embedding_type = word_if_given(options.token_embedding_type);
  request.settings.output_tensor_type = word_if_given(options.output_tensor_type);
  if (!options.tensor_types.empty()) request.settings.tensor_types = options.tensor_types;
  if (request.weighs_types()) request.settings.solver = word_for(request.solver, kSolvers);
}

void parse_method(Request& request) {
  const QuantizeOptions& options = request.options;
  const Effort effort = parse_word("--effort", options.effort, kEfforts);
  Method& method = request.method;
  method = method_for(effort);
  const bool measures = request.weighs_types() && !request.costs;
  const bool data_free = !options.goal.bits.empty() || (!options.imatrix.empty() && !measures);
  method.rounding = options.rounding.empty() && data_free
                        ? Rounding::Search
                        : parse_word("--rounding", options.rounding, kRoundings);
  if (!options.imatrix.empty()) {
    if (method.rounding != Rounding::Search && !options.rounding.empty())
      refuse("--imatrix applies only with --rounding search");
    request.settings.imatrix = last_name(options.imatrix);
  }
  if (options.rotate) {
    if (method.rounding != Rounding::Gptq)
      refuse("--rotate is chosen by measured costs, so it needs --rounding gptq");
    request.settings.rotate = request.target.rotate = true;
  }
  // llama.cpp's graph keeps several times as much of each token as our own passes do.
  if (effort == Effort::Max && names_gguf_model(options.model)) method.statistics_tokens /= 2;
  if (options.tokens) {
    method.statistics_tokens = *options.tokens;
    method.replay_tokens = (*options.tokens + 1) / 2;
  }
  // A target holds on the text that `eval` takes by default.
  if (request.quality) method.check_tokens = kDefaultEvalTokens;
  method.seed = options.seed;
  if (method.rounding != Rounding::Gptq) method.fold = method.upstream = method.refit = false;
  if (options.keep_basis.value_or(true)) method.fold = false;
  request.settings.effort = word_for(effort, kEfforts);
  request.settings.rounding = word_for(method.rounding, kRoundings);
  request.settings.keep_basis = request.target.keep_basis = !method.fold;
  request.settings.seed = options.seed;
}

void parse_text(Request& request) {
  const QuantizeOptions& options = request.options;
  RunSettings& settings = request.settings;
  text_files(options.calibration);  // refuses what is missing
  for (const fs::path& file : options.calibration) settings.calibration.push_back(last_name(file));
  if (!options.check_text.empty()) {
    text_files({options.check_text});
    settings.check_text = last_name(options.check_text);
  }
  if (!options.column.empty()) settings.column = options.column;
  if (!options.chat_template.empty()) {
    request.chat_template = read_chat_template(options.chat_template);
    settings.chat_template = last_name(options.chat_template);
  }
}

void check_names(const QuantizeOptions& options) {
  constexpr std::size_t kLongest = 128;
  using Given = std::pair<const char*, const std::string&>;
  for (const auto& [option, name] :
       {Given{"--base-model", options.base_model}, Given{"--repo", options.repo}}) {
    if (!name.empty() && parse_hub_name(name).value_or(HubName{}).repository() != name)
      refuse("{} takes a Hub name of the form OWNER/NAME, not {:?}", option, name);
  }
  for (const auto& [option, text] :
       {Given{"--name", options.name}, Given{"--quantized-by", options.quantized_by}}) {
    if (text.size() > kLongest || printable(as_utf8(text)) != text)
      refuse("{} takes one line of UTF-8 text, of at most {} bytes", option, kLongest);
  }
}

/// Of a ladder, those of a size that was chosen by them.
CostsFile read_stored_costs(const fs::path& path) {
  const std::vector<fs::path> files = record_files(path);
  for (const fs::path& file : files) {
    if (file != path && read_record(file).costs.score) return read_costs(file);
  }
  return read_costs(files.front());
}

void parse_target(Request& request) {
  const QuantizeOptions& options = request.options;
  TargetOptions& target = request.target;
  target.model_name = options.name.empty() ? model_name(options.model) : options.name;
  target.file_name = names_gguf_file(options.out) ? options.out.filename().string()
                                                  : file_stem(target.model_name) + ".gguf";
  if (!options.dtype.empty()) target.dtype = parse_word("--dtype", options.dtype, kDtypes);
  if (!options.mtp.empty()) target.mtp = parse_word("--mtp", options.mtp, kMtp);
  target.runtime = fold_word(options.runtime);
  if (!options.shard_size.empty()) target.shard_bytes = parse_size(options.shard_size);
  if (names_gguf_file(options.out)) {
    if (request.is_ladder()) refuse("several sizes need a folder as OUT, and not one file");
    if (target.shard_bytes) refuse("--shard-size needs a folder as OUT, and not one file");
    target.shard_bytes = std::numeric_limits<std::int64_t>::max();
  }
  target.tensor_parallel = options.tensor_parallel.value_or(1);
  target.fp8_cache =
      !options.kv_cache.empty() && parse_word("--kv-cache", options.kv_cache, kCaches);
  const bool as_published = options.vision.empty() && request.mix;
  target.vision =
      parse_word("--vision", as_published ? request.mix->vision : options.vision, kVisions);

  request.settings.vision = word_if_given(as_published ? request.mix->vision : options.vision);
  request.settings.kv_bits = options.kv_bits;
  request.settings.mtp = word_if_given(options.mtp);
  request.settings.dtype = word_if_given(options.dtype);
  request.settings.runtime = word_if_given(options.runtime);
  request.settings.tensor_parallel = options.tensor_parallel;
  request.settings.kv_cache = word_if_given(options.kv_cache);
}

}  // namespace

Request parse_request(const QuantizeOptions& given) {
  Request request{.options = given};
  QuantizeOptions& options = request.options;
  for (std::string* name : {&options.model, &options.base_model, &options.repo})
    *name = without_url(*name);
  check_text_counts(options.tokens, options.seq_len);
  check_range("--tensor-parallel", options.tensor_parallel, 1, kMaxThreads);
  check_range("--context", options.goal.context, 1, kMaxTokens);
  check_names(options);
  if (options.seed < 0) refuse("--seed must be 0 or more, not {}", options.seed);
  parse_goal(request);
  if (names_gguf_file(options.goal.plan)) {
    request.stored_types = read_stored_types(options.goal.plan);
  } else if (!options.goal.plan.empty()) {
    auto plan = read_plan(options.goal.plan);
    if (auto* own = std::get_if<PlanFile>(&plan)) request.plan = std::move(*own);
    if (auto* mix = std::get_if<PublishedMix>(&plan)) request.mix = std::move(*mix);
  }
  if (!options.costs.empty()) request.costs = read_stored_costs(options.costs);
  parse_format(request);
  refuse_idle_options(request);
  parse_planning(request);
  parse_method(request);
  parse_text(request);
  parse_target(request);
  return request;
}

// A GGUF source's one score is no option.
std::string score_name(Score score) {
  return score == Score::Probes ? "probes" : word_for(score, kScores);
}

void check_text_counts(std::optional<std::int64_t> tokens, std::optional<std::int64_t> seq_len) {
  check_range("--tokens", tokens, 2, kMaxTokens);
  check_range("--seq-len", seq_len, 2, kMaxTokens);
}

std::optional<DeviceChoice> parse_resources(const Resources& resources) {
  check_range("--threads", resources.threads, 1, kMaxThreads);
  if (!resources.memory.empty()) parse_size(resources.memory);
  if (resources.device.empty()) return std::nullopt;
  return parse_word("--device", resources.device, kDevices);
}

}  // namespace bitwright
