#include "target/places.h"

#include <unordered_map>

namespace bitwright {

std::vector<std::int64_t> Place::axes() const {
  std::vector axes{shape.rows};
  if (slices > 0) axes = {slices, shape.rows / slices};
  if (!vector) axes.push_back(shape.cols);
  if (transposed) std::swap(axes[1], axes[2]);
  if (unit_axis > 0) axes.insert(axes.begin() + unit_axis, 1);
  return axes;
}

void Place::for_each_stretch(
    std::int64_t first_row, std::int64_t count,
    const std::function<void(std::int64_t, std::int64_t, std::int64_t, std::int64_t)>& body) const {
  const std::int64_t cols = shape.cols;
  rows.for_each_run(first_row, count, [&](std::int64_t row, std::int64_t stored, std::int64_t run) {
    const std::int64_t first = (row - first_row) * cols;
    if (!transposed) return body(stored * cols, run * cols, first, 1);
    const std::int64_t height = shape.rows / slices;
    for (std::int64_t col = 0; col < cols; ++col)
      body((stored / height * cols + col) * height + stored % height, run, first + col, cols);
  });
}

Shape stored_shape(Role role, Shape shape) {
  return is_vector(role) ? Shape{shape.size(), 1} : shape;
}

Places place_roles(const Source& source, const std::function<Place(Role)>& place_of) {
  Places places;
  std::unordered_map<std::string, std::map<int, std::int64_t>> rows;  // by name and expert
  for (const auto& [role, tensor] : source.tensors()) {
    Place place = place_of(role);
    if (place.name.empty()) continue;
    place.vector = is_vector(role);
    place.shape = stored_shape(role, tensor.shape);
    std::int64_t& so_far = rows[place.name][role.expert];
    place.rows_before = so_far;
    so_far += place.shape.rows;
    places.emplace_hint(places.end(), role, std::move(place));
  }
  for (auto& [role, place] : places) {
    const std::map<int, std::int64_t>& experts = rows.at(place.name);
    const std::int64_t each = experts.at(role.expert);
    const std::int64_t above = experts.size() > 1 ? role.expert * each : 0;
    place.rows = place.rows.shifted(above + (place.interleaved ? 0 : place.rows_before));
    place.rows_before += above;
    place.shape.rows = each * std::ssize(experts);
  }
  return places;
}

std::vector<std::vector<Role>> sharers(const Places& places) {
  std::vector<std::vector<Role>> sets;
  std::unordered_map<std::string_view, std::size_t> index;
  for (const auto& [role, place] : places) {
    if (!is_matrix(role)) continue;
    const auto [entry, added] = index.emplace(place.name, sets.size());
    if (added) sets.emplace_back();
    sets[entry->second].push_back(role);
  }
  return sets;
}

bool same_axes(std::vector<std::int64_t> a, std::vector<std::int64_t> b) {
  std::erase(a, 1);
  std::erase(b, 1);
  return a == b;
}

std::int64_t head_slices(Role role, const Architecture& model) {
  const bool by_head = role.kind == Kind::KeyUp || role.kind == Kind::ValueUp;
  return by_head ? model.find<LatentAttention>(role.layer)->heads : 0;
}

}  // namespace bitwright
