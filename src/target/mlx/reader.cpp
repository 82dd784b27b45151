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

FolderTensor packed_module(const Checkpoint& checkpoint, const std::string& module,
                           const StoredTensor& scales, const Json& settings, bool mxfp4) {
  const int bits = mxfp4 ? 4 : setting_or(settings, "bits", 4);
  const int group = mxfp4 ? kMxBlock : setting_or(settings, "group_size", 64);
  if (std::ranges::count(kMlxWidths, bits) == 0 || std::ranges::count(kMlxGroups, group) == 0) {
    refuse("config.json gives {} {} bits in groups of {}, which MLX lacks", module, bits, group);
  }
  if (scales.shape.size() < 2 || scales.bytes.empty()) refuse("{} is not a matrix", scales.name);
  const std::int64_t cols = scales.shape.back() * group;
  std::vector<std::int64_t> shape = scales.shape;
  shape.back() = cols * bits / 32;
  const StoredTensor& weight = checkpoint.at(module + ".weight");
  const StoredTensor& biases = mxfp4 ? scales : checkpoint.at(module + ".biases");
  expect_layout(weight, Dtype::U32, shape);
  expect_layout(biases, mxfp4 ? Dtype::U8 : scales.dtype, scales.shape);
  shape.back() = cols;

  const Codec codec =
      mxfp4 ? mlx_mxfp4_codec() : mlx_affine_codec(bits, group, float_type_of(scales));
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
  if (!mxfp4) parts.push_back(&biases);
  return {weight.name, codec.name, shape, parts, read};
}

}  // namespace

PackedModules read_mlx_modules(const Checkpoint& checkpoint, const Json& settings) {
  constexpr std::string_view kScales = ".scales";
  PackedModules modules;
  for (const StoredTensor& tensor : checkpoint.tensors()) {
    if (!tensor.name.ends_with(kScales)) continue;
    const std::string module = tensor.name.substr(0, tensor.name.size() - kScales.size());
    const Json& own = settings_for(settings, module);
    const std::string mode = own.value("mode", "affine");
    if (mode == "affine" || mode == "mxfp4") {
      modules.tensors.push_back(packed_module(checkpoint, module, tensor, own, mode == "mxfp4"));
    } else {
      modules.obstacle =
          fmt::format("{} is in {} mode, and only affine and mxfp4 are decoded", module, mode);
    }
  }
  return modules;
}

}  // namespace bitwright
