#include "traced/lanes.h"

#include <cstring>

#include "base/error.h"
#include "base/parallel.h"
#include "model/machine.h"

namespace bitwright {
namespace {

using llama::Node;

constexpr std::int64_t kRowsOfATask = 64;

// A probe must stand out from the noise of the products, so float32 stays where it costs no more.
at::ScalarType type_for(const Device& device) {
  return !device.is_gpu() && multiplies_as_integers() ? at::kFloat : fast_type(device);
}

std::int32_t integer_at(const std::byte* place) {
  std::int32_t value = 0;
  std::memcpy(&value, place, sizeof value);
  return value;
}

}  // namespace

llama::Matrices matrices_of(const NamedWeights& weights) {
  llama::Matrices matrices;
  for (const auto& [role, tensor] : weights.tensors()) matrices[tensor.name] = {role, tensor.shape};
  return matrices;
}

// Each slab packs the inputs again, which is little beside a product with a thousand rows.
std::int64_t rows_at_once(const Device& device, std::int64_t cols) {
  return std::max<std::int64_t>(1024, 2 * slab_rows(device, cols));
}

Tensor read_rows(const Context& context, const Weights& weights, Role role, std::int64_t first,
                 std::int64_t count) {
  const Tensor rows = at::empty({count, weights.shape(role).cols});
  const std::int64_t step = std::max<std::int64_t>(1, (1 << 18) / rows.size(1));
  parallel_for_runs(count, step, [&](std::int64_t top, std::int64_t end) {
    weights.read(role, first + top,
                 elements(rows).subspan(top * rows.size(1), (end - top) * rows.size(1)));
  });
  return to_device(context, rows);
}

std::int64_t layers_before(const Lanes& lanes, std::size_t stage) {
  return static_cast<std::int64_t>(stage) * lanes.weights().extent().layers /
         std::ssize(lanes.schedule().stages);
}

Lanes::Lanes(const Context& context, const TracedModel& model, std::int64_t length,
             std::int64_t count, const fs::path& folder)
    : context_(context),
      weights_(model.weights),
      type_(type_for(context.device)),
      arena_(context.spill ? folder : fs::path()),
      runtime_(model.launch, llama::Load::Graph, &arena_),
      schedule_(llama::make_schedule(runtime_.trace(length), matrices_of(weights_))) {
  arena_.allocate(schedule_.lane_start(count));
  runtime_.place(schedule_.spots);
}

void Lanes::start(const Windows& windows, std::int64_t first) {
  std::vector<std::int64_t> starts(windows.count());
  for (std::int64_t& start : starts) start = schedule_.lane_start(first++);
  runtime_.start(windows, starts);
}

void Lanes::run(const llama::Segment& segment, std::vector<llama::Follower> windows) {
  context_.check_stop();
  arena_.release();
  for (auto& [lane, leader] : windows) {
    lane = schedule_.lane_start(lane);
    leader = schedule_.lane_start(leader);
  }
  runtime_.run(segment, windows);
}

std::byte* Lanes::address(std::int32_t node, std::int64_t lane) const {
  const Node& own = schedule_.nodes[node];
  const llama::Spot& spot = schedule_.spots[own.owner];
  return &arena_
              .bytes()[spot.offset + own.offset + (spot.in_lane ? schedule_.lane_start(lane) : 0)];
}

std::span<std::byte> Lanes::bytes_of(std::int32_t node, std::int64_t lane) const {
  return {address(node, lane), static_cast<std::size_t>(schedule_.nodes[node].bytes)};
}

// An output's rows run over the axes (i, j, k). With experts, i is a token's choice and j the
// token; otherwise j picks the slice.
std::vector<std::vector<Row>> Lanes::rows_of(const llama::Stage& stage, std::int64_t first,
                                             std::int64_t count) const {
  const Node& input = schedule_.nodes[stage.input];
  const auto [width, across, down, deep] = schedule_.nodes[stage.uses.front().output].sizes;
  std::vector<std::vector<Row>> rows(stage.slices);
  for (std::int64_t lane = first; lane < first + count; ++lane) {
    for (std::int64_t row = 0; row < across * down * deep; ++row) {
      const std::int64_t i = row % across;
      const std::int64_t j = row / across % down;
      const std::int64_t k = row / across / down;
      std::int64_t slice = j * stage.slices / down;
      if (stage.choices) {
        const Node& choices = schedule_.nodes[*stage.choices];
        slice = integer_at(address(*stage.choices, lane) + i * choices.strides[0] +
                           j * choices.strides[1]);
      }
      if (slice < 0 || slice >= stage.slices) fail("llama.cpp chose expert {}", slice);
      const std::int64_t place =
          i % input.sizes[1] * input.strides[1] + j * input.strides[2] + k * input.strides[3];
      rows[slice].push_back({lane, stage.looks_up ? 4 * row : place, row});
    }
  }
  return rows;
}

void Lanes::for_each_batch(Rows rows, const std::function<void(Rows, std::int64_t)>& body) const {
  const std::int64_t step = batch_tokens(context_.device.is_gpu());
  for (std::int64_t first = 0; first < std::ssize(rows); first += step) {
    body(rows.subspan(first, std::min(step, std::ssize(rows) - first)), first);
    arena_.release();
  }
}

Tensor Lanes::gather(std::int32_t node, Rows rows, std::int64_t shift, bool by_input) const {
  const std::int64_t width = schedule_.nodes[node].sizes[0];
  const Tensor values = at::empty({std::ssize(rows), width});
  const std::span to = elements(values);
  parallel_for_runs(std::ssize(rows), kRowsOfATask, [&](std::int64_t first, std::int64_t end) {
    for (std::int64_t i = first; i < end; ++i) {
      const std::int64_t place = by_input ? rows[i].input : 4 * width * rows[i].output;
      std::memcpy(&to[i * width], address(node, rows[i].lane + shift) + place, 4 * width);
    }
  });
  return to_device(context_, values);
}

Tensor Lanes::inputs(const llama::Stage& stage, Rows rows, std::int64_t shift) const {
  return gather(stage.input, rows, shift, /*by_input=*/true);
}

Tensor Lanes::outputs(std::int32_t node, Rows rows, std::int64_t shift) const {
  return gather(node, rows, shift, /*by_input=*/false);
}

Tensor Lanes::ids(const llama::Stage& stage, Rows rows) const {
  Tensor found = at::empty({std::ssize(rows)}, at::kLong);
  std::ranges::transform(rows, elements<std::int64_t>(found).begin(), [&](const Row& row) {
    return integer_at(address(stage.input, row.lane) + row.input);
  });
  return found;
}

void Lanes::put(std::int32_t node, Rows rows, std::int64_t shift, std::int64_t first,
                const Tensor& values) const {
  const std::int64_t width = schedule_.nodes[node].sizes[0];
  const std::int64_t count = values.size(1);
  const Tensor floats = to_host(values).to(at::kFloat);
  const std::span from = elements(floats);
  parallel_for_runs(std::ssize(rows), kRowsOfATask, [&](std::int64_t top, std::int64_t end) {
    for (std::int64_t i = top; i < end; ++i) {
      std::memcpy(address(node, rows[i].lane + shift) + 4 * (width * rows[i].output + first),
                  &from[i * count], 4 * count);
    }
  });
}

void Lanes::for_each_slabs(std::span<const llama::Use> uses, std::int64_t slice,
                           const std::function<void(std::span<const Slab>)>& body) const {
  std::vector<Slab> slabs;
  std::int64_t held = 0;
  for (const llama::Use& use : uses) {
    const std::int64_t most = rows_at_once(context_.device, weights_.shape(use.role).cols);
    for (std::int64_t first = 0; first < use.rows; first += most) {
      const std::int64_t count = std::min(most, use.rows - first);
      if (held + count > most) {
        body(std::exchange(slabs, {}));
        held = 0;
      }
      context_.check_stop();
      slabs.push_back(
          {&use, first,
           read_rows(context_, weights_, use.role, use.first_of(slice) + first, count)});
      held += count;
    }
  }
  if (!slabs.empty()) body(slabs);
}

void Lanes::look_up(const llama::Stage& stage, const Slab& slab, Rows rows,
                    std::int64_t shift) const {
  const Tensor asked = ids(stage, rows);
  std::vector<Row> here;
  std::vector<std::int64_t> places;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const std::int64_t place = elements<std::int64_t>(asked)[i] - slab.first;
    if (place < 0 || place >= slab.weights.size(0)) continue;
    here.push_back(rows[i]);
    places.push_back(place);
  }
  const Tensor all = to_device(context_, at::tensor(places, at::kLong));
  for_each_batch(here, [&](Rows batch, std::int64_t first) {
    put(slab.use->output, batch, shift, 0,
        slab.weights.index_select(0, all.narrow(0, first, std::ssize(batch))));
  });
}

void Lanes::apply(const llama::Stage& stage, std::span<const Slab> slabs, Rows rows,
                  std::int64_t shift) const {
  if (stage.looks_up) return look_up(stage, slabs.front(), rows, shift);
  std::vector<Matrix> matrices;
  for (const Slab& slab : slabs) matrices.emplace_back(slab.weights, type_, Precision::Fine);
  for_each_batch(rows, [&](Rows batch, std::int64_t /*first*/) {
    const std::vector<Tensor> found =
        Matrix::forward(inputs(stage, batch, shift).to(type_), matrices);
    for (std::size_t i = 0; i < slabs.size(); ++i)
      put(slabs[i].use->output, batch, shift, slabs[i].first, found[i]);
  });
}

void Lanes::apply_source(const llama::Stage& stage, std::int64_t first, std::int64_t count) const {
  const std::vector<std::vector<Row>> rows = rows_of(stage, first, count);
  if (stage.looks_up) {  // of a large table, few rows are asked for
    const llama::Use& use = stage.uses.front();
    const Tensor asked = ids(stage, rows.front());
    return for_each_batch(rows.front(), [&](Rows batch, std::int64_t top) {
      const Tensor values = at::empty({std::ssize(batch), weights_.shape(use.role).cols});
      for (std::int64_t i = 0; i < values.size(0); ++i) {
        const std::int64_t id = elements<std::int64_t>(asked)[top + i];
        if (id < 0 || id >= use.rows) fail("llama.cpp looked up row {} of {}", id, use.rows);
        weights_.read(use.role, use.first_row + id,
                      elements(values).subspan(i * values.size(1), values.size(1)));
      }
      put(use.output, batch, 0, 0, values);
    });
  }
  for (std::int64_t slice = 0; slice < stage.slices; ++slice) {
    if (rows[slice].empty()) continue;
    for_each_slabs(stage.uses, slice, [&](auto slabs) { apply(stage, slabs, rows[slice]); });
  }
}

Tensor Lanes::view(std::int32_t node, std::int64_t lane) const {
  const Node& own = schedule_.nodes[node];
  return at::from_blob(address(node, lane), {own.sizes[1], own.sizes[0]}, {own.strides[1] / 4, 1});
}

void Lanes::copy(std::span<const std::int32_t> nodes, std::int64_t from, std::int64_t to) const {
  for (const std::int32_t node : nodes) std::ranges::copy(bytes_of(node, from), address(node, to));
  arena_.release();
}

void Lanes::save(std::span<const std::int32_t> nodes, std::int64_t count,
                 const fs::path& file) const {
  RandomAccessFile saved(file, 0);
  for (std::int64_t lane = 0, at = 0; lane < count; ++lane) {
    for (const std::int32_t node : nodes)
      saved.write(std::exchange(at, at + schedule_.nodes[node].bytes), bytes_of(node, lane));
    arena_.release();
  }
  saved.sync();
}

void Lanes::restore(std::span<const std::int32_t> nodes, std::int64_t count,
                    const fs::path& file) const {
  const MappedFile saved(file);
  std::span rest = saved.bytes();
  for (std::int64_t lane = 0; lane < count; ++lane) {
    for (const std::int32_t node : nodes) {
      const std::span to = bytes_of(node, lane);
      if (to.size() > rest.size()) fail("{} is damaged; remove its folder", file.string());
      std::ranges::copy(std::exchange(rest, rest.subspan(to.size())).first(to.size()), to.begin());
    }
    release_pages(saved.bytes());
    arena_.release();
  }
}

}  // namespace bitwright
