#include "pipeline/job.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "pipeline/checking.h"
#include "pipeline/menus.h"
#include "pipeline/recipes.h"
#include "pipeline/scoring.h"
#include "report/experts.h"

namespace bitwright {
namespace {

class WriterSink final : public TensorSink {
 public:
  WriterSink(const Target& target, Writer& writer) : target_(target), writer_(writer) {}

  [[nodiscard]] FloatType float_type(Role role) const override { return target_.float_type(role); }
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

std::vector<MatrixRecord> matrix_records(const Source& source, const Target& target,
                                         const Catalog& catalog, const Choice& choice,
                                         const WeightErrors& errors) {
  std::vector<MatrixRecord> records;
  for (std::size_t index = 0; index < catalog.size(); ++index) {
    const CostUnit& unit = catalog.table.units[index];
    const TypeOption& option = unit.options[choice[index]];
    for (std::size_t member = 0; member < unit.members.size(); ++member) {
      const Role role = catalog.roles(index)[member];
      const WeightError& error = errors.at(role);
      records.push_back({.name = unit.members[member],
                         .role = to_string(role),
                         .duty = std::string(duty_name(duty_of(source.architecture(), role))),
                         .unit = unit.name,
                         .type = option.type,
                         .rows = source.shape(role).rows,
                         .cols = source.shape(role).cols,
                         .bytes = target.matrix_bytes(role, catalog.codec(option)),
                         .unit_cost = option.cost,
                         .source_energy = error.source,
                         .decoded_energy = error.decoded,
                         .error_energy = error.error});
    }
  }
  return records;
}

ExpertSums expert_sums(const ExpertText& text) {
  const auto sums = [](const ExpertErrors& errors) {
    return OutputSums{.output = errors.output, .shipped = errors.shipped, .plain = errors.plain};
  };
  return {.gate_up = sums(text.gate_up), .down = sums(text.down)};
}

std::vector<ExpertLayer> expert_layers(const RoundingReport& report,
                                       const std::vector<double>& seconds) {
  std::vector<ExpertLayer> layers;
  layers.reserve(report.experts.size());
  for (const auto& [layer, experts] : report.experts) {
    layers.push_back({.layer = layer,
                      .tokens = experts.tokens,
                      .calibration = expert_sums(experts.calibration),
                      .held_out = expert_sums(experts.held_out),
                      .seconds = std::round(seconds.at(layer) * 1000) / 1000});
  }
  return layers;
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
      record_{.settings = request.settings} {
  for (const std::string& warning : source_.warnings()) journal.warn(warning);
  catalog_.table.model = request.target.model_name;
  catalog_.table.format = request.format;
  if (request.costs && request.costs->selection) {
    refuse("a selection table is planned from without a model; drop MODEL or --costs");
  }
}

void Job::choose() {
  if (request_.budget) {
    choice_ = spend(*request_.budget);
  } else {
    choice_ = choose_fixed(catalog_, *target_, request_, journal_);
    if (request_.costs) adopt_costs(catalog_.table, request_.costs->table, journal_);
  }
  catalog_.estimate_overhead();
  record_.costs = catalog_.table;
  record_.plan = make_plan(catalog_.table, choice_);
  record_.bytes = catalog_.file_bytes(choice_);
}

Choice Job::spend(const Budget& budget) {
  const FileBytes file_bytes = [&](const Choice& choice) { return catalog_.file_bytes(choice); };
  offer_menus(catalog_, *target_, request_, journal_);
  check_budget(catalog_.table, budget, file_bytes);
  cost_lossless_options(catalog_);
  if (request_.costs) {
    adopt_costs(catalog_.table, request_.costs->table, journal_);
  } else {
    measure();
  }
  drop_unusable_options(catalog_.table);
  return spend_budget(catalog_.table, budget, request_.solver, file_bytes, journal_);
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
  cost_by_damage(catalog_, measurements_.take(source_, menus, text().statistics, scoring,
                                              request_.method, journal_));
  record_.tokens.scoring = scoring.tokens();
}

const Calibration& Job::text() {
  if (text_) return *text_;
  const Tokenizer tokenizer(source_.folder());
  const Method& method = request_.method;
  const bool scores = request_.budget && !request_.costs && request_.score == Score::Fisher;
  const std::int64_t extra = extra_tokens(source_.architecture().experts, method.statistics_tokens);
  const Calibration& text = text_.emplace(
      load_calibration(tokenizer,
                       {.files = request_.options.calibration,
                        .statistics_tokens = method.statistics_tokens,
                        .scoring_tokens = scores ? method.scoring_tokens : 0,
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
  record_.tensors = matrix_records(source_, *target_, catalog_, choice_, report.weights);
  if (report.experts.empty()) return;
  record_.experts = expert_layers(report, journal_.layer_seconds());
  if (const auto warning = cold_experts_warning(*record_.experts, record_.tokens.statistics)) {
    journal_.warn(*warning);
  }
}

RoundingReport Job::round(const RoundingPlan& plan, TensorSink& sink) {
  const Method& method = request_.method;
  if (method.rounding != Rounding::Gptq && !target_->needs_ranges(plan.codecs)) {
    const QuantizeOptions& options = request_.options;
    if (!text_ && (!options.calibration.empty() || options.tokens || options.seq_len)) {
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
  if (models[0]->bytes() != record_.bytes) {
    fail("wrote {} bytes of weights, but planned {}", models[0]->bytes(), record_.bytes);
  }
  if (!text_) return;
  record_.evaluation = evaluate_stored(source_, models, text_->check, journal_).front();
  record_.tokens.check = text_->check.tokens();
}

Record Job::record() const {
  Record record = record_;
  record.warnings = journal_.warnings();
  return record;
}

}  // namespace bitwright
