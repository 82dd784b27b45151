#include "pipeline/job.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "pipeline/checking.h"
#include "pipeline/menus.h"
#include "pipeline/recipes.h"
#include "pipeline/recording.h"
#include "pipeline/scoring.h"
#include "pipeline/scratch.h"
#include "report/experts.h"

namespace bitwright {
namespace {

class WriterSink final : public TensorSink {
 public:
  WriterSink(const Target& target, Writer& writer) : target_(target), writer_(writer) {}

  [[nodiscard]] FloatType float_type(Role role) const override { return target_.float_type(role); }
  [[nodiscard]] float stored_centre(Role role) const override {
    return target_.stored_centre(role);
  }
  void write_rows(Role role, std::int64_t first_row, const Quantized& rows) override {
    writer_.write_rows(role, first_row, rows);
  }
  void write_floats(Role role, std::span<const float> values) override {
    writer_.write_floats(role, values);
  }
  void write_input_range(Role role, float largest) override {
    writer_.write_input_range(role, largest);
  }
  void write_cache_range(int layer, float largest_key, float largest_value) override {
    writer_.write_cache_range(layer, largest_key, largest_value);
  }

 private:
  const Target& target_;
  Writer& writer_;
};

/// As many whole windows as hold `tokens`, and at least one.
Windows first_tokens(Windows windows, std::int64_t tokens) {
  const std::int64_t count = std::clamp<std::int64_t>(tokens / windows.length, 1, windows.count());
  windows.ids.resize(count * windows.length);
  return windows;
}

std::int64_t scoring_tokens(const Request& request) {
  if (!request.weighs_types() || request.costs || request.score == Score::RelativeMse) return 0;
  return request.score == Score::Fisher ? request.method.scoring_tokens
                                        : request.method.replay_tokens;
}

/// An effort's count suits a model in which each expert sees a quarter of the tokens. Sparser ones
/// get more by the square root, since cold experts can lean on pooled statistics.
std::int64_t extra_tokens(const Experts& experts, std::int64_t tokens) {
  if (experts.count == 0) return 0;
  const double growth = std::max(1.0, std::sqrt(experts.count / (4.0 * experts.used)));
  return std::llround(static_cast<double>(tokens) * (growth - 1));
}

}  // namespace

Job::Job(const Request& request, const fs::path& model, const fs::path& work_parent,
         Journal& journal)
    : request_(request),
      journal_(journal),
      source_(model, source_options(request.target)),
      target_(make_target(source_, request.target, journal)),
      catalog_(source_, *target_),
      measurements_(work_parent, !request.options.resources.work.empty()),
      work_parent_(work_parent),
      record_{.settings = request.settings} {
  for (const std::string& warning : source_.warnings()) journal.warn(warning);
  catalog_.table.model = request.target.model_name;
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
  if (const std::optional<double> bits = request.options.kv_bits) {
    cache_planner_.emplace(source_.architecture(), *bits, target_->float_type(kFinalNorm));
  }
  record_tower(source_, *target_, record_, journal);
}

void Job::choose() {
  if (!request_.weighs_types()) {
    Choice choice = choose_fixed(catalog_, *target_, request_, journal_);
    if (request_.costs) adopt_costs(catalog_.table, request_.costs->table, journal_);
    return settle(std::move(choice));
  }
  const FileBytes file_bytes = [&](const Choice& choice) { return catalog_.file_bytes(choice); };
  offer_menus(catalog_, *target_, request_, journal_);
  if (request_.budget) check_budget(catalog_.table, *request_.budget, file_bytes);
  weigh_types();
  settle(choose_by_costs(catalog_.table, request_, file_bytes, journal_));
}

void Job::choose_within(double predicted_kl) {
  settle(smallest_within(catalog_.table, predicted_kl, request_.solver));
}

void Job::settle(Choice choice) {
  choice_ = std::move(choice);
  catalog_.estimate_overhead();
  record_choice(*target_, catalog_, choice_, record_);
}

void Job::weigh_types() {
  cost_lossless_options(catalog_);
  if (request_.costs) {
    adopt_costs(catalog_.table, request_.costs->table, journal_);
  } else {
    measure();
  }
  drop_unusable_options(catalog_.table);
}

void Job::measure() {
  catalog_.table.score = score_name(request_.score);
  const Menus menus = unscored_menus(catalog_);
  if (request_.score == Score::RelativeMse) {
    cost_by_output_error(catalog_,
                         measure_output_error(source_, menus, text().statistics, journal_));
    return;
  }
  if (!source_.architecture().has_head) {
    refuse("this model has no head, so it has no KL to predict; use --score relative-mse");
  }
  const Windows& scoring = text().scoring;
  record_.tokens.scoring = scoring.tokens();
  if (request_.score == Score::Fisher) {
    cost_by_damage(catalog_, measurements_.take(source_, menus, text().statistics, scoring,
                                                request_.method, journal_));
    return;
  }
  const ScratchFolder scratch(work_parent_);
  const auto score = request_.score == Score::Kl ? measure_kl : measure_shapley;
  cost_by_trials(catalog_, score(source_, unscored_trials(catalog_), scoring, request_.method,
                                 scratch.path(), journal_));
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
                        .scoring_tokens = scoring_tokens(request_),
                        .check_tokens = method.check_tokens,
                        .length = window_length(source_, request_.options.seq_len, journal_),
                        .seed = method.seed,
                        .extra_tokens = request_.options.tokens ? 0 : extra},
                       journal_));
  for (const Windows* part : {&text.statistics, &text.scoring, &text.check}) {
    check_token_ids(source_, tokenizer, *part);
  }
  record_.tokens = {.statistics = text.statistics.tokens(), .seq_len = text.statistics.length};
  return text;
}

void Job::write(const Output& output) {
  const RoundingPlan plan{.codecs = catalog_.assignment(choice_), .units = target_->scale_sets()};
  const std::unique_ptr<Writer> writer = target_->create(output.folder(), plan.codecs);
  WriterSink sink(*target_, *writer);
  const RoundingReport report = round(plan, sink);
  writer->finish();
  record_rounding(catalog_, report, journal_.layer_seconds(), record_);
  if (!record_.experts) return;
  if (const auto warning = cold_experts_warning(*record_.experts, record_.tokens.statistics)) {
    journal_.warn(*warning);
  }
}

RoundingReport Job::round(const RoundingPlan& plan, TensorSink& sink) {
  const Method& method = request_.method;
  if (method.rounding != Rounding::Gptq && !target_->needs_ranges(plan.codecs)) {
    const QuantizeOptions& options = request_.options;
    if (!text_ && !cache_planner_ && !request_.quality &&
        (!options.calibration.empty() || options.tokens || options.seq_len)) {
      journal_.warn("this run uses no text; add --rounding gptq to calibrate");
    }
    return {.weights = round_data_free(source_, plan, method.rounding, sink, journal_)};
  }
  if (!measurements_.taken()) {
    measurements_.take(source_, {}, text().statistics, {}, method, journal_);
  }
  return round_calibrated(source_, plan, text().statistics, text().check, method,
                          measurements_.folder(), sink, journal_);
}

void Job::verify(const Output& output) {
  const std::array models{open_stored_model(output.staged(), source_)};
  const std::uintmax_t apart =
      writes_projector()
          ? fs::file_size(projector_path(output.folder() / request_.target.file_name))
          : 0;
  const std::int64_t written = models[0]->bytes() + static_cast<std::int64_t>(apart);
  if (written != record_.bytes)
    fail("wrote {} bytes of weights, but planned {}", written, record_.bytes);
  if (!text_ && !request_.quality) return;
  record_.evaluation = evaluate_stored(source_, models, text().check, journal_).front();
  record_.tokens.check = text().check.tokens();
}

std::optional<std::vector<CacheLayer>> Job::plan_cache(const Output& output) {
  if (!cache_planner_) return std::nullopt;
  const Windows windows = first_tokens(text().statistics, request_.method.replay_tokens);
  const auto model = open_stored_model(output.staged(), source_);
  std::vector<CacheLayer> layers = cache_planner_->plan(*model, windows, work_parent_, journal_);
  write_cache_config(output.folder(), layers);
  return layers;
}

Record Job::record() const {
  Record record = record_;
  record.warnings = journal_.warnings();
  return record;
}

}  // namespace bitwright
