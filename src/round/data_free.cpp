#include <algorithm>
#include <mutex>
#include <utility>

#include "base/parallel.h"
#include "round/matrix.h"
#include "round/report_json.h"

namespace bitwright {
namespace {

constexpr std::int64_t kPieceWeights = 1 << 18;

// Rows of a matrix that one thread reads, rounds, compares and writes while they are in its cache.
struct Piece {
  Role role;
  std::int64_t first = 0;
  std::int64_t rows = 0;
  std::span<const float> importance;
};

std::vector<Piece> pieces_of(const NamedWeights& source, const RoundingPlan& plan, Role role) {
  const auto [rows, cols] = source.shape(role);
  const auto given = plan.importances.find(role);
  const auto all = given == plan.importances.end() ? std::span<const float>() : given->second;
  const std::int64_t slice = all.empty() ? rows : rows / (std::ssize(all) / cols);
  const std::int64_t step = 128 * std::max<std::int64_t>(1, kPieceWeights / cols / 128);
  std::vector<Piece> pieces;
  for (std::int64_t first = 0; first < rows; first += pieces.back().rows) {
    pieces.push_back({.role = role,
                      .first = first,
                      .rows = std::min(step, slice - first % slice),
                      .importance = all.empty() ? all : all.subspan(first / slice * cols, cols)});
  }
  return pieces;
}

// The result lasts until this thread's next call.
std::span<const float> read_piece(const NamedWeights& source, const Piece& piece) {
  thread_local std::vector<float> values;
  values.resize(piece.rows * source.shape(piece.role).cols);
  source.read(piece.role, piece.first, values);
  return values;
}

// The largest magnitude under each global scale, for the codecs that have one.
std::map<Role, float> shared_maxima(const NamedWeights& source, const RoundingPlan& plan,
                                    std::span<const Piece> pieces) {
  const ScaleSharers sharers(plan);
  std::map<Role, float> maxima;
  for (const Piece& piece : pieces) {
    if (!plan.codecs.at(piece.role).has_global_scale()) continue;
    const float largest = largest_magnitude(read_piece(source, piece));
    for (const Role sharer : sharers.of(piece.role))
      maxima[sharer] = std::max(maxima[sharer], largest);
  }
  return maxima;
}

struct Rounded {
  Quantized rows;
  WeightError error;
};

Rounded round_piece(const NamedWeights& source, const Codec& codec, const EncodeOptions& options,
                    const Piece& piece) {
  thread_local std::vector<float> decoded;
  const std::span weights = read_piece(source, piece);
  Quantized rows = naming_matrix(source, piece.role, [&] {
    if (auto stored = rows_as_stored(source, piece.role, codec, piece.first, piece.rows))
      return std::move(*stored);
    return encode(codec, weights, source.shape(piece.role).cols, options);
  });
  decoded.resize(weights.size());
  decode(rows, decoded);
  return {.rows = std::move(rows), .error = weight_error(weights, decoded)};
}

}  // namespace

WeightErrors round_without_text(const Context& context, const NamedWeights& source,
                                const RoundingPlan& plan, std::span<const Role> roles,
                                Rounding rounding, TensorSink& sink) {
  if (!context.ranks.leads()) return {};
  std::vector<Piece> pieces;
  for (const Role role : roles) {
    if (is_matrix(role)) {
      std::ranges::copy(pieces_of(source, plan, role), std::back_inserter(pieces));
    } else {
      std::vector<float> values(source.shape(role).size());
      source.read(role, 0, values);
      sink.write_floats(role, values);
    }
  }
  const std::map<Role, float> maxima = shared_maxima(source, plan, pieces);

  // Each thread writes and frees its own piece. Were pieces to wait for a writer, each thread's
  // heap would grow to hold all that can wait, and the peak would depend on the scheduler.
  std::mutex writing;
  std::vector<WeightError> piece_errors(pieces.size());
  parallel_for(std::ssize(pieces), [&](std::int64_t index) {
    context.check_stop();
    const Piece& piece = pieces[index];
    const EncodeOptions options{.search = rounding != Rounding::Nearest,
                                .importance = piece.importance,
                                .largest = maxima.contains(piece.role) ? maxima.at(piece.role) : 0};
    const auto [rows, error] = round_piece(source, plan.codecs.at(piece.role), options, piece);
    piece_errors[index] = error;
    const std::scoped_lock lock(writing);
    sink.write_rows(piece.role, piece.first, rows);
  });
  WeightErrors errors;  // summed in one order, whatever the threads did
  for (std::size_t index = 0; index < pieces.size(); ++index)
    errors[pieces[index].role] += piece_errors[index];
  return errors;
}

WeightErrors round_data_free(const Context& context, const NamedWeights& source,
                             const RoundingPlan& plan, Rounding rounding, TensorSink& sink,
                             Savepoints& savepoints, Progress& progress) {
  // The tables go with the first layer, and prediction layers with the last.
  const int layers = source.extent().layers;
  std::vector<std::vector<Role>> roles(layers);
  for (const auto& [role, tensor] : source.tensors())
    roles[std::clamp(role.layer, 0, layers - 1)].push_back(role);

  WeightErrors errors;
  int done = 0;
  if (const auto& saved = savepoints.found()) {
    done = saved->values.at("done");
    saved->values.at("errors").get_to(errors);
  }
  progress.step("round", "layer", done, layers);
  while (done < layers) {
    errors.merge(round_without_text(context, source, plan, roles[done++], rounding, sink));
    if (done < layers) {
      savepoints.offer(
          [&](Json& values, const fs::path&) { values = {{"done", done}, {"errors", errors}}; });
    }
    progress.step("round", "layer", done, layers);
  }
  return errors;
}

}  // namespace bitwright
