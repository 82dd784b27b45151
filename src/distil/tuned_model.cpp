#include "distil/tuned_model.h"

#include <algorithm>
#include <cmath>

#include "base/parallel.h"
#include "codec/stretch.h"

namespace bitwright {
namespace {

constexpr std::int64_t kWeightsInTask = 1 << 18;
constexpr float kMomentum = 0.8F;

// Adam, with the plain mean of the squares since there are few steps.
struct Parameter {
  float value = 0;
  float momentum = 0;
  float squares = 0;

  void step(float gradient, float steps, float rate) {
    if (!std::isfinite(gradient * gradient)) return;
    momentum = std::lerp(gradient, momentum, kMomentum);
    squares += gradient * gradient;
    if (squares > 0) value -= rate * momentum / std::sqrt(squares / steps);
  }
};

}  // namespace

// A scale and its offset nearly cancel, so they are learnt as two moves that do not: `size` scales
// all the weights, and `shift` adds to them. An offset is about twice a typical weight.
struct TunedModel::Cell {
  Parameter size;
  Parameter shift;
  float steps = 0;

  [[nodiscard]] Stretch factors() const {
    return {.scale = 1 + size.value, .offset = 1 + size.value + shift.value / 2};
  }

  void step(Stretch gradient, float rate) {
    size.step(gradient.scale + gradient.offset, ++steps, rate);
    shift.step(gradient.offset, steps, rate);
  }
};

TunedModel::TunedModel(const HeldModel& held) : held_(held) { forget(); }

void TunedModel::forget() {
  fs::remove_all(folder_);
  fs::create_directory(folder_);
}

std::int64_t TunedModel::cells_in_row(Role role) const {
  const std::int64_t cols = shape(role).cols;
  const std::int64_t width = is_matrix(role) ? cell_width(held_.codec(role), cols) : 1;
  return width == 0 ? 0 : cols / width;
}

RowFile TunedModel::cell_file(Role role) const {
  return {folder_ / to_string(role), shape(role).rows,
          cells_in_row(role) * static_cast<std::int64_t>(sizeof(Cell))};
}

std::vector<TunedModel::Cell> TunedModel::load_cells(Role role, Rows rows) const {
  std::vector<Cell> cells(rows.size() * cells_in_row(role));
  cell_file(role).read(rows, std::as_writable_bytes(std::span(cells)));
  return cells;
}

Quantized TunedModel::load(Role role, Rows rows) const {
  Quantized rounded = held_.load(role, rows);
  if (!fs::exists(folder_ / to_string(role))) return rounded;
  const std::vector<Cell> cells = load_cells(role, rows);
  std::vector<Stretch> factors(cells.size());
  std::ranges::transform(cells, factors.begin(), &Cell::factors);
  if (is_matrix(role)) {
    stretch_cells(rounded, factors);
    return rounded;
  }
  const FloatType type = held_.float_type(role);
  const float centre = held_.stored_centre(role);
  std::ranges::transform(rounded.values, factors, rounded.values.begin(),
                         [&](float weight, Stretch factor) {
                           return round_to(type, weight * factor.scale - centre) + centre;
                         });
  return rounded;
}

void TunedModel::read(Role role, std::int64_t first_row, std::span<float> values) const {
  decode(load(role, rows_from(first_row, std::ssize(values) / shape(role).cols)), values);
}

void TunedModel::learn_rows(Role role, Rows rows, std::span<const float> gradient,
                            float rate) const {
  std::vector<Cell> cells = load_cells(role, rows);
  if (is_matrix(role)) {
    const std::vector<Stretch> at_cells = stretch_gradient(held_.load(role, rows), gradient);
    for (std::size_t i = 0; i < cells.size(); ++i) cells[i].step(at_cells[i], rate);
  } else {
    for (std::size_t i = 0; i < cells.size(); ++i) cells[i].step({.scale = gradient[i]}, rate);
  }
  cell_file(role).write(rows, std::as_bytes(std::span(cells)));
}

void TunedModel::learn(Role role, std::span<const float> gradient, float rate) {
  const std::int64_t rows = shape(role).rows;
  const std::int64_t cols = shape(role).cols;
  const std::int64_t step = std::max<std::int64_t>(1, kWeightsInTask / cols);
  parallel_for((rows + step - 1) / step, [&](std::int64_t task) {
    const std::vector own = rows_from(task * step, std::min(step, rows - task * step));
    learn_rows(role, own, gradient.subspan(task * step * cols, own.size() * cols), rate);
  });
}

void TunedModel::release() const {
  for (const auto& [role, tensor] : source_.tensors()) {
    const auto [rows, cols] = shape(role);
    if (!is_matrix(role)) {
      held_.next().write_floats(role, load(role, rows_from(0, rows)).values);
      continue;
    }
    const std::int64_t step = 128 * std::max<std::int64_t>(1, 4 * kWeightsInTask / cols / 128);
    for (std::int64_t first = 0; first < rows; first += step)
      held_.next().write_rows(role, first,
                              load(role, rows_from(first, std::min(step, rows - first))));
  }
}

}  // namespace bitwright
