#include "base/memory.h"
#include "pipeline/run/run.h"
#include "target/stored_model.h"

namespace bitwright {
namespace {

// A quality target is a promise, and wide types lose too little to tell from quick products' noise.
// That noise would also send some tokens to other experts.
Products products_for(const Prepared& run, const Record& record) {
  constexpr double kLeastError = 1e-4;  // of the weights' energy: between six bits and eight
  double error = 0;
  double source = 0;
  for (const MatrixRecord& tensor : record.tensors) {
    error += tensor.error_energy;
    source += tensor.source_energy;
  }
  const bool quick =
      !run.request.quality && run.weights().extent().experts == 0 && error > kLeastError * source;
  return run.context.ranks.all(quick || !run.context.ranks.leads()) ? Products::Quick
                                                                    : Products::Exact;
}

void read_back(const Prepared& run, const WrittenSize& size) {
  const std::uintmax_t apart =
      run.target->writes_projector()
          ? fs::file_size(projector_path(size.folder / run.request.target.file_name))
          : 0;
  const std::int64_t bytes =
      run.engine->read_back(size.model).all + static_cast<std::int64_t>(apart);
  if (bytes != size.record.bytes)
    fail("wrote {} bytes of weights, but planned {}", bytes, size.record.bytes);
}

// The source runs once for all of them.
void check_together(const Prepared& run, const std::vector<WrittenSize*>& sizes,
                    Products products) {
  std::vector<fs::path> models;
  for (const WrittenSize* size : sizes) {
    read_back(run, *size);
    models.push_back(size->model);
  }
  if (!run.text) return;
  release_freed_memory();
  const auto evaluate_on = [&](const Windows& text, std::optional<Evaluation> Record::* figure) {
    const std::vector<Evaluation> found =
        run.engine->evaluate(run.context, models, text, products, run.journal);
    for (std::size_t i = 0; i < sizes.size(); ++i) sizes[i]->record.*figure = found[i];
  };
  evaluate_on(run.text->check, &Record::evaluation);
  if (run.text->builtin_check.tokens() > 0)
    evaluate_on(run.text->builtin_check, &Record::builtin_evaluation);
  for (WrittenSize* size : sizes) size->record.tokens.check = run.text->check.tokens();
}

}  // namespace

std::vector<WrittenSize> check(const Prepared& run, Written written) {
  std::map<Products, std::vector<WrittenSize*>> groups;
  for (WrittenSize& size : written.sizes) groups[products_for(run, size.record)].push_back(&size);
  for (const auto& [products, sizes] : groups) check_together(run, sizes, products);
  run.context.ranks.wait();
  if (run.request.quality)
    written.savepoints.clear();  // another rounding's files may take these ones' place
  return std::move(written.sizes);
}

std::optional<std::vector<CacheLayer>> plan_cache(const Prepared& run, const WrittenSize& size) {
  if (!run.cache_planner) return std::nullopt;
  const Windows windows = first_tokens(run.text->statistics, run.request.method.replay_tokens);
  const auto model = open_stored_model(size.model, run.checkpoint());
  std::vector<CacheLayer> layers =
      run.cache_planner->plan(run.context, *model, windows, run.work, run.journal);
  write_cache_config(size.folder, layers);
  return layers;
}

}  // namespace bitwright
