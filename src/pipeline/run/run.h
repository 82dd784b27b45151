#pragma once

// A run is functions of values: open -> prepare -> measure, and then for the sizes choose -> write
// -> check. Each result holds what the later steps need of it.

#include "base/savepoints.h"
#include "pipeline/choose/cache_plan.h"
#include "pipeline/choose/catalog.h"
#include "pipeline/forecast/forecast.h"
#include "pipeline/journal.h"
#include "pipeline/options/request.h"
#include "pipeline/workspace/measurements.h"
#include "pipeline/workspace/model_folder.h"
#include "pipeline/workspace/output.h"
#include "text/calibration.h"

namespace bitwright {

/// What a command gives its run, all of which must outlive it.
struct Setting {
  const Request& request;
  /// Files go in --work or else here. It is kept once a later run could go on from them.
  const ScratchFolder& scratch;
  Journal& journal;
  bool writes = false;  ///< otherwise the run only plans
};

/// The model as its format sees it.
struct Opened : Setting {
  Origin origin;
  std::unique_ptr<const Engine> engine;
  std::unique_ptr<const Target> target;
  Score score = Score::Fisher;
  fs::path work;
  std::optional<CachePlanner> cache_planner;
  Record record;                                   ///< what all sizes share
  std::map<Role, std::vector<float>> importances;  ///< of --imatrix

  [[nodiscard]] const NamedWeights& weights() const { return engine->weights(); }

  /// For the steps that only a checkpoint has, which the request refuses for a GGUF source.
  [[nodiscard]] const Source& checkpoint() const { return *weights().checkpoint(); }
};

/// A type for every matrix of one size.
struct Plan {
  Rung rung;
  Catalog catalog;
  Choice choice;
  Record record;

  [[nodiscard]] Assignment assignment() const { return catalog.assignment(choice); }
};

struct Prepared : Opened {
  Context context;
  Catalog catalog;                  ///< with menus, if types are weighed
  std::vector<Rung> rungs;          ///< from the smallest
  std::optional<Plan> only_plan;    ///< of a run whose one size needs no costs
  std::optional<Calibration> text;  ///< unless the run is data-free
  Workload workload;
  Forecast forecast;

  [[nodiscard]] bool is_weighed(const Rung& rung) const {
    return request.weighs_types() && rung.type.empty();
  }

  [[nodiscard]] bool weighs_any() const {
    return rungs.empty() ||
           std::ranges::any_of(rungs, [&](const Rung& rung) { return is_weighed(rung); });
  }
};

struct Costs {
  Catalog catalog;                           ///< what each type would cost each unit
  std::unique_ptr<Measurements> statistics;  ///< taken if any size may round on text
  std::int64_t scoring_tokens = 0;
  std::size_t warnings = 0;  ///< so many came before any size was chosen
};

/// A size whose files are in the output's folder.
struct WrittenSize {
  Record record;
  fs::path folder;
  fs::path model;  ///< that folder, or the GGUF file in it
};

struct Written {
  std::vector<WrittenSize> sizes;
  Savepoints savepoints;  ///< of their rounding
};

Opened open_model(const Setting& setting, const ModelFolder& model);

/// Does all that needs only headers and text, and refuses a run that its memory cannot hold.
Prepared prepare(Context context, Opened opened);

/// `run` must stay where it is from here on.
Costs measure(const Prepared& run);

Plan choose(const Prepared& run, const Costs& costs, const Rung& rung);

/// For a quality target: the smallest plan that predicts at most this KL.
Plan choose_within(const Prepared& run, const Costs& costs, const Rung& rung, double predicted_kl);

/// The plan that --bits, --scheme, --plan or the rung's own type dictates.
Plan dictated_plan(const Prepared& run, Catalog catalog, const Rung& rung, Progress& progress);

/// "Model-4.52bpw", and in GGUF a preset's name after that, if one fits.
std::string size_name(const Prepared& run, const Plan& plan);

/// Whether a rung needs statistics, given whether any of its types need ranges.
bool rounds_on_text(const Prepared& run, const Rung& rung, bool needs_ranges);

bool rounds_on_text(const Prepared& run, const Plan& plan);

/// Names all that the files of a size depend on.
std::uint64_t files_key(const Prepared& run, const Costs& costs, const Plan& plan);

/// Rounds one plan, or several that all round on text, in one walk. A ladder's sizes get a
/// subfolder each. `first` is false if this run has rounded before.
Written write(const Prepared& run, const Costs& costs, std::span<const Plan> plans,
              const Output& output, bool first);

/// Reads the written files back and, unless the run was data-free, evaluates them.
std::vector<WrittenSize> check(const Prepared& run, Written written);

/// For --kv-bits: measures the written model, and adds kv_config.json to it.
std::optional<std::vector<CacheLayer>> plan_cache(const Prepared& run, const WrittenSize& size);

/// As many whole windows as `tokens` fill, and at least one.
Windows first_tokens(Windows windows, std::int64_t tokens);

}  // namespace bitwright
