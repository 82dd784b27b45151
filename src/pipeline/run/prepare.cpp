#include <cmath>
#include <numeric>

#include "measure/measure.h"
#include "pipeline/choose/menus.h"
#include "pipeline/options/goals.h"
#include "pipeline/run/checking.h"
#include "pipeline/run/provenance.h"
#include "pipeline/run/run.h"
#include "plan/recipe.h"
#include "text/packing.h"

namespace bitwright {
namespace {

/// Those of the source that will not stay float. Latent attention's up projection counts once.
std::int64_t quantized_matrices(const Catalog& catalog, const Choice& choice) {
  std::int64_t count = 0;
  for (std::size_t unit = 0; unit < catalog.size(); ++unit) {
    const std::vector<TypeOption>& options = catalog.table.units[unit].options;
    const int bits = choice.empty() ? std::ranges::min(options, {}, &TypeOption::bits).bits
                                    : options[choice[unit]].bits;
    if (bits >= kFloatBits) continue;
    count += std::ranges::count_if(catalog.roles(unit),
                                   [](Role role) { return role.kind != Kind::KeyUp; });
  }
  return count;
}

std::int64_t longest_share(const Ranks& ranks, const Windows& windows) {
  return Share{0, ranks.count()}.of(windows).tokens();
}

std::int64_t scoring_tokens(const Request& request, Score score) {
  const bool replays = score == Score::Kl || score == Score::Shapley;
  return replays && request.weighs_types() && !request.costs ? request.method.replay_tokens : 0;
}

/// An effort's count suits a model in which each expert sees a quarter of the tokens. Sparser ones
/// get more by the square root, since cold experts can lean on pooled statistics.
std::int64_t extra_tokens(const Extent& model, std::int64_t tokens) {
  if (model.experts == 0) return 0;
  const double growth = std::max(1.0, std::sqrt(model.experts / (4.0 * model.experts_used)));
  return std::llround(static_cast<double>(tokens) * (growth - 1));
}

// Only a run shows whether activations that were made for a wider type stay within FP16.
bool wants_check(const Prepared& run) {
  const bool narrows = run.request.target.dtype == FloatType::F16 &&
                       run.weights().tensors().at(kEmbedding).type != FloatType::F16;
  return run.writes && (run.request.method.rounding == Rounding::Gptq || run.request.quality ||
                        run.cache_planner || narrows || !run.request.options.check_text.empty());
}

bool has_room_for_floats(const Prepared& run, const Budget& budget) {
  if (!run.writes || run.request.costs || !run.request.options.types.empty() ||
      run.request.has_pins() || budget.measure == Budget::Measure::NominalBits)
    return false;
  const Codec floats = run.target->default_menu().back();
  Assignment assignment;
  for (const auto& [role, tensor] : run.weights().tensors()) {
    if (!is_matrix(role)) continue;
    if (!run.target->is_usual(role, floats)) return false;
    assignment.emplace(role, floats);
  }
  const std::int64_t bytes = run.target->file_bytes(assignment);
  return budget.amount >= (budget.measure == Budget::Measure::Bytes
                               ? static_cast<double>(bytes)
                               : bits_per_weight(run.catalog.table, bytes));
}

bool weighs_on_text(const Prepared& run) { return run.weighs_any() && !run.request.costs; }

/// What a short text lacks of the tokens that gradients are to score on.
std::int64_t missing_scoring_tokens(const Prepared& run, const Windows& statistics) {
  if (!weighs_on_text(run) || run.score != Score::Fisher) return 0;
  const std::int64_t missing =
      (run.request.method.statistics_tokens + 1) / 2 - scored_tokens(statistics, {});
  const bool own_text = !run.request.options.calibration.empty();  // or the corpus has run out
  return statistics.count() == 1 || (own_text && missing >= statistics.length) ? missing : 0;
}

// With fewer tokens than channels, most of a Hessian is damping.
void note_scarce_text(const Prepared& run, std::int64_t tokens) {
  const Extent model = run.weights().extent();
  std::int64_t widest = 0;
  std::int64_t widest_routed = 0;
  for (const auto& [role, tensor] : run.weights().tensors()) {
    if (!is_matrix(role) || is_table(role)) continue;
    std::int64_t& own = role.expert >= 0 ? widest_routed : widest;
    own = std::max(own, tensor.shape.cols);
  }
  if (tokens < widest) {
    run.journal.note(
        fmt::format("{} tokens are few for inputs of {} channels; --tokens {} would lower the KL, "
                    "if the text has them",
                    tokens, widest, 2 * widest));
  }
  if (model.experts == 0 || model.experts_used == 0) return;
  if (const std::int64_t each = tokens * model.experts_used / model.experts; each < widest_routed) {
    run.journal.note(
        fmt::format("an expert sees about {} tokens, which are few for inputs of {} channels; "
                    "--tokens {} would lower the KL, if the text has them",
                    each, widest_routed, 2 * widest_routed * model.experts / model.experts_used));
  }
}

// llama.cpp's graph is cut for one length.
bool takes_long_windows(const Prepared& run, std::int64_t length) {
  return !run.request.options.seq_len && run.weights().checkpoint() != nullptr &&
         kLongWindow * length <= run.engine->longest_window().first;
}

Calibration load_text(const Prepared& run) {
  const Tokenizer tokenizer = run.engine->tokenizer();
  const Method& method = run.request.method;

  const std::int64_t extra = extra_tokens(run.weights().extent(), method.statistics_tokens);
  const std::int64_t length = window_length(*run.engine, run.request.options.seq_len, run.journal);
  Calibration text = load_calibration(tokenizer,
                                      {.files = run.request.options.calibration,
                                       .statistics_tokens = method.statistics_tokens,
                                       .scoring_tokens = scoring_tokens(run.request, run.score),
                                       .check_tokens = method.check_tokens,
                                       .length = length,
                                       .seed = method.seed,
                                       .extra_tokens = run.request.options.tokens ? 0 : extra,
                                       .column = run.request.options.column,
                                       .check_file = run.request.options.check_text,
                                       .long_windows = takes_long_windows(run, length)},
                                      run.journal);
  if (const std::int64_t missing = missing_scoring_tokens(run, text.statistics);
      missing > 0 && text.scoring.ids.empty()) {
    Progress unheard;
    const TextRequest more{.scoring_tokens = missing, .length = length, .seed = method.seed};
    text.scoring = load_calibration(tokenizer, more, unheard).scoring;
    run.journal.note(
        fmt::format("the built-in corpus adds {} tokens for scoring", text.scoring.tokens()));
  }
  for (const Windows* part : {&text.statistics, &text.scoring, &text.check, &text.builtin_check}) {
    check_token_ids(run.weights(), tokenizer, *part);
  }
  if (run.workload.measures) note_scarce_text(run, text.statistics.tokens());
  if (text.statistics.count() < run.context.ranks.count()) {
    refuse("{} ranks need a window of text each, and there are {}; raise --tokens",
           run.context.ranks.count(), text.statistics.count());
  }
  return text;
}

// Adds what the types on offer for a rung imply.
void add_types(const Prepared& run, const Catalog& catalog, const Rung* rung, Workload& load) {
  bool needs_ranges = run.request.target.fp8_cache;
  for (const CostUnit& unit : catalog.table.units) {
    for (const TypeOption& option : unit.options) {
      const Codec& codec = catalog.codec(option);
      load.codebooks |= codec.codebook != nullptr;
      load.floats |= codec.plain.has_value();
      load.new_types |= codec.is_new;
      needs_ranges |= codec.needs_input_range();
    }
  }
  load.calibrates |= run.writes && rung != nullptr && rounds_on_text(run, *rung, needs_ranges);
}

// Gives the most bytes of a size, if that is known.
std::optional<std::int64_t> check_rung(Prepared& run, Rung& rung) {
  const Request& request = run.request;
  if (run.is_weighed(rung) && rung.budget && has_room_for_floats(run, *rung.budget))
    rung.type = run.target->default_menu().back().name;
  if (!run.is_weighed(rung)) {
    Progress unheard;  // a ladder's sizes give their warnings in turn
    const bool quiet = request.is_ladder() && !request.options.dry_run;
    const Plan plan = dictated_plan(run, run.catalog, rung, quiet ? unheard : run.journal);
    add_types(run, plan.catalog, &rung, run.workload);
    if (!request.weighs_types())
      run.forecast.matrices = quantized_matrices(plan.catalog, plan.choice);
    if (!request.is_ladder() && !request.weighs_types() && !request.options.rotate)
      run.only_plan.emplace(plan);
    return plan.record.bytes;
  }
  add_types(run, run.catalog, &rung, run.workload);
  if (!rung.budget) return std::nullopt;
  try {
    check_budget(run.catalog.table, *rung.budget, run.catalog.sizer());
  } catch (const InputError& error) {
    const bool may_lack_types = request.costs && !run.target->last_resorts().empty();
    refuse("--{} {}: {}{}", request.settings.goal, rung.value, error.what(),
           may_lack_types ? "; saved costs may lack the narrowest types, so run `bitwright plan` "
                            "at this size and give its costs to --costs"
                          : "");
  }
  return most_bytes(run.catalog.table, *rung.budget);
}

Workload with_tokens(const Prepared& run, Workload load) {
  const bool scores = weighs_on_text(run);
  const bool in_one_pass = scores && (run.score == Score::Fisher || run.score == Score::Probes);
  const Calibration& all = *run.text;
  load.window = all.statistics.length;
  load.longest = load.window * (all.statistics.continuing.empty() ? 1 : kLongWindow);
  load.rotates = run.request.options.rotate;
  if (load.measures || (scores && run.score == Score::RelativeMse))
    load.statistics = longest_share(run.context.ranks, all.statistics);
  if (run.writes)
    load.check = std::max(longest_share(run.context.ranks, all.check),
                          longest_share(run.context.ranks, all.builtin_check));
  std::int64_t trials = 0;
  for (const CostUnit& unit : run.catalog.table.units) {
    if (in_one_pass) load.menu = std::max<std::int64_t>(load.menu, std::ssize(unit.options));
    trials += std::ssize(unit.options);
  }
  if (load.rotates) load.menu = 2 * std::max<std::int64_t>(load.menu, 1);
  const bool alike = all.statistics.count() == 1 || all.scoring.length == all.statistics.length;
  if (alike && missing_scoring_tokens(run, all.statistics) > 0)
    load.scoring = longest_share(run.context.ranks, all.scoring);
  if (scores && run.score == Score::Kl) load.replays = trials;
  if (scores && run.score == Score::Shapley)
    load.replays = (trials - std::ssize(run.catalog.table.units)) * run.request.method.orders;
  if (load.replays > 0) {
    const CostUnit& largest =
        *std::ranges::max_element(run.catalog.table.units, {}, &CostUnit::parameters);
    load.rounded_copies =
        run.score == Score::Kl ? largest.parameters : 2 * run.weights().parameters();
  }
  if (run.cache_planner) load.replays += run.cache_planner->runs();
  if (load.replays > 0) load.replay = std::max(run.request.method.replay_tokens, load.window);
  return load;
}

NeedOf need_of(const Prepared& run) {
  return [&run](bool frugal) { return run.engine->memory_need(run.context, run.workload, frugal); };
}

// Each size in a walk has its own streams, so a ladder takes as many at once as memory allows. A
// stopped walk can go on only with as many.
void choose_sizes_at_once(Prepared& run) {
  constexpr int kMostSizes = 8;  // more would save little, and a stop would find none finished
  Workload& load = run.workload;
  if (!load.calibrates || run.rungs.size() < 2) return;
  const fs::path note = run.scratch.path() / "sizes-at-once.json";
  const bool resumes = run.context.ranks.all(fs::exists(note));
  const auto fits = [&] {
    return run.context.ranks.all(
        fits_memory(run.context, need_of(run), run.request.options.resources.memory, !resumes));
  };
  load.models_at_once = std::min(resumes ? read_json(note).get<int>() : kMostSizes,
                                 static_cast<int>(run.rungs.size()));
  while (load.models_at_once > 1 && !fits()) --load.models_at_once;
  write_json(note, load.models_at_once);
}

void add_forecast(Prepared& run) {
  const Workload& load = run.workload;
  Forecast& forecast = run.forecast;
  // A quality target may have two files at a time, which are seldom above 8 bits.
  const std::int64_t on_disk =
      forecast.bytes ? *forecast.bytes
                     : most_bytes(run.catalog.table, {Budget::Measure::BitsPerWeight, 16});
  const MemoryNeed memory =
      fit_memory(run.context, need_of(run), load, run.request.options.resources.memory);
  run.context.set_frugal(memory.frugal, run.work);
  forecast.parameters = run.weights().parameters();
  if (run.weighs_any()) forecast.matrices = quantized_matrices(run.catalog, {});
  run.context.spills_to_host = memory.spills_to_host;
  forecast.memory_bytes = memory.bytes;
  forecast.gpu_bytes = memory.gpu_bytes;
  const int ranks = run.context.ranks.count();
  run.engine->forecast(run.context, load, forecast);
  forecast.work_bytes = ranks * (forecast.work_bytes + memory.spilled_bytes);
  forecast.disk_bytes =
      forecast.work_bytes + (run.writes ? on_disk + ranks * forecast.disk_bytes : 0);
}

}  // namespace

Windows first_tokens(Windows windows, std::int64_t tokens) {
  const std::int64_t count =
      std::min(std::max<std::int64_t>(tokens / windows.length, 1), windows.count());
  windows.ids.resize(count * windows.length);
  return windows;
}

bool rounds_on_text(const Prepared& run, const Rung& rung, bool needs_ranges) {
  const Request& request = run.request;
  const bool all_floats = !rung.type.empty() && run.target->codec(rung.type).plain &&
                          !request.has_pins() && request.options.rounding.empty() &&
                          !request.method.fold;
  if (all_floats) return request.target.fp8_cache;
  return request.method.rounding == Rounding::Gptq || needs_ranges;
}

Prepared prepare(Context context, Opened opened) {
  if (context.ranks.count() > 1 && opened.weights().checkpoint() == nullptr)
    refuse("a GGUF source runs in one process; drop mpirun or srun");
  Catalog catalog(opened.weights(), *opened.target);
  Prepared run{std::move(opened), std::move(context), std::move(catalog)};
  const Request& request = run.request;
  run.catalog.table.model = model_name(request.options.model);
  run.catalog.table.format = request.format;
  run.catalog.table.rotated = request.settings.rotate;
  // Until measuring chooses, the header must have room for every rotation.
  for (std::size_t unit = 0; unit < run.catalog.size(); ++unit) {
    if (run.catalog.rotation(unit)) run.catalog.rotated.insert(unit);
  }
  if (request.weighs_types()) {
    offer_menus(run.catalog, *run.target, request, run.journal);
    run.catalog.estimate_overhead();
  }
  run.rungs = sized_rungs(request, *run.engine, run.catalog.table.overhead_bytes, run.journal);
  if (!run.rungs.empty() && run.is_weighed(run.rungs.front()) && run.rungs.front().budget &&
      !request.costs && request.options.types.empty())
    offer_last_resorts(run.catalog, *run.target, run.rungs.front().budget.value_or(Budget{}));

  Workload& load = run.workload;
  add_types(run, run.catalog, nullptr, load);
  for (Rung& rung : run.rungs) {
    if (const std::optional<std::int64_t> bytes = check_rung(run, rung))
      run.forecast.bytes = run.forecast.bytes.value_or(0) + *bytes;
  }
  load.method = request.method;
  load.measures = load.calibrates || (weighs_on_text(run) &&
                                      (run.score == Score::Fisher || run.score == Score::Probes));
  load.stores_words = request.target.format == Format::Gguf;
  load.roundings = run.writes ? static_cast<int>(run.rungs.size()) + (request.quality ? 1 : 0) : 0;
  if (weighs_on_text(run) || load.calibrates || wants_check(run)) {
    const Windows& statistics = run.text.emplace(load_text(run)).statistics;
    run.record.tokens = {.statistics = statistics.tokens(), .seq_len = statistics.length};
    load = with_tokens(run, load);
    if (run.writes && load.new_types && !run.engine->runs_new_types())
      refuse(
          "this size needs Q2_0, which the llama.cpp that checks it lacks; name a newer one with "
          "--llama");
  }
  choose_sizes_at_once(run);
  add_forecast(run);
  return run;
}

}  // namespace bitwright
