#include "pipeline/job.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/memory.h"
#include "base/utf8.h"
#include "distil/distil.h"
#include "pipeline/checking.h"
#include "pipeline/goals.h"
#include "pipeline/menus.h"
#include "pipeline/open_source.h"
#include "pipeline/provenance.h"
#include "pipeline/recipes.h"
#include "pipeline/recording.h"
#include "pipeline/scoring.h"
#include "pipeline/scratch.h"
#include "pipeline/work_key.h"
#include "pipeline/writer_sink.h"
#include "plan/recipe.h"
#include "plan/rescoring.h"
#include "report/experts.h"
#include "target/gguf/presets.h"

namespace bitwright {
namespace {

constexpr std::int64_t kQuickPassThinning = 8;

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

/// As many whole windows as hold `tokens`, and at least `least` if there are so many.
Windows first_tokens(Windows windows, std::int64_t tokens, std::int64_t least = 1) {
  const std::int64_t count = std::min(std::max(tokens / windows.length, least), windows.count());
  windows.ids.resize(count * windows.length);
  return windows;
}

/// All but the final check's. Scoring's come last, since rounding has not seen them.
Windows text_to_distil(const Calibration& text) {
  Windows all = text.statistics;
  if (text.scoring.length == all.length)
    all.ids.insert(all.ids.end(), text.scoring.ids.begin(), text.scoring.ids.end());
  return all;
}

std::int64_t longest_share(const Ranks& ranks, const Windows& windows) {
  return Share{0, ranks.count()}.of(windows).tokens();
}

std::int64_t scoring_tokens(const Request& request, Score score) {
  if (request.method.distil) return request.method.scoring_tokens;
  if (!request.weighs_types() || request.costs || score == Score::RelativeMse) return 0;
  return score == Score::Fisher ? request.method.scoring_tokens : request.method.replay_tokens;
}

/// An effort's count suits a model in which each expert sees a quarter of the tokens. Sparser ones
/// get more by the square root, since cold experts can lean on pooled statistics.
std::int64_t extra_tokens(const Experts& experts, std::int64_t tokens) {
  if (experts.count == 0) return 0;
  const double growth = std::max(1.0, std::sqrt(experts.count / (4.0 * experts.used)));
  return std::llround(static_cast<double>(tokens) * (growth - 1));
}

/// A model with no language head has no KL.
Score score_for(const Request& request, const Architecture& model) {
  return request.options.score.empty() && !model.has_head ? Score::RelativeMse : request.score;
}

}  // namespace

Job::Job(Context context, const Request& request, const ModelFolder& model,
         const ScratchFolder& scratch, bool writes, Journal& journal)
    : context_(std::move(context)),
      request_(request),
      journal_(journal),
      origin_(origin_of(request.options, model, journal)),
      source_(open_source(request, model.path)),
      score_(score_for(request, source_.architecture())),
      target_(make_target(source_, credited(request.target, origin_), journal)),
      catalog_(source_, *target_),
      scratch_(scratch),
      writes_(writes),
      work_parent_(request.options.dry_run
                       ? scratch.path()
                       : work_parent(request.options.resources.work, scratch.path())),
      measurements_(context_, work_parent_, [this] { scratch_.set_kept(writes_); }),
      record_{.settings = request.settings} {
  for (const std::string& warning : source_.warnings()) journal.warn(warning);
  catalog_.table.model = model_name(request.options.model);
  catalog_.table.format = request.format;
  if (request.costs && request.costs->selection) {
    refuse("a selection table is planned from without a model; drop MODEL or --costs");
  }
  if (!request.options.vision.empty() && source_.wrapper() == nullptr) {
    journal.warn("this model has no vision tower, so --vision does nothing");
  }
  if (request.quality && !source_.architecture().has_head) {
    refuse("this model has no head, so --{} has nothing to measure", request.settings.goal);
  }
  if (score_ != Score::RelativeMse && !source_.architecture().has_head) {
    refuse("this model has no head, so it has no KL to predict; use --score relative-mse");
  }
  if (const std::optional<double> bits = request.options.kv_bits) {
    cache_planner_.emplace(source_.architecture(), *bits, target_->float_type(kFinalNorm));
  }
  record_tower(source_, *target_, record_, journal);
  if (!writes) return;
  if (model.download_bytes == 0 && !request.options.dry_run)
    origin_.fingerprint = fingerprint_of(source_);
  record_.origin = origin_;
  record_.cache_need = cache_need(request, source_.architecture());
}

FileBytes Job::file_bytes() const {
  return [this](const Choice& choice) { return catalog_.file_bytes(choice); };
}

bool Job::weighs_any() const {
  return rungs_.empty() ||
         std::ranges::any_of(rungs_, [&](const Rung& rung) { return is_weighed(rung); });
}

bool Job::rounds_on_text(const Rung& rung) const {
  const bool all_floats = !rung.type.empty() && target_->codec(rung.type).plain &&
                          request_.pins.empty() && request_.options.rounding.empty() &&
                          !request_.method.fold;
  if (request_.method.rounding == Rounding::Gptq && !all_floats) return true;
  if (all_floats) return request_.target.fp8_cache;
  if (!choice_.empty()) return target_->needs_ranges(catalog_.assignment(choice_));
  // It may, once types are chosen.
  const auto static_inputs = [&](const TypeOption& option) {
    return catalog_.codec(option).inputs == InputKind::Nvfp4;
  };
  return request_.target.fp8_cache ||
         std::ranges::any_of(catalog_.table.units, [&](const CostUnit& unit) {
           return std::ranges::any_of(unit.options, static_inputs);
         });
}

// Only a run shows whether activations that were made for a wider type stay within FP16.
bool Job::wants_check() const {
  const bool narrows = request_.target.dtype == FloatType::F16 &&
                       source_.tensors().at(kEmbedding).type != FloatType::F16;
  return writes_ && (request_.method.rounding == Rounding::Gptq || request_.quality ||
                     cache_planner_ || narrows || !request_.options.check_text.empty());
}

Workload Job::workload() {
  const bool scores = weighs_any() && !request_.costs;
  const auto on_text = [&](const Rung& rung) { return rounds_on_text(rung); };
  const bool by_gradients = scores && score_ == Score::Fisher;
  Workload load{.method = request_.method,
                .calibrates = writes_ && std::ranges::any_of(rungs_, on_text)};
  load.measures = by_gradients || load.calibrates;
  load.stores_words = request_.target.format == Format::Gguf;
  load.roundings = writes_ ? static_cast<int>(rungs_.size()) + (request_.quality ? 1 : 0) : 0;
  for (const CostUnit& unit : catalog_.table.units) {
    for (const TypeOption& option : unit.options) {
      load.codebooks |= catalog_.codec(option).codebook != nullptr;
      load.floats |= catalog_.codec(option).plain.has_value();
    }
  }
  load.floats |= std::ranges::any_of(rungs_, [](const Rung& rung) { return !rung.type.empty(); });
  if (!scores && !load.calibrates && !wants_check()) return load;

  const Calibration& all = text();
  load.window = all.statistics.length;
  if (load.measures || (scores && score_ == Score::RelativeMse))
    load.statistics = longest_share(context_.ranks, all.statistics);
  if (writes_)
    load.check = std::max(longest_share(context_.ranks, all.check),
                          longest_share(context_.ranks, all.builtin_check));
  if (load.calibrates && request_.method.distil) load.distilled = text_to_distil(all).tokens();
  std::int64_t trials = 0;
  for (const CostUnit& unit : catalog_.table.units) {
    if (by_gradients) load.menu = std::max<std::int64_t>(load.menu, std::ssize(unit.options));
    trials += std::ssize(unit.options);
  }
  if (by_gradients) load.scoring = longest_share(context_.ranks, all.scoring);
  if (scores && score_ == Score::Kl) load.replays = trials;
  if (scores && score_ == Score::Shapley)
    load.replays = (trials - std::ssize(catalog_.table.units)) * request_.method.orders;
  if (load.replays > 0) {
    const CostUnit& largest =
        *std::ranges::max_element(catalog_.table.units, {}, &CostUnit::parameters);
    load.rounded_copies = score_ == Score::Kl ? largest.parameters : 2 * source_.parameters();
  }
  if (cache_planner_) load.replays += cache_planner_->runs();
  if (load.replays > 0) load.replay = std::max(request_.method.replay_tokens, load.window);
  return load;
}

bool Job::has_room_for_floats(const Budget& budget) const {
  if (!writes_ || request_.costs || !request_.options.types.empty() || !request_.pins.empty() ||
      budget.measure == Budget::Measure::NominalBits)
    return false;
  const Codec floats = target_->default_menu().back();
  Assignment assignment;
  for (const auto& [role, tensor] : source_.tensors()) {
    if (is_matrix(role)) assignment.emplace(role, floats);
  }
  const std::int64_t bytes = target_->file_bytes(assignment);
  return budget.amount >= (budget.measure == Budget::Measure::Bytes
                               ? static_cast<double>(bytes)
                               : bits_per_weight(catalog_.table, bytes));
}

// Gives the most bytes of each size.
std::vector<std::int64_t> Job::check_rungs() {
  if (request_.weighs_types()) {
    offer_menus(catalog_, *target_, request_, journal_);
    catalog_.estimate_overhead();
  }
  rungs_ = sized_rungs(request_, source_, catalog_.table.overhead_bytes, journal_);
  Progress unheard;  // a ladder's sizes give their warnings in turn
  std::vector<std::int64_t> sizes;
  for (Rung& rung : rungs_) {
    if (is_weighed(rung) && rung.budget && has_room_for_floats(*rung.budget))
      rung.type = target_->default_menu().back().name;
    if (!is_weighed(rung)) {
      rung_ = rung;
      follow_recipe(request_.is_ladder() && !request_.options.dry_run ? unheard : journal_);
      sizes.push_back(record_.bytes);
      restore_menus();
    } else if (rung.budget) {
      try {
        check_budget(catalog_.table, *rung.budget, file_bytes());
      } catch (const InputError& error) {
        refuse("--{} {}: {}", request_.settings.goal, rung.value, error.what());
      }
      sizes.push_back(most_bytes(catalog_.table, *rung.budget));
    }
  }
  return sizes;
}

void Job::follow_recipe(Progress& progress) {
  if (request_.weighs_types() && !menus_) menus_ = catalog_.table;
  Choice choice = choose_fixed(catalog_, *target_, request_, rung_, progress);
  if (menus_) catalog_.table.score.reset();
  if (request_.costs && rung_.type.empty())
    adopt_costs(catalog_.table, request_.costs->table, progress);
  settle(std::move(choice));
}

void Job::restore_menus() {
  if (!menus_) return;
  catalog_.table = *std::exchange(menus_, std::nullopt);
  choice_.clear();
}

Forecast Job::prepare() {
  Forecast forecast{.parameters = source_.parameters()};
  const std::vector<std::int64_t> sizes = check_rungs();
  if (!sizes.empty()) forecast.bytes = std::reduce(sizes.begin(), sizes.end());
  // A quality target may have two files at a time, which are seldom above 8 bits.
  const std::int64_t on_disk =
      forecast.bytes.value_or(most_bytes(catalog_.table, {Budget::Measure::BitsPerWeight, 16}));

  const Workload load = workload();
  const MemoryNeed memory = fit_memory(context_, source_, load, request_.options.resources.memory);
  context_.set_frugal(memory.frugal, work_parent_);
  forecast.matrices =
      weighs_any() || !request_.weighs_types() ? quantized_matrices(catalog_, choice_) : 0;
  forecast.memory_bytes = memory.bytes;
  const int ranks = context_.ranks.count();
  forecast.work_bytes = ranks * (work_bytes(source_, load) + memory.spilled_bytes);
  forecast.disk_bytes =
      forecast.work_bytes +
      (writes_ ? on_disk + held_bytes(source_, load) + ranks * savepoint_bytes(source_, load) : 0);
  forecast.seconds = forecast_seconds(source_, load, memory.frugal);
  return forecast;
}

// Stored costs may be from other text, so the pass that rounding will need anyway is asked too.
LoudMatrices Job::loud_matrices() {
  if (request_.costs) {
    if (!writes_ || request_.method.rounding != Rounding::Gptq) return {};
    gather_statistics();
  }
  return measurements_.taken() ? read_loud_matrices(measurements_.folder())
                               : find_loud_matrices(context_, source_, text().statistics, journal_);
}

void Job::gather_statistics() {
  if (!measurements_.taken())
    measurements_.take(source_, {}, text().statistics, {}, request_.method, journal_);
}

const CostTable& Job::costs() {
  restore_menus();
  if (std::exchange(weighed_, true)) return catalog_.table;
  cost_lossless_options(catalog_);
  if (request_.costs) {
    adopt_costs(catalog_.table, request_.costs->table, journal_);
  } else {
    measure();
  }
  drop_unusable_options(catalog_.table);
  if (request_.target.format == Format::Gguf && may_overflow(catalog_))
    drop_overflowing_options(catalog_, loud_matrices(), journal_);
  catalog_.estimate_overhead();
  return catalog_.table;
}

void Job::choose(std::size_t rung) {
  rung_ = rungs_.at(rung);
  record_.settings.goal_value = rung_.value;
  if (weighs_any()) costs();
  if (!common_warnings_) common_warnings_ = journal_.warnings().size();
  journal_.keep_warnings(*common_warnings_);
  if (is_weighed(rung_)) {
    settle(choose_by_costs(catalog_.table, request_, rung_, file_bytes(), journal_));
  } else if (request_.is_ladder() || request_.weighs_types()) {
    follow_recipe(journal_);
  }
}

void Job::choose_within(double predicted_kl) {
  settle(smallest_within(catalog_.table, predicted_kl, request_.solver));
}

void Job::settle(Choice choice) {
  choice_ = std::move(choice);
  catalog_.estimate_overhead();
  record_choice(*target_, catalog_, choice_, record_);
  if (request_.target.format != Format::Gguf) return;
  const gguf::Preset* asked = rung_.preset.empty() ? nullptr : &gguf::find_preset(rung_.preset);
  record_.preset.reset();
  if (const gguf::Preset* tag = gguf::tag_of(source_, catalog_.assignment(choice_), asked))
    record_.preset = tag->name;
}

std::string Job::size_name() const {
  return fmt::format("{}-{:.2f}bpw{}", file_stem(request_.target.model_name),
                     bits_per_weight(catalog_.table, record_.bytes),
                     record_.preset ? "-" + *record_.preset : "");
}

// Scores the options that have no cost yet, on one part in `thinning` of the text.
void Job::score_by_gradients(std::int64_t thinning) {
  const auto part = [&](const Windows& all) {
    return first_tokens(all, all.tokens() / thinning, context_.ranks.count());
  };
  Method method = request_.method;
  if (thinning > 1) {
    const Method fast = method_for(Effort::Fast);
    method.sampled_rows = fast.sampled_rows;
    method.row_block = fast.row_block;
  }
  cost_by_damage(catalog_,
                 measurements_.take(source_, unscored_menus(catalog_), part(text().statistics),
                                    part(text().scoring), method, journal_));
}

void Job::measure() {
  catalog_.table.score = score_name(score_);
  if (score_ == Score::RelativeMse) {
    cost_by_output_error(catalog_, measure_output_error(context_, source_, unscored_menus(catalog_),
                                                        text().statistics, journal_));
    return;
  }
  const Windows& all = text().scoring;
  if (score_ == Score::Fisher) {
    record_.tokens.scoring = all.tokens();
    // A second pass looks near one plan, so it serves one size.
    if (!request_.method.rescore || rungs_.size() != 1) return score_by_gradients(1);
    score_by_gradients(kQuickPassThinning);
    drop_unusable_options(catalog_.table);
    Progress unheard;  // the final plan gives the warnings
    const Choice first = choose_by_costs(catalog_.table, request_, rung_, file_bytes(), unheard);
    return rescore_near(catalog_.table, first, [&] { score_by_gradients(1); });
  }
  const Windows scoring = first_tokens(all, request_.method.replay_tokens + all.length - 1);
  record_.tokens.scoring = scoring.tokens();
  const ScratchFolder scratch(work_parent_);
  // A unit's KL stands alone, so ranks take turns. An order of Shapley's needs every unit.
  const bool alone = score_ == Score::Kl;
  const auto score = alone ? measure_kl : measure_shapley;
  cost_by_trials(catalog_, score_among_ranks(context_.ranks, unscored_trials(catalog_),
                                             alone ? context_.ranks.count() : 1,
                                             [&](const std::vector<Trial>& own) {
                                               return score(context_, source_, own, scoring,
                                                            request_.method, scratch.path(),
                                                            journal_);
                                             }));
}

const Calibration& Job::text() {
  if (text_) return *text_;
  const Tokenizer tokenizer(source_.folder());
  const Method& method = request_.method;

  const std::int64_t extra = extra_tokens(source_.architecture().experts, method.statistics_tokens);
  const Calibration& text = text_.emplace(
      load_calibration(tokenizer,
                       {.files = request_.options.calibration,
                        .statistics_tokens = method.statistics_tokens,
                        .scoring_tokens = scoring_tokens(request_, score_),
                        .check_tokens = method.check_tokens,
                        .length = window_length(source_, request_.options.seq_len, journal_),
                        .seed = method.seed,
                        .extra_tokens = request_.options.tokens ? 0 : extra,
                        .column = request_.options.column,
                        .check_file = request_.options.check_text},
                       journal_));
  for (const Windows* part : {&text.statistics, &text.scoring, &text.check, &text.builtin_check}) {
    check_token_ids(source_, tokenizer, *part);
  }
  if (text.statistics.count() < context_.ranks.count()) {
    refuse("{} ranks need a window of text each, and there are {}; raise --tokens",
           context_.ranks.count(), text.statistics.count());
  }
  record_.tokens = {.statistics = text.statistics.tokens(), .seq_len = text.statistics.length};
  return text;
}

std::uint64_t Job::key() {
  if (rounds_on_text(rung_)) gather_statistics();
  Json types = Json::array();
  for (const auto& [role, codec] : catalog_.assignment(choice_)) types.push_back(codec.name);
  const TargetOptions& target = request_.target;
  return work_key(context_, source_, request_.method,
                  {types,
                   measurements_.key(),
                   text_ ? Json(text_->check.ids) : Json(),
                   record_.bytes,
                   target_->plain_config(),
                   target.format,
                   target.file_name,
                   target.runtime,
                   target.tensor_parallel,
                   target.fp8_cache,
                   target.vision,
                   target.shard_bytes.value_or(0),
                   request_.method.distil,
                   size_name(),
                   request_.options.kv_bits.value_or(0),
                   request_.chat_template,
                   origin_.repository.value_or(""),
                   origin_.fields,
                   target.model_name,
                   request_.options.repo,
                   request_.options.quantized_by});
}

bool Job::will_distil(const RoundingPlan& plan) {
  if (!request_.method.distil || !rounds_on_text(rung_)) return false;
  const std::string_view obstacle =
      obstacle_to_distilling(source_.architecture(), plan, text_to_distil(text()));
  if (!obstacle.empty()) journal_.warn(fmt::format("there is no distillation, since {}", obstacle));
  return obstacle.empty();
}

// A later size or rounding finds this run's own savepoint of the one before, which is no news.
void Job::open_savepoints(const Output& output, std::uint64_t key, Savepoints::Fill fill) {
  const fs::path folder = scratch_.path() / "rounding";
  const bool first = !std::exchange(wrote_, true) && rung_.value == rungs_.front().value;
  const bool left = first && fs::exists(folder);
  savepoints_ = Savepoints(folder, key, std::move(fill), context_.ranks);
  if (const auto& saved = savepoints_.found();
      saved && !output.return_to(saved->values.at("files"))) {
    savepoints_.clear();
    journal_.note("the rounding that an earlier run saved has lost a file; rounding again");
  } else if (left && !saved) {
    journal_.note(fmt::format("the rounding that an earlier run saved cannot be used, since {}",
                              why_unusable(context_, scratch_.path())));
  }
  mark_conditions(context_, scratch_.path());
}

void Job::write(const Output& output) {
  const RoundingPlan plan{.codecs = catalog_.assignment(choice_), .units = target_->scale_sets()};
  const Method& method = request_.method;
  const QuantizeOptions& options = request_.options;
  const bool on_text = rounds_on_text(rung_);
  const std::uint64_t rounding_key = key();
  const bool uses_text = text_ && (on_text || is_weighed(rung_) || cache_planner_);
  record_.tokens.statistics = uses_text ? text_->statistics.tokens() : 0;
  if (!uses_text && method.rounding != Rounding::Gptq &&
      (!options.calibration.empty() || options.tokens || (options.seq_len && !text_) ||
       method.rescore)) {
    journal_.warn("this run uses no text; add --rounding gptq to calibrate");
  }

  release_freed_memory();
  std::optional<WriterSink> sink;
  std::optional<HeldModel> held;  // stands before the sink until it is distilled
  const fs::path held_folder = scratch_.path() / "held";
  open_savepoints(output, rounding_key, [&](Json& values, const fs::path&) {
    if (held) held->sync();
    values["sink"] = sink->save();
    values["files"] = output.sizes();
    values["warnings"] = journal_.warnings();
    scratch_.set_kept(true);
  });
  if (!savepoints_.found()) {
    output.clear();
    fs::remove_all(held_folder);
  }
  const Destination destination{.folder = output.folder(),
                                .file_name = output.is_file() ? "" : size_name() + ".gguf",
                                .preset = record_.preset.value_or("")};
  const std::unique_ptr<Writer> writer = context_.ranks.leads()
                                             ? target_->create(destination, plan.codecs)
                                             : std::make_unique<NoWriter>();
  sink.emplace(*target_, *writer);
  TensorSink* first_sink = &*sink;
  if (will_distil(plan) && context_.ranks.leads())
    first_sink = &held.emplace(source_, plan, held_folder, *sink);
  if (const auto& saved = savepoints_.found()) {
    journal_.note(
        fmt::format("resuming the rounding after layer {}", saved->values.at("done").get<int>()));
    sink->restore(saved->values.at("sink"));
    for (const std::string warning : saved->values.at("warnings")) journal_.warn(warning);
  }
  const RoundingReport report =
      on_text ? round_calibrated(context_, source_, plan, text().statistics, text().check, method,
                                 measurements_.folder(), *first_sink, savepoints_, journal_)
              : RoundingReport{round_data_free(context_, source_, plan, method.rounding, *sink,
                                               savepoints_, journal_)};
  const std::vector<double> layer_seconds = journal_.layer_seconds();
  record_.distillation.reset();
  if (held) {
    const Windows windows = text_to_distil(text());
    const auto [before, after] =
        distil(context_, *held, report.weights, windows, method.seed, journal_);
    record_.distillation = {.tokens = windows.tokens(), .kl_before = before, .kl_after = after};
  }
  writer->finish();
  context_.ranks.wait();
  if (!context_.ranks.leads()) return;
  if (record_.is_gguf()) record_.file = as_utf8(find_gguf(output.staged()).value_or("").filename());
  record_rounding(catalog_, report, layer_seconds, record_);
  if (!record_.experts) return;
  if (const auto warning = cold_experts_warning(*record_.experts, record_.tokens.statistics)) {
    journal_.warn(*warning);
  }
}

void Job::verify(const Output& output) {
  const std::array models{open_for_check(output.staged(), source_)};
  const std::uintmax_t apart =
      writes_projector()
          ? fs::file_size(projector_path(output.folder() / request_.target.file_name))
          : 0;
  const std::int64_t written = models[0].weights->bytes() + static_cast<std::int64_t>(apart);
  if (written != record_.bytes)
    fail("wrote {} bytes of weights, but planned {}", written, record_.bytes);
  if (text_) {
    release_freed_memory();
    record_.evaluation = evaluate_stored(context_, source_, models, text_->check, journal_).front();
    record_.tokens.check = text_->check.tokens();
    if (const Windows& builtin = text_->builtin_check; builtin.tokens() > 0)
      record_.builtin_evaluation =
          evaluate_stored(context_, source_, models, builtin, journal_).front();
  }
  context_.ranks.wait();
  if (request_.quality) savepoints_.clear();  // another rounding's files may take these ones' place
}

void Job::plan_cache(const Output& output) {
  if (!cache_planner_) return;
  const Windows windows = first_tokens(text().statistics, request_.method.replay_tokens);
  const auto model = open_stored_model(output.staged(), source_);
  record_.cache = cache_planner_->plan(context_, *model, windows, work_parent_, journal_);
  write_cache_config(output.folder(), *record_.cache);
}

Record Job::record() const {
  Record record = record_;
  record.warnings = journal_.warnings();
  return record;
}

}  // namespace bitwright
