#include "target/compressed/layout.h"

#include <fmt/format.h>

#include <map>

namespace bitwright {

std::vector<TensorLayout> ModuleLayout::all() const {
  std::vector<TensorLayout> tensors{codes, scales};
  for (const auto& tensor : {zero_points, shape, global_scale, input_global_scale}) {
    if (tensor) tensors.push_back(*tensor);
  }
  return tensors;
}

ModuleLayout module_layout(const std::string& module, Shape shape, const Codec& codec,
                           Packing packing) {
  static const std::map<Packing, std::pair<const char*, Dtype>> kCodes{
      {Packing::Words, {".weight_packed", Dtype::I32}},
      {Packing::Int8, {".weight", Dtype::I8}},
      {Packing::Fp8, {".weight", Dtype::F8_E4M3}},
      {Packing::Nibbles, {".weight_packed", Dtype::U8}},
  };
  const auto& [suffix, dtype] = kCodes.at(packing);
  const std::int64_t row_bytes = packed_row_bytes(packing, codec.bits, shape.cols);
  const std::int64_t groups = codec.groups_in_row(shape.cols);
  const bool two_level = codec.has_global_scale();
  ModuleLayout layout{
      .codes = {module + suffix, dtype, {shape.rows, row_bytes / byte_width(dtype)}},
      .scales = {module + ".weight_scale",
                 two_level ? Dtype::F8_E4M3 : to_dtype(codec.scale_type),
                 {(shape.rows + codec.group_rows - 1) / codec.group_rows, groups}}};
  if (codec.offset == OffsetKind::ZeroPoint) {
    layout.zero_points = {
        module + ".weight_zero_point", Dtype::I32, {packed_words(shape.rows, codec.bits), groups}};
  }
  if (packing == Packing::Words) layout.shape = {module + ".weight_shape", Dtype::I64, {2}};
  if (two_level) layout.global_scale = {module + ".weight_global_scale", Dtype::F32, {1}};
  if (codec.needs_input_range()) {
    layout.input_global_scale = {module + ".input_global_scale", Dtype::F32, {1}};
  }
  return layout;
}

std::string cache_scale_name(const std::string& key_module, char which) {
  return fmt::format("{}.{}_scale", key_module.substr(0, key_module.rfind('.')), which);
}

}  // namespace bitwright
