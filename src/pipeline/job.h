#pragma once

#include "base/savepoints.h"
#include "pipeline/cache_plan.h"
#include "pipeline/catalog.h"
#include "pipeline/forecast.h"
#include "pipeline/journal.h"
#include "pipeline/measurements.h"
#include "pipeline/model_folder.h"
#include "pipeline/output.h"
#include "pipeline/request.h"
#include "round/round_model.h"
#include "text/calibration.h"

namespace bitwright {

/// The stages of one run, in order: prepare, and then for each size choose, write and verify. Each
/// adds to the record.
class Job {
 public:
  /// `request`, `scratch` and `journal` must outlive the job. Its files go in --work or else in
  /// `scratch`, which it keeps once a later run could go on from them if it `writes`.
  Job(Context context, const Request& request, const ModelFolder& model,
      const ScratchFolder& scratch, bool writes, Journal& journal);

  /// Does all that needs only headers and text, and refuses a run that its memory cannot hold.
  Forecast prepare();

  [[nodiscard]] const fs::path& work() const { return work_parent_; }

  /// How many sizes there are to make, after `prepare`.
  [[nodiscard]] std::size_t rungs() const { return rungs_.size(); }

  /// What each type would cost each unit. The first call measures, unless the costs are stored.
  const CostTable& costs();

  /// Gives every matrix a type for one of the sizes, which count from the smallest.
  void choose(std::size_t rung);
  /// After `choose` for a quality target: the smallest plan that predicts at most this KL.
  void choose_within(double predicted_kl);

  /// Of the chosen size: "Model-4.52bpw", and in GGUF a preset's name after that, if one fits.
  [[nodiscard]] std::string size_name() const;

  /// Names all that the files of the chosen size depend on. Measures first, if rounding needs it.
  [[nodiscard]] std::uint64_t key();

  void write(const Output& output);

  /// Reads the written files back and, unless the run was data-free, evaluates them.
  void verify(const Output& output);

  /// For --kv-bits: measures the written model, and adds kv_config.json to it.
  void plan_cache(const Output& output);

  /// Whether the tower goes in a file of its own.
  [[nodiscard]] bool writes_projector() const {
    return request_.target.format == Format::Gguf && !source_.tower().empty();
  }

  [[nodiscard]] Record record() const;

 private:
  [[nodiscard]] bool is_weighed(const Rung& rung) const {
    return request_.weighs_types() && rung.type.empty();
  }
  [[nodiscard]] bool weighs_any() const;
  [[nodiscard]] bool rounds_on_text(const Rung& rung) const;
  [[nodiscard]] bool wants_check() const;
  [[nodiscard]] Workload workload();
  [[nodiscard]] FileBytes file_bytes() const;
  [[nodiscard]] std::vector<std::int64_t> check_rungs();
  [[nodiscard]] bool has_room_for_floats(const Budget& budget) const;
  void follow_recipe(Progress& progress);
  void restore_menus();
  void open_savepoints(const Output& output, std::uint64_t key, Savepoints::Fill fill);
  void settle(Choice choice);
  void measure();
  void gather_statistics();
  [[nodiscard]] LoudMatrices loud_matrices();
  void score_by_gradients(std::int64_t thinning);
  [[nodiscard]] bool will_distil(const RoundingPlan& plan);

  const Calibration& text();

  Context context_;
  const Request& request_;
  Journal& journal_;
  Origin origin_;
  Source source_;
  Score score_;
  std::unique_ptr<Target> target_;
  Catalog catalog_;
  std::optional<CostTable> menus_;  // the catalog's table, while a recipe's is in its place
  const ScratchFolder& scratch_;
  bool writes_;
  fs::path work_parent_;
  Measurements measurements_;
  Savepoints savepoints_;  // of the rounding under way
  std::optional<CachePlanner> cache_planner_;
  std::optional<Calibration> text_;
  std::vector<Rung> rungs_;
  Rung rung_;  // the one under way
  bool weighed_ = false;
  bool wrote_ = false;
  std::optional<std::size_t> common_warnings_;  // so many came before any size was chosen
  Choice choice_;
  Record record_;
};

}  // namespace bitwright
