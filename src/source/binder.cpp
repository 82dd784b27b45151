#include "source/binder.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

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
         role.kind != Kind::MixerNorm;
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
                                         bool transposed) {
  const StoredTensor* stored = checkpoint_.find(name);
  if (stored == nullptr) return problem("{} is missing", name);
  use_of(*stored) = Use::Claimed;
  const bool vector = dimensions.size() == 1;
  const bool fp8 = is_fp8(stored->dtype) && !vector;
  StoredMatrix matrix{.tensor = stored,
                      .shape = {vector ? 1 : dimensions[dimensions.size() - 2], dimensions.back()},
                      .scales = fp8 ? find_scales(checkpoint_, *stored) : nullptr};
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
      .rows = rows,
      .values = {.centre = is_centred(role, blueprint_) ? 1.0F : 0.0F}};
}

void Binder::claim(const std::string& name, const std::vector<Role>& roles,
                   const std::function<RowMap(Kind)>& interleaving) {
  const Shape whole = fused_shape(roles, binding_.architecture);
  std::vector dimensions{whole.rows, whole.cols};
  if (is_vector(roles.front())) dimensions = {whole.cols};
  if (roles.front().kind == Kind::Convolution) dimensions = {whole.rows, 1, whole.cols};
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

void Binder::claim_stack(const std::string& name, const std::vector<Role>& roles, bool transposed) {
  const Architecture& model = binding_.architecture;
  const auto matrix = open(name, stack_dimensions(roles, transposed, model), transposed);
  if (!matrix) return;
  std::int64_t first_row = 0;
  for (Role role : roles) {
    const Shape shape = shape_of(role, model);
    const RowMap rows(first_row);
    for (role.expert = 0; role.expert < model.experts.count; ++role.expert) {
      const std::int64_t corner = role.expert * matrix->shape.rows;
      const Location location{.matrix = *matrix,
                              .shape = shape,
                              .rows = rows.shifted(transposed ? 0 : corner),
                              .transposed = transposed,
                              .corner = corner};
      add(role, location, rows, /*fused=*/true);
    }
    first_row += shape.rows;
  }
}

// One of the two stacks may be square, but never both, so together they show their orientation.
void Binder::claim_stacks(const std::string& gate_up, const std::string& down, int layer) {
  const auto role = [&](Kind kind) { return Role{.layer = layer, .kind = kind, .expert = 0}; };
  const std::vector inputs{role(Kind::Gate), role(Kind::Up)};
  const std::vector outputs{role(Kind::Down)};
  const auto fits_transposed = [&](const std::string& name, const std::vector<Role>& roles) {
    const StoredTensor* stored = checkpoint_.find(name);
    return stored != nullptr &&
           stored->shape == stack_dimensions(roles, /*transposed=*/true, binding_.architecture);
  };
  const bool transposed = fits_transposed(gate_up, inputs) && fits_transposed(down, outputs);
  claim_stack(gate_up, inputs, transposed);
  claim_stack(down, outputs, transposed);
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
