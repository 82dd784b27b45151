#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/json.h"
#include "codec/compressed.h"
#include "target/compressed/compressed.h"
#include "target/compressed/config.h"
#include "target/compressed/layout.h"
#include "target/compressed/matcher.h"

namespace bitwright {
namespace {

// A module is quantized if it has this tensor.
constexpr std::string_view kScaleSuffix = ".weight_scale";
constexpr std::int64_t kMaxWidth = std::int64_t{1} << 30;

Json field(const Json& object, const char* key) { return object.value(key, Json()); }

std::optional<InputKind> input_kind(const Json& arguments) {
  if (arguments.is_null()) return InputKind::Float;
  for (const InputKind kind : {InputKind::Int8PerToken, InputKind::Fp8PerToken,
                               InputKind::Fp8PerGroup, InputKind::Nvfp4}) {
    const Json known = input_arguments(kind);
    constexpr std::array kKeys{"num_bits", "type",       "symmetric",
                               "strategy", "group_size", "dynamic"};
    const auto agrees = [&](const char* key) { return field(arguments, key) == field(known, key); };
    if (std::ranges::all_of(kKeys, agrees)) return kind;
  }
  return std::nullopt;
}

struct Codes {
  Packing packing;
  Shape shape;
};

// How a module's codes are stored, if that is a way we know.
std::optional<Codes> find_codes(const Checkpoint& checkpoint, const std::string& module) {
  const StoredTensor* packed = checkpoint.find(module + ".weight_packed");
  const StoredTensor& tensor = packed != nullptr ? *packed : checkpoint.at(module + ".weight");
  if (tensor.shape.size() != 2) return std::nullopt;
  Shape shape{tensor.shape[0], tensor.shape[1]};
  switch (tensor.dtype) {
    case Dtype::I8: return Codes{Packing::Int8, shape};
    case Dtype::F8_E4M3: return Codes{Packing::Fp8, shape};
    case Dtype::U8: return Codes{Packing::Nibbles, {shape.rows, 2 * shape.cols}};
    case Dtype::I32: {
      const StoredTensor& sizes = checkpoint.at(module + ".weight_shape");
      expect_layout(sizes, Dtype::I64, {2});
      std::memcpy(&shape.cols, sizes.bytes.last(sizeof shape.cols).data(), sizeof shape.cols);
      return Codes{Packing::Words, shape};
    }
    default: return std::nullopt;
  }
}

// The weights that share a scale; no columns stands for all of them.
Shape scale_tile(const Json& weights, Shape shape) {
  const Json strategy = field(weights, "strategy");
  const Json group = field(weights, "group_size");
  if (strategy == "block") {
    const Json& block = weights.at("block_structure");
    return {block.at(0).get<int>(), block.at(1).get<int>()};
  }
  if (group.is_number() && group > 0) return {1, group.get<int>()};
  return {strategy == "channel" || group == -1 ? 1 : shape.rows, 0};
}

std::optional<Codec> weight_codec(const Json& weights, const Codes& codes,
                                  const StoredTensor& scales, InputKind inputs) {
  const int bits = weights.value("num_bits", 8);
  const bool integer = weights.value("type", "int") == "int";
  const bool symmetric = weights.value("symmetric", true);
  const Shape tile = scale_tile(weights, codes.shape);
  if (tile.rows < 1 || tile.cols < 0) return std::nullopt;
  const auto group = static_cast<int>(tile.cols);
  if (codes.packing == Packing::Nibbles) {
    if (integer || bits != 4 || group != kNvfp4Group) return std::nullopt;
    return nvfp4_codec(inputs);
  }
  const std::optional<FloatType> type = to_float_type(scales.dtype);
  if (!type) return std::nullopt;
  if (codes.packing == Packing::Fp8) {
    if (integer || bits != 8 || !symmetric) return std::nullopt;
    return fp8_codec(group, static_cast<int>(tile.rows), *type, inputs);
  }
  const bool packed_zero_points = codes.packing == Packing::Words && tile.rows == 1;
  if (!integer || bits < 2 || bits > 8 || !(symmetric || packed_zero_points)) return std::nullopt;
  Codec codec = integer_codec(bits, group, symmetric, *type, inputs);
  codec.group_rows = static_cast<int>(tile.rows);
  return codec;
}

// With "actorder": "group", each column names its group.
std::vector<std::int32_t> column_groups(const StoredTensor& tensor, std::int64_t groups) {
  std::vector<std::int32_t> indices(tensor.elements());
  std::memcpy(indices.data(), tensor.bytes.data(), tensor.bytes.size());
  if (std::ranges::any_of(indices, [&](std::int32_t i) { return i < 0 || i >= groups; })) {
    refuse("{} names a group that does not exist", tensor.name);
  }
  return indices;
}

void give_each_column_its_grid(const StoredTensor& group_indices, Quantized& rows) {
  const std::int64_t groups = rows.codec.groups_in_row(rows.cols);
  const std::vector<std::int32_t> indices = column_groups(group_indices, groups);
  for (std::vector<float>* grid : {&rows.scales, &rows.offsets}) {
    std::vector<float> spread;
    spread.reserve(rows.codes.size());
    for (std::int64_t row = 0; row < rows.rows; ++row) {
      for (const std::int32_t group : indices) spread.push_back((*grid)[row * groups + group]);
    }
    *grid = std::move(spread);
  }
  rows.codec.group = 1;
}

float global_scale(const StoredTensor& tensor) {
  float scale = 0;
  load_floats(FloatType::F32, tensor.bytes, {&scale, 1});
  if (!std::isfinite(scale) || scale <= 0) refuse("{} is {}, not positive", tensor.name, scale);
  return scale;
}

FolderTensor packed_module(const Checkpoint& checkpoint, const std::string& module,
                           const Codes& codes, const Codec& codec) {
  const auto [rows, cols] = codes.shape;
  FolderTensor tensor{.name = module + ".weight", .type = codec.name, .shape = {rows, cols}};
  const auto take = [&](const TensorLayout& part) -> const StoredTensor& {
    const StoredTensor& stored = checkpoint.at(part.name);
    const bool scalar = stored.elements() == 1 &&  // saved with any rank
                        tensor_bytes(part.dtype, part.shape) == byte_width(part.dtype);
    expect_layout(stored, part.dtype, scalar ? stored.shape : part.shape);
    tensor.parts.push_back(&stored);
    return stored;
  };
  const ModuleLayout layout = module_layout(module, codes.shape, codec, codes.packing);
  CompressedMatrix matrix{codec, codes.packing, cols};
  matrix.tensors.codes = take(layout.codes).bytes;
  matrix.tensors.scales = take(layout.scales).bytes;
  if (layout.zero_points) matrix.tensors.zero_points = take(*layout.zero_points).bytes;
  if (layout.shape) take(*layout.shape);
  if (layout.global_scale) matrix.global_scale = global_scale(take(*layout.global_scale));
  tensor.inputs.kind = codec.inputs;
  if (layout.input_global_scale) {
    tensor.inputs.global_scale = global_scale(take(*layout.input_global_scale));
  }
  const StoredTensor* order = checkpoint.find(module + ".weight_g_idx");
  if (order != nullptr) take({order->name, Dtype::I32, {cols}});

  tensor.read = [matrix, order](std::int64_t first, std::span<float> values) {
    const std::int64_t first_row = first / matrix.cols;
    Quantized part = unpack_compressed(matrix, first_row, std::ssize(values) / matrix.cols);
    if (order != nullptr) give_each_column_its_grid(*order, part);
    decode(part, values);
    release_pages(matrix.code_rows(first_row, part.rows));
  };
  return tensor;
}

void read_module(const Checkpoint& checkpoint, const std::string& module, const Json& scheme,
                 PackedModules& modules) {
  const Json input_settings = field(scheme, "input_activations");
  const std::optional<InputKind> inputs = input_kind(input_settings);
  if (!inputs || !field(scheme, "output_activations").is_null()) {
    modules.obstacle = fmt::format(
        "{} rounds its activations in a way that is not modelled, such as with static scales",
        module);
  }
  const std::optional<Codes> codes = find_codes(checkpoint, module);
  if (codes && (std::min(codes->shape.rows, codes->shape.cols) < 1 ||
                std::max(codes->shape.rows, codes->shape.cols) > kMaxWidth)) {
    refuse("{} claims to be {} x {}", module, codes->shape.rows, codes->shape.cols);
  }
  const Json& weights = scheme.at("weights");
  const StoredTensor& scales = checkpoint.at(module + std::string(kScaleSuffix));
  const InputKind named_inputs = inputs.value_or(InputKind::Fp8PerToken);  // never run if unknown
  const auto codec = codes ? weight_codec(weights, *codes, scales, named_inputs) : std::nullopt;
  if (codes && codec) {
    modules.tensors.push_back(packed_module(checkpoint, module, *codes, *codec));
  } else {
    modules.obstacle =
        fmt::format("{} is not a packed integer, FP8 or NVFP4 matrix; its settings are {}", module,
                    weights.dump());
  }
}

}  // namespace

PackedModules read_compressed_modules(const Checkpoint& checkpoint, const Json& settings) {
  const Json sparsity = field(settings, "sparsity_config");
  if (!sparsity.empty() && field(sparsity, "format") != "dense") {
    return {.obstacle = "sparse storage (sparsity_config) is not decoded"};
  }
  std::vector<std::string> names;
  for (const StoredTensor& tensor : checkpoint.tensors()) {
    if (tensor.name.ends_with(kScaleSuffix)) {
      names.push_back(tensor.name.substr(0, tensor.name.size() - kScaleSuffix.size()));
    }
  }
  PackedModules modules;
  const std::vector<const Json*> schemes = match_schemes(settings, names);
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (schemes[i] == nullptr) {
      modules.obstacle = fmt::format("{} has scales, but config.json gives it no scheme", names[i]);
    } else {
      read_module(checkpoint, names[i], *schemes[i], modules);
    }
  }
  if (!field(settings, "transform_config").empty()) {
    modules.obstacle = "rotations (transform_config) are not applied";
  }
  return modules;
}

}  // namespace bitwright
