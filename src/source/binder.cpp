#include "source/binder.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <limits>

#include "source/quantized_source.h"

namespace bitwright {
namespace {

constexpr std::size_t kProblemsShown = 12;

/// Parts of the names of buffers, training state and activation scales, which we never read.
constexpr auto kLeftovers = std::to_array<std::string_view>(
    {"rotary_emb.", "position_ids", "masked_bias", "_extra_state", "v_head.summary.",
     ".input_scale", "activation_scale", ".k_scale", ".v_scale", ".kv_scale"});

bool is_leftover(const StoredTensor& tensor) {
  const auto names_it = [&](std::string_view part) {
    return tensor.name.find(part) != std::string::npos;
  };
  const auto is_zero = [](std::byte byte) { return byte == std::byte{0}; };
  return tensor.bytes.empty() || std::ranges::any_of(kLeftovers, names_it) ||
         (tensor.name.ends_with(".bias") && std::ranges::all_of(tensor.bytes, is_zero));
}

bool is_centred(Role role, const Blueprint& blueprint) {
  return blueprint.centred_norms && is_vector(role) && !role.bias && !is_bare(role) &&
         role.kind != Kind::MixerNorm && !(role == kFinalNorm && blueprint.plain_final_norm);
}

Shape fused_shape(const std::vector<Role>& roles, const Architecture& model) {
  Shape whole;
  for (const Role role : roles) {
    const Shape part = shape_of(role, model);
    whole = {whole.rows + part.rows, part.cols};
  }
  return whole;
}

std::vector<std::int64_t> stack_dimensions(const std::vector<Role>& roles, bool transposed,
                                           const Architecture& model) {
  const auto [rows, cols] = fused_shape(roles, model);
  return {model.experts.count, transposed ? cols : rows, transposed ? rows : cols};
}

}  // namespace

Binder::Binder(const Stored& stored, const Blueprint& blueprint, Binding& binding)
    : checkpoint_(stored.checkpoint),
      fp8_block_(stored.fp8_block),
      blueprint_(blueprint),
      binding_(binding),
      uses_(checkpoint_.tensors().size(), Use::None) {}

bool Binder::attach_scales(StoredMatrix& matrix, bool transposed) {
  const StoredTensor& weights = *matrix.tensor;
  const StoredTensor* scales = matrix.scales;
  if (scales == nullptr) {
    problem("{0} is FP8, but neither {0}_scale_inv nor {0}_scale is stored", weights.name);
  } else if (!to_float_type(scales->dtype)) {
    problem("{} is {}, not BF16, F16 or F32", scales->name, to_string(scales->dtype));
  } else if (const auto block = scaled_block(weights, *scales, transposed, fp8_block_)) {
    matrix.block = *block;
    return true;
  } else {
    problem(
        "{} has shape {}, which is not one scale for all of {}, for a row, or for a block of {} x "
        "{}",
        scales->name, scales->shape, weights.shape, fp8_block_.rows, fp8_block_.cols);
  }
  return false;
}

std::optional<StoredMatrix> Binder::open(const std::string& name,
                                         const std::vector<std::int64_t>& dimensions,
                                         bool transposed, const StoredTensor* shared_scale) {
  const StoredTensor* stored = checkpoint_.find(name);
  if (stored == nullptr) return problem("{} is missing", name);
  use_of(*stored) = Use::Claimed;
  const bool vector = dimensions.size() == 1;
  const bool fp8 = is_fp8(stored->dtype) && !vector;
  StoredMatrix matrix{.tensor = stored,
                      .shape = {vector ? 1 : dimensions[dimensions.size() - 2], dimensions.back()},
                      .scales = fp8 ? find_scales(checkpoint_, *stored) : nullptr};
  if (fp8 && matrix.scales == nullptr) matrix.scales = shared_scale;
  if (matrix.scales != nullptr) use_of(*matrix.scales) = Use::Claimed;
  if (!fp8 && !to_float_type(stored->dtype)) {
    return problem("{} is {}, not BF16, F16 or F32", name, to_string(stored->dtype));
  }
  if (stored->shape != dimensions) {
    return problem("{} has shape {}, where the config implies {}", name, stored->shape, dimensions);
  }
  if (fp8 && !attach_scales(matrix, transposed)) return std::nullopt;
  return matrix;
}

void Binder::add(Role role, const Location& location, const RowMap& rows, bool fused) {
  const StoredTensor& stored = *location.matrix.tensor;
  binding_.locations[role] = location;
  binding_.tensors[role] = {
      .name = stored.name,
      .part = fused ? to_string(Role{.kind = role.kind, .expert = role.expert}) : "",
      .shape = location.shape,
      .type = to_float_type(stored.dtype).value_or(FloatType::BF16),
      .fp8 = is_fp8(stored.dtype),
      .mxfp4 = location.matrix.mxfp4,
      .rows = rows,
      .values = {.centre = is_centred(role, blueprint_) ? 1.0F : 0.0F}};
}

void Binder::claim(const std::string& name, const std::vector<Role>& roles,
                   const std::function<RowMap(Kind)>& interleaving) {
  const Shape whole = fused_shape(roles, binding_.architecture);
  std::vector dimensions{whole.rows, whole.cols};
  if (is_vector(roles.front())) dimensions = {whole.cols};
  if (is_convolution(roles.front())) dimensions = {whole.rows, 1, whole.cols};
  const auto matrix = open(name, dimensions, /*transposed=*/false);
  if (!matrix) return;
  std::int64_t row = 0;
  for (const Role role : roles) {
    const Shape shape = shape_of(role, binding_.architecture);
    const RowMap rows = interleaving ? interleaving(role.kind) : RowMap(row);
    add(role, {.matrix = *matrix, .shape = shape, .rows = rows}, rows, roles.size() > 1);
    row += shape.rows;
  }
}

std::optional<StoredMatrix> Binder::open_mxfp4(const std::string& name, Shape shape) {
  const std::int64_t count = binding_.architecture.experts.count;
  const StoredTensor& blocks = checkpoint_.at(name + "_blocks");
  const StoredTensor* scales = checkpoint_.find(name + "_scales");
  use_of(blocks) = Use::Claimed;
  if (scales == nullptr) return problem("{}_scales is missing", name);
  use_of(*scales) = Use::Claimed;
  const std::vector grid{count, shape.rows, shape.cols / kMxBlock};
  const std::vector<std::int64_t> codes{count, shape.rows, grid.back(), kMxBlock / 2};
  if (blocks.dtype != Dtype::U8 || scales->dtype != Dtype::U8 || blocks.shape != codes ||
      scales->shape != grid || shape.cols % kMxBlock != 0) {
    return problem("{} and its scales are {} and {}, where the config implies U8 {} and {}",
                   blocks.name, blocks.shape, scales->shape, codes, grid);
  }
  return StoredMatrix{.tensor = &blocks, .shape = shape, .scales = scales, .mxfp4 = true};
}

void Binder::claim_stack(const std::string& name, const std::vector<Role>& roles, bool transposed,
                         bool interleaved) {
  const Architecture& model = binding_.architecture;
  const bool packed = interleaved && is_stored(name + "_blocks");
  transposed = transposed && !packed;
  const auto matrix = packed ? open_mxfp4(name, fused_shape(roles, model))
                             : open(name, stack_dimensions(roles, transposed, model), transposed);
  for (std::int64_t part = 0; matrix && part < std::ssize(roles); ++part) {
    Role role = roles[part];
    const Shape shape = shape_of(role, model);
    const RowMap rows = interleaved && roles.size() > 1
                            ? RowMap::strided(shape.rows, part, 1, std::ssize(roles))
                            : RowMap(part * shape.rows);
    for (role.expert = 0; role.expert < model.experts.count; ++role.expert) {
      const std::int64_t corner = role.expert * matrix->shape.rows;
      const Location location{.matrix = *matrix,
                              .shape = shape,
                              .rows = rows.shifted(transposed ? 0 : corner),
                              .transposed = transposed,
                              .corner = corner};
      add(role, location, rows, /*fused=*/true);
    }
  }
}

// A row for each expert, in which the roles' entries take turns.
void Binder::claim_stacked_biases(const std::string& name, const std::vector<Role>& roles) {
  const Architecture& model = binding_.architecture;
  const std::int64_t width = fused_shape(roles, model).rows;
  const auto matrix = open(name, {model.experts.count, width}, /*transposed=*/false);
  for (std::int64_t part = 0; matrix && part < std::ssize(roles); ++part) {
    Role role = bias_of(roles[part]);
    const Shape shape = shape_of(role, model);
    const RowMap entries = RowMap::strided(shape.cols, part, 1, std::ssize(roles));
    for (role.expert = 0; role.expert < model.experts.count; ++role.expert) {
      add(role,
          {.matrix = *matrix, .shape = shape, .rows = RowMap(role.expert), .columns = entries},
          entries, /*fused=*/true);
    }
  }
}

// With gates, one of the two stacks may be square, but never both, so together they show their
// orientation.
void Binder::claim_stacks(const ExpertLayout& layout, const std::string& prefix, int layer) {
  const Site at{layer, 0};
  const std::string first = prefix + std::string(layout.pattern(Kind::Up));
  const std::string last = prefix + std::string(layout.down);
  const bool gated = !layout.gate.empty();
  const auto inputs = gated ? std::vector{at(Kind::Gate), at(Kind::Up)} : std::vector{at(Kind::Up)};
  const std::vector outputs{at(Kind::Down)};
  const auto fits_transposed = [&](const std::string& name, const std::vector<Role>& roles) {
    const StoredTensor* stored = checkpoint_.find(name);
    return stored != nullptr &&
           stored->shape == stack_dimensions(roles, /*transposed=*/true, binding_.architecture);
  };
  const bool transposed = layout.interleaved || (gated && fits_transposed(first, inputs) &&
                                                 fits_transposed(last, outputs));
  claim_stack(first, inputs, transposed, layout.interleaved);
  claim_stack(last, outputs, transposed, layout.interleaved);
  if (!layout.interleaved) return;
  claim_stacked_biases(first + "_bias", inputs);
  claim_stacked_biases(last + "_bias", outputs);
}

void Binder::claim_parts(const std::string& module, Role table) {
  const Shape whole = shape_of(table, binding_.architecture);
  const bool in_one = !is_stored(module + ".shard_0.weight");
  std::int64_t rows = 0;
  for (table.part = 0; rows < whole.rows; ++table.part) {
    const std::string name =
        in_one ? module + ".weight" : fmt::format("{}.shard_{}.weight", module, table.part);
    const StoredTensor* stored = checkpoint_.find(name);
    Shape shape{whole.rows - rows, whole.cols};
    if (!in_one && stored != nullptr && !stored->shape.empty())
      shape.rows = std::clamp<std::int64_t>(stored->shape.front(), 1, shape.rows);
    const auto matrix = open(name, {shape.rows, shape.cols}, /*transposed=*/false,
                             checkpoint_.find(module + ".weight_scale"));
    if (!matrix) return;
    add(table, {.matrix = *matrix, .shape = shape}, {}, /*fused=*/false);
    rows += shape.rows;
  }
}

void Binder::claim_hashes(const std::string& module, NgramMemory& memory) {
  const auto bytes = std::as_writable_bytes(std::span(memory.multipliers));
  const StoredTensor* own = checkpoint_.find(memory.integers(module).front().name);
  if (own != nullptr && own->dtype == Dtype::I64 && own->bytes.size() == bytes.size())
    std::ranges::copy(own->bytes, bytes.begin());
  const auto [least, most] = std::ranges::minmax(memory.multipliers);
  if (least < 1 ||
      most > std::numeric_limits<std::int64_t>::max() / binding_.architecture.vocabulary)
    problem("the hashes of {} overflow with this vocab_size", module);
  for (const auto& [name, values] : memory.integers(module)) {
    const StoredTensor* stored = checkpoint_.find(name);
    if (stored == nullptr) continue;
    use_of(*stored) = Use::Claimed;
    if (!std::ranges::equal(stored->bytes, std::as_bytes(std::span(values))))
      problem("{} is not the I64 {} that the config implies", name, values);
  }
}

void Binder::skip(std::string_view prefix, bool reported) {
  const std::vector<StoredTensor>& tensors = checkpoint_.tensors();
  auto tensor = std::ranges::lower_bound(tensors, prefix, {}, &StoredTensor::name);
  for (; tensor != tensors.end() && tensor->name.starts_with(prefix); ++tensor) {
    use_of(*tensor) = reported ? Use::Leftover : Use::Claimed;
  }
}

void Binder::skip_tower(const Wrapper& wrapper) {
  for (const StoredTensor& tensor : checkpoint_.tensors()) {
    if (is_in_tower(wrapper, tensor.name)) use_of(tensor) = Use::Claimed;
  }
}

void Binder::finish(const Config& config, std::string_view family) {
  std::vector<std::string_view> leftovers;
  for (const StoredTensor& tensor : checkpoint_.tensors()) {
    if (use_of(tensor) == Use::Claimed) continue;
    if (use_of(tensor) == Use::Leftover || is_leftover(tensor)) {
      leftovers.emplace_back(tensor.name);
    } else {
      problem("{} has no role in this model", tensor.name);
    }
  }
  if (const std::size_t count = problems_.size(); count > kProblemsShown) {
    problems_.resize(kProblemsShown);
    problem("and {} more", count - kProblemsShown);
  }
  if (!problems_.empty()) {
    config.reject(fmt::format(
        "the weights do not match this {} config; check that both come from one model:\n  {}",
        family, fmt::join(problems_, "\n  ")));
  }
  if (!leftovers.empty()) {
    config.warn(fmt::format("left out {} stored tensors that the model does not use, such as {}",
                            leftovers.size(), leftovers.front()));
  }
}

}  // namespace bitwright
