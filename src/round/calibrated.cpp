#include "base/memory.h"
#include "model/ngram_memory.h"
#include "round/report_json.h"
#include "round/sweep.h"
#include "round/tensor_files.h"

namespace bitwright {
namespace {

constexpr std::int64_t kHeldOutTokens = 2048;
constexpr int kLayersBetweenTrims = 4;

Json save(const Sweep& sweep, int done, const fs::path& folder) {
  Json sizes = Json::array();
  for (const SweptSize& size : sweep.sizes) {
    sizes.push_back(
        {{"stream", save_stream(size.stream, folder, fmt::format("size-{}", sizes.size()))},
         {"rounder", size.rounder.save()},
         {"experts", size.experts}});
  }
  return {
      {"done", done}, {"source", save_stream(sweep.source, folder, "source")}, {"sizes", sizes}};
}

void restore(Sweep& sweep, const Savepoints::Saved& saved) {
  sweep.source = restore_stream(sweep.context(), saved.values.at("source"), saved.folder);
  for (std::size_t i = 0; i < sweep.sizes.size(); ++i) {
    const Json& own = saved.values.at("sizes").at(i);
    sweep.sizes[i].stream = restore_stream(sweep.context(), own.at("stream"), saved.folder);
    sweep.sizes[i].rounder.restore(own.at("rounder"));
    own.at("experts").get_to(sweep.sizes[i].experts);
  }
}

// Returns the tokens' rows of the rounded table, for each size.
std::vector<Tensor> round_table(Sweep& sweep, Role table, Progress& progress) {
  const Tokens& tokens = sweep.tokens;
  const auto [total, width] = sweep.model.weights.shape(table);
  const InputFactor factor(
      sweep.work.load(Kept::Hessian, table, {width, width}),
      effective_tokens(sweep.ranks(), sweep.work.load(Kept::TokenWeights, table)));
  std::vector<Tensor> picked(sweep.sizes.size());
  for (Tensor& rows : picked) rows = token_zeros(sweep.context(), {tokens.size(), width});
  progress.step("round embedding", "row", 0, total);
  sweep.model.for_each_slab(table, [&](std::int64_t first, const Tensor& rows) {
    for (std::size_t i = 0; i < picked.size(); ++i) {
      SweptSize& size = sweep.sizes[i];
      const Tensor decoded =
          size.rounder.write_rows({table, rows, rows, {}, first},
                                  factor.options(sweep.method, {&size.plan.codecs.at(table), 1}));
      for (const Batch& batch : tokens.batches) {
        const Tensor local = batch.take(tokens.ids) - first;
        const Tensor here = local.ge(0).logical_and(local.lt(rows.size(0))).nonzero().squeeze(1);
        batch.take(picked[i]).index_copy_(0, here,
                                          decoded.index_select(0, local.index_select(0, here)));
      }
    }
    progress.step("round embedding", "row", first + rows.size(0), total);
  });
  return picked;
}

void start_streams(Sweep& sweep, Progress& progress) {
  const std::vector<Tensor> rows = round_table(sweep, kEmbedding, progress);
  const std::vector<Tensor> layer_rows = sweep.model.weights.has(kLayerEmbedding)
                                             ? round_table(sweep, kLayerEmbedding, progress)
                                             : std::vector<Tensor>(rows.size());
  for (std::size_t i = 0; i < rows.size(); ++i)
    sweep.sizes[i].stream = start_stream(sweep.model, sweep.tokens, rows[i], layer_rows[i]);
  if (sweep.upstream()) sweep.source = start_stream(sweep.model, sweep.tokens);
}

// Writes a norm, folded where measuring chose so, and applies it to every stream.
PathWork apply_norm(Sweep& sweep, const std::optional<Role>& role) {
  Norm norm = read_norm(sweep.model, role);
  PathWork path;
  if (role && sweep.work.has(Kept::Fold, *role)) {
    const TensorSink& sink = sweep.sizes.front().sink;
    const FoldedNorm folded = fold_norm(norm.weight, sweep.work.load(Kept::Fold, *role),
                                        sink.float_type(*role), sink.stored_centre(*role));
    norm.weight = folded.weight;
    path.fold = folded.fold;
  }
  const auto normed = [&](const Stream& stream) {
    return normed_stream(sweep.model, sweep.tokens, stream.values, norm);
  };
  for (SweptSize& size : sweep.sizes) {
    if (role) size.rounder.write_floats(*role, norm.weight);
    path.sizes.push_back({.normed = normed(size.stream)});
  }
  if (sweep.upstream()) path.source.normed = normed(sweep.source);
  return path;
}

// The sums of a stage that reads one size's normed stream, over all the statistics' tokens.
StageSums sum_normed(const Sweep& sweep, const PathWork& path, std::size_t size,
                     const Tensor& weights) {
  StageSums sums(sweep.context(), sweep.model.architecture.hidden, sweep.upstream());
  for (const Batch& batch : sweep.tokens.batches) {
    if (!batch.gives_statistics()) continue;
    const Tensor z = batch.take(path.sizes[size].normed);
    sums.add(sweep.upstream() ? batch.take(path.source.normed) : z, z, batch.take(weights));
  }
  return sums;
}

void route(Sweep& sweep, const Path& path, PathWork& work) {
  const auto routing = [&](const Stream& stream, const PathInput& input) {
    return std::make_shared<Routing>(sweep.model, path, sweep.tokens, stream.values, input.normed,
                                     work.fold);
  };
  if (sweep.upstream()) work.source.routing = routing(sweep.source, work.source);
  for (std::size_t i = 0; i < work.sizes.size(); ++i) {
    PathInput& input = work.sizes[i];
    input.routing = sweep.upstream() ? work.source.routing : routing(sweep.sizes[i].stream, input);
    if (!path.experts) continue;
    sweep.sizes[i].rounder.write_floats(path.router(), input.routing->router());
    const Tensor weights = sweep.work.load(Kept::TokenWeights, path.router());
    StageSums sums = sum_normed(sweep, work, i, weights);
    input.pooled = sums.hessian();
    if (!sweep.upstream()) continue;
    sums.factor(effective_tokens(sweep.ranks(), weights));
    input.correction = sums.correction();
  }
}

// The branches that are rounded with the first of `rest`.
std::span<const Branch> next_group(const Sweep& sweep, std::span<const Branch> rest) {
  if (rest.front().expert < 0) return rest.first(1);
  std::int64_t weights = 0;
  for (const Stage& stage : rest.front().stages) {
    for (const Role role : stage.readers) weights += sweep.model.weights.shape(role).size();
  }
  const std::int64_t routed =
      std::ranges::find_if(rest, [](const Branch& branch) { return branch.expert < 0; }) -
      rest.begin();
  return rest.first(
      std::min(routed, experts_at_once(sweep.context(), sweep.model.architecture, weights)));
}

void round_block(Sweep& sweep, const Block& block) {
  const Model& model = sweep.model;
  std::vector<Stream*> streams;  // the sizes', and then the source's
  streams.reserve(sweep.sizes.size() + 1);
  for (SweptSize& size : sweep.sizes) streams.push_back(&size.stream);
  if (sweep.upstream()) streams.push_back(&sweep.source);
  std::vector<std::vector<Tensor>> sums;
  for (Stream* stream : streams) {
    add_memory(model, block, sweep.tokens, *stream);
    sums.push_back(path_sums(model, block, stream->values));
  }
  for (std::size_t i = 0; i < block.paths.size(); ++i) {
    PathWork work = apply_norm(sweep, block.paths[i].norm);
    work.sum_is_stream = !model.architecture.sums_apart(block);
    for (std::size_t k = 0; k < streams.size(); ++k)
      (k < work.sizes.size() ? work.sizes[k] : work.source).sum = sums[k][i];
    route(sweep, block.paths[i], work);
    const std::vector<Branch> branches = block.paths[i].branches(model.weights);
    for (std::span rest = branches; !rest.empty();) {
      const std::span group = next_group(sweep, rest);
      round_branches(sweep, work, group);
      rest = rest.subspan(group.size());
    }
  }
  for (std::size_t k = 0; k < streams.size(); ++k)
    end_block(model, block, sweep.tokens, sums[k], streams[k]->values);
  for (SweptSize& size : sweep.sizes) {
    size.rounder.note_range(fmt::format("the outputs of layer {}", block.layer()),
                            largest_of_tokens(sweep.ranks(), size.stream.values));
  }
}

void round_head(Sweep& sweep, const PathWork& input, std::size_t index, Progress& progress) {
  SweptSize& size = sweep.sizes[index];
  const Codec& codec = size.plan.codecs.at(kHead);
  const Tensor weights = sweep.work.load(Kept::TokenWeights, kHead);
  StageSums sums = sum_normed(sweep, input, index, weights);
  sums.factor(effective_tokens(sweep.ranks(), weights));
  const auto for_each_target = [&](const auto& body) {
    sweep.model.for_each_slab(kHead, [&](std::int64_t first, const Tensor& rows) {
      if (input.fold.defined()) rows.mul_(input.fold);
      body(AimedRows{kHead, rows, sums.correction().apply(rows), {.columns = input.fold}, first});
    });
  };
  EncodeOptions options = sums.input_factor().options(sweep.method, {&codec, 1});
  if (codec.has_global_scale()) {
    for_each_target([&](const AimedRows& rows) {
      options.largest = std::max(options.largest, largest_element(rows.target));
    });
  }
  const std::int64_t total = sweep.model.architecture.vocabulary;
  progress.step("round head", "row", 0, total);
  for_each_target([&](const AimedRows& rows) {
    size.rounder.write_rows(rows, options);
    progress.step("round head", "row", rows.first + rows.weights.size(0), total);
  });
  size.rounder.note_inputs(kHead, sums);
}

Windows carried_for_experts(const Architecture& architecture, Windows held_out) {
  if (architecture.experts.count == 0 || held_out.count() == 0) return {};
  held_out.ids.resize(held_out.length * std::clamp<std::int64_t>(kHeldOutTokens / held_out.length,
                                                                 1, held_out.count()));
  return held_out;
}

}  // namespace

std::vector<RoundingReport> round_calibrated(const Context& context, const Source& source,
                                             std::span<const SizeToRound> sizes,
                                             const Windows& statistics, const Windows& held_out,
                                             const Method& method, const fs::path& work,
                                             Savepoints& savepoints, Progress& progress) {
  Sweep sweep{method, fast_model(context, source.architecture(), source),
              Tokens(context, statistics, carried_for_experts(source.architecture(), held_out),
                     context.ranks.own),
              WorkFolder(context, work)};
  for (const auto& [plan, sink, warnings] : sizes) {
    sweep.sizes.push_back(
        {plan, sink, MatrixRounder(context, source, plan, method, sweep.work, sink, warnings)});
  }
  const std::optional<Savepoints::Saved>& saved = savepoints.found();
  if (saved) {
    restore(sweep, *saved);
  } else {
    start_streams(sweep, progress);
  }
  const auto reached = [&](int done) {
    // Each size of each layer leaves holes in the heap that later aligned blocks do not fit.
    if (sizes.size() > 1 || done % kLayersBetweenTrims == 0) release_freed_memory();
    savepoints.offer(
        [&](Json& values, const fs::path& folder) { values = save(sweep, done, folder); });
  };
  walk(sweep.model, Direction::Forward, "round", progress,
       [&](const Block& block) { round_block(sweep, block); },
       {saved ? saved->values.at("done").get<int>() : 0, reached});

  const PathWork last = apply_norm(sweep, kFinalNorm);
  std::vector<RoundingReport> reports;
  for (SweptSize& size : sweep.sizes) {
    if (source.has(kHead)) round_head(sweep, last, reports.size(), progress);
    reports.push_back({.weights = size.rounder.finish(), .experts = std::move(size.experts)});
  }
  return reports;
}

}  // namespace bitwright
