#include <algorithm>
#include <utility>

#include "base/parallel.h"
#include "round/matrix.h"

namespace bitwright {
namespace {

constexpr std::int64_t kPieceWeights = 1 << 18;
constexpr int kPiecesForThread = 8;

// Rows of a matrix that one thread reads, rounds and compares while they are in its cache.
struct Piece {
  Role role;
  std::int64_t first = 0;
  std::int64_t rows = 0;
  Quantized rounded;
  WeightError error;
};

std::vector<Piece> pieces_of(const Source& source, Role role) {
  const auto [rows, cols] = source.shape(role);
  const std::int64_t step = 128 * std::max<std::int64_t>(1, kPieceWeights / cols / 128);
  std::vector<Piece> pieces;
  for (std::int64_t first = 0; first < rows; first += step) {
    pieces.push_back({.role = role, .first = first, .rows = std::min(step, rows - first)});
  }
  return pieces;
}

// The result lasts until this thread's next call.
std::span<const float> read_piece(const Source& source, const Piece& piece) {
  thread_local std::vector<float> values;
  values.resize(piece.rows * source.shape(piece.role).cols);
  source.read(piece.role, piece.first, values);
  return values;
}

float largest_sharing_scale(const Source& source, const RoundingPlan& plan, Role role) {
  float largest = 0;
  if (plan.codecs.at(role).scale != ScaleKind::E4m3) return largest;
  for (const Role sharer : scale_sharers(plan, role)) {
    for (const Piece& piece : pieces_of(source, sharer)) {
      largest = std::max(largest, largest_magnitude(read_piece(source, piece)));
    }
  }
  return largest;
}

void round_piece(const Source& source, const Codec& codec, const EncodeOptions& options,
                 Piece& piece) {
  thread_local std::vector<float> decoded;
  const std::span weights = read_piece(source, piece);
  piece.rounded = encode_matrix(source, piece.role, codec, weights, options);
  decoded.resize(weights.size());
  decode(piece.rounded, decoded);
  piece.error = weight_error(weights, decoded);
}

WeightError round_matrix(const Source& source, const RoundingPlan& plan, Role role,
                         Rounding rounding, TensorSink& sink) {
  const EncodeOptions options{.search = rounding != Rounding::Nearest,
                              .largest = largest_sharing_scale(source, plan, role)};
  std::vector<Piece> pieces = pieces_of(source, role);
  WeightError error;
  for (std::span left(pieces); !left.empty();) {
    const std::span wave =
        left.first(std::min<std::size_t>(left.size(), kPiecesForThread * thread_count()));
    parallel_for(std::ssize(wave), [&](std::int64_t i) {
      round_piece(source, plan.codecs.at(role), options, wave[i]);
    });
    for (Piece& piece : wave) {
      sink.write_rows(role, piece.first, std::exchange(piece.rounded, {}));
      error += piece.error;
    }
    left = left.subspan(wave.size());
  }
  return error;
}

}  // namespace

WeightErrors round_data_free(const Source& source, const RoundingPlan& plan, Rounding rounding,
                             TensorSink& sink, Progress& progress) {
  WeightErrors errors;
  const std::int64_t total = std::ssize(source.tensors());
  std::int64_t done = 0;
  progress.step("round", "tensor", done, total);
  for (const auto& [role, tensor] : source.tensors()) {
    if (is_matrix(role)) {
      errors[role] = round_matrix(source, plan, role, rounding, sink);
    } else {
      std::vector<float> values(tensor.shape.size());
      source.read(role, 0, values);
      sink.write_floats(role, values);
    }
    progress.step("round", "tensor", ++done, total);
  }
  return errors;
}

}  // namespace bitwright
