#include "target/folder_target.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/json.h"
#include "codec/encode.h"
#include "target/side_files.h"

namespace bitwright {
namespace {

FloatType choose_float_type(const Source& source, const TargetOptions& options) {
  if (options.dtype == FloatType::F32) refuse("--dtype must be bfloat16 or float16");
  const FloatType stored = source.tensors().at({0, Kind::Query}).type;
  return options.dtype.value_or(stored == FloatType::F32 ? FloatType::BF16 : stored);
}

void check_assignment(const FolderTarget& target, const Assignment& assignment) {
  for (const std::vector<Role>& unit : target.units()) {
    for (const Role role : unit) {
      const std::string& name = target.places().at(role).name;
      if (!assignment.contains(role)) fail("{} was given no type", name);
      const Codec& codec = assignment.at(role);
      if (!target.accepts(role, codec)) fail("{} cannot be stored as {}", name, codec.name);
      if (codec.name != assignment.at(unit.front()).name) {
        fail("{} must have the type of the matrices that it is fused with", name);
      }
    }
  }
}

}  // namespace

FolderTarget::FolderTarget(const Source& source, const TargetOptions& options, Places places)
    : source_(source), places_(std::move(places)), type_(choose_float_type(source, options)) {}

Codec FolderTarget::codec(std::string_view name) const {
  const std::string lower = lowercase(name);
  Codec plain = float_codec(type_);
  if (lower == plain.name || lower == "bf16") return plain;  // "bf16" is "not quantized" anywhere
  for (const Codec& codec : codecs()) {
    if (codec.name == lower) return codec;
  }
  refuse("unknown type '{}'. The types are {}, and {}", name, codec_names(), plain.name);
}

FloatType FolderTarget::float_type(Role role) const {
  return role.kind == Kind::Router && role.bias ? FloatType::F32 : type_;
}

std::vector<TensorLayout> FolderTarget::matrix_layouts(const Place& place, Shape shape,
                                                       const Codec& codec) const {
  if (!codec.plain) return packed_layouts(place.module(), shape, codec);
  return {{place.name, to_dtype(type_), {shape.rows, shape.cols}}};
}

std::int64_t FolderTarget::matrix_bytes(Role role, const Codec& codec) const {
  const Place& place = places_.at(role);
  const auto bytes_above = [&](std::int64_t row) {
    std::int64_t bytes = 0;
    if (row == 0) return bytes;  // so the first part pays for what a fused tensor has once
    for (const TensorLayout& tensor : matrix_layouts(place, {row, place.shape.cols}, codec)) {
      bytes += tensor_bytes(tensor.dtype, tensor.shape).value_or(0);
    }
    return bytes;
  };
  return bytes_above(place.first_row + source_.shape(role).rows) - bytes_above(place.first_row);
}

std::vector<TensorLayout> FolderTarget::layouts(const Assignment& assignment) const {
  check_assignment(*this, assignment);
  std::vector<TensorLayout> tensors;
  for (const auto& [role, place] : places_) {
    if (!is_matrix(role)) {
      tensors.push_back({place.name, to_dtype(float_type(role)), place.axes(role)});
    } else if (place.first_row == 0) {
      for (TensorLayout& tensor : matrix_layouts(place, place.shape, assignment.at(role))) {
        if (place.slices > 0) {
          tensor.shape = {place.slices, tensor.shape[0] / place.slices, tensor.shape[1]};
        }
        tensors.push_back(std::move(tensor));
      }
    }
  }
  return tensors;
}

std::int64_t FolderTarget::file_bytes(const Assignment& assignment) const {
  return safetensors_bytes(layouts(assignment), metadata());
}

FolderWriter::FolderWriter(const FolderTarget& target, fs::path folder, Assignment assignment)
    : target_(target),
      folder_(std::move(folder)),
      assignment_(std::move(assignment)),
      file_(folder_ / kSingleShard, target.layouts(assignment_), target.metadata()) {}

void FolderWriter::write_rows(Role role, std::int64_t first_row, const Quantized& rows) {
  const Shape shape = target_.source().shape(role);
  if (rows.codec.name != assignment_.at(role).name || rows.cols != shape.cols ||
      first_row % 128 != 0 || first_row + rows.rows > shape.rows) {
    fail("{} x {} {} at row {} is not part of {}", rows.rows, rows.cols, rows.codec.name, first_row,
         place(role).name);
  }
  const std::int64_t stored_row = place(role).first_row + first_row;
  if (rows.codec.plain) {
    write_values(place(role).name, target_.type(), stored_row * rows.cols, rows.values);
  } else {
    write_packed(role, stored_row, rows);
  }
}

void FolderWriter::write_floats(Role role, std::span<const float> values) {
  write_values(place(role).name, target_.float_type(role), 0, values);
}

void FolderWriter::write_values(const std::string& name, FloatType type, std::int64_t first,
                                std::span<const float> values) {
  const float largest = largest_magnitude(values);
  if (std::isinf(round_to(type, largest))) {
    refuse("{} holds {}, which overflows {}; try --dtype bfloat16", name, largest,
           float_codec(type).name);
  }
  std::vector<std::byte> bytes(values.size() * byte_width(type));
  store_floats(type, values, bytes);
  file_.write(name, first * byte_width(type), bytes);
}

void FolderWriter::finish() {
  file_.finish();
  copy_side_files(target_.source().folder(), folder_);
  write_json(folder_ / "config.json", target_.config(assignment_));
}

}  // namespace bitwright
