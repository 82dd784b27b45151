#pragma once

#include "base/savepoints.h"
#include "pipeline/cache_plan.h"
#include "pipeline/catalog.h"
#include "pipeline/forecast.h"
#include "pipeline/journal.h"
#include "pipeline/measurements.h"
#include "pipeline/output.h"
#include "pipeline/request.h"
#include "round/round_model.h"
#include "text/calibration.h"

namespace bitwright {

/// The stages of one run, in order: prepare, choose, write, verify. Each adds to the record.
class Job {
 public:
  /// `request`, `scratch` and `journal` must outlive the job. Its files go in --work or else in
  /// `scratch`, which it keeps once a later run could go on from them if it `writes`.
  Job(const Request& request, const fs::path& model, const ScratchFolder& scratch, bool writes,
      Journal& journal);

  /// Does all that needs only headers and text, and refuses a run that its memory cannot hold.
  Forecast prepare();

  [[nodiscard]] const fs::path& work() const { return work_parent_; }

  /// Gives every matrix a type, measuring first if there is a budget and no stored costs.
  void choose();
  /// After `choose` for a quality target: the smallest plan that predicts at most this KL.
  void choose_within(double predicted_kl);

  void write(const Output& output);

  /// Reads the written files back and, unless the run was data-free, evaluates them.
  void verify(const Output& output);

  /// For --kv-bits: measures the written model, and adds kv_config.json to it.
  [[nodiscard]] std::optional<std::vector<CacheLayer>> plan_cache(const Output& output);

  /// Whether the tower goes in a file of its own.
  [[nodiscard]] bool writes_projector() const {
    return request_.target.format == Format::Gguf && !source_.tower().empty();
  }

  [[nodiscard]] Record record() const;

 private:
  [[nodiscard]] bool rounds_on_text() const;
  [[nodiscard]] Workload workload();
  [[nodiscard]] FileBytes file_bytes() const;
  [[nodiscard]] std::uint64_t rounding_key(const Assignment& assignment) const;
  void weigh_types();
  void settle(Choice choice);
  void measure();
  void score_by_gradients(std::int64_t thinning);
  [[nodiscard]] bool will_distil(const RoundingPlan& plan);

  const Calibration& text();

  const Request& request_;
  Journal& journal_;
  Source source_;
  std::unique_ptr<Target> target_;
  Catalog catalog_;
  const ScratchFolder& scratch_;
  bool writes_;
  fs::path work_parent_;
  Measurements measurements_;
  Savepoints savepoints_;  // of the rounding under way
  std::optional<Frugality> frugality_;
  std::optional<CachePlanner> cache_planner_;
  std::optional<Calibration> text_;
  Choice choice_;
  Record record_;
};

}  // namespace bitwright
