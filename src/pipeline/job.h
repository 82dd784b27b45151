#pragma once

#include "pipeline/catalog.h"
#include "pipeline/journal.h"
#include "pipeline/measurements.h"
#include "pipeline/output.h"
#include "pipeline/request.h"
#include "round/round_model.h"
#include "text/calibration.h"

namespace bitwright {

/// The stages of one run, in order: choose, write, verify. Each adds to the record.
class Job {
 public:
  /// `request` and `journal` must outlive the job. Its scratch files go in a folder of its own
  /// under `work_parent`.
  Job(const Request& request, const fs::path& model, const fs::path& work_parent, Journal& journal);

  /// Gives every matrix a type, measuring first if there is a budget and no stored costs.
  void choose();
  void write(const Output& output);

  /// Reads the written files back and, unless the run was data-free, evaluates them.
  void verify(const Output& output);

  [[nodiscard]] Record record() const;

 private:
  Choice spend(const Budget& budget);
  void measure();
  RoundingReport round(const RoundingPlan& plan, TensorSink& sink);
  const Calibration& text();

  const Request& request_;
  Journal& journal_;
  Source source_;
  std::unique_ptr<Target> target_;
  Catalog catalog_;
  Measurements measurements_;
  std::optional<Calibration> text_;
  Choice choice_;
  Record record_;
};

}  // namespace bitwright
