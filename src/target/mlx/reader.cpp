#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "codec/mlx_affine.h"
#include "target/mlx/mlx.h"

namespace bitwright {
namespace {

// An override replaces the top-level settings whole, and what it leaves out is MLX's own default.
const Json& settings_for(const Json& settings, const std::string& module) {
  const auto found = settings.find(module);
  return found != settings.end() && found->is_object() ? *found : settings;
}

// mlx-lm's mixed recipes write null where they mean the default.
int setting_or(const Json& settings, const char* key, int fallback) {
  const Json value = settings.value(key, Json());
  return value.is_null() ? fallback : value.get<int>();
}

Codec affine_codec(const std::string& module, const StoredTensor& scales, const Json& settings) {
  const int bits = setting_or(settings, "bits", 4);
  const int group = setting_or(settings, "group_size", 64);
  if (std::ranges::count(kMlxWidths, bits) == 0 || std::ranges::count(kMlxGroups, group) == 0) {
    refuse("config.json gives {} {} bits in groups of {}, which MLX lacks", module, bits, group);
  }
  return mlx_affine_codec(bits, group, float_type_of(scales));
}

FolderTensor packed_module(const Checkpoint& checkpoint, const std::string& module,
                           const StoredTensor& scales, const Codec& codec) {
  if (scales.shape.size() < 2 || scales.bytes.empty()) refuse("{} is not a matrix", scales.name);
  const bool affine = codec.has_offsets();
  const std::int64_t cols = scales.shape.back() * codec.group;
  std::vector<std::int64_t> shape = scales.shape;
  shape.back() = cols * codec.bits / 32;
  const StoredTensor& weight = checkpoint.at(module + ".weight");
  const StoredTensor& biases = affine ? checkpoint.at(module + ".biases") : scales;
  expect_layout(weight, Dtype::U32, shape);
  expect_layout(biases, affine ? scales.dtype : Dtype::U8, scales.shape);
  shape.back() = cols;

  const auto read = [&weight, &scales, &biases, codec, cols](std::int64_t first,
                                                             std::span<float> values) {
    const auto rows_of = [&](const StoredTensor& tensor) {
      const std::int64_t row_bytes = tensor.shape.back() * byte_width(tensor.dtype);
      return tensor.bytes.subspan(first / cols * row_bytes, std::ssize(values) / cols * row_bytes);
    };
    decode(unpack_mlx_affine(codec, cols, {rows_of(weight), rows_of(scales), rows_of(biases)}),
           values);
    for (const StoredTensor* tensor : {&weight, &scales, &biases}) release_pages(rows_of(*tensor));
  };
  std::vector parts{&weight, &scales};
  if (affine) parts.push_back(&biases);
  return {weight.name, codec.name, shape, parts, read};
}

}  // namespace

PackedModules read_mlx_modules(const Checkpoint& checkpoint, const Json& settings) {
  constexpr std::string_view kScales = ".scales";
  const std::vector<Codec> modes = mlx_modes();
  PackedModules modules;
  for (const StoredTensor& tensor : checkpoint.tensors()) {
    if (!tensor.name.ends_with(kScales)) continue;
    const std::string module = tensor.name.substr(0, tensor.name.size() - kScales.size());
    const Json& own = settings_for(settings, module);
    const std::string mode = own.value("mode", "affine");
    const auto other = std::ranges::find(modes, mode, &Codec::name);
    if (mode == "affine" || other != modes.end()) {
      const Codec codec = mode == "affine" ? affine_codec(module, tensor, own) : *other;
      modules.tensors.push_back(packed_module(checkpoint, module, tensor, codec));
    } else {
      modules.obstacle = fmt::format("{} is in {} mode, which is not decoded", module, mode);
    }
  }
  return modules;
}

}  // namespace bitwright
