#include "target/folder_target.h"

#include <algorithm>
#include <cmath>
#include <iterator>

#include "base/error.h"
#include "base/json.h"
#include "base/letters.h"
#include "base/python_json.h"
#include "codec/encode.h"
#include "target/side_files.h"

namespace bitwright {
namespace {

FloatType choose_float_type(const Source& source, const TargetOptions& options) {
  if (options.dtype == FloatType::F32) refuse("--dtype must be bfloat16 or float16");
  const Role last_of_first_layer =
      source.architecture().stack.front().back().paths.front().first_branch(source).writer();
  const FloatType stored = source.tensors().at(last_of_first_layer).type;
  return options.dtype.value_or(stored == FloatType::F32 ? FloatType::BF16 : stored);
}

std::int64_t total_bytes(const std::vector<TensorLayout>& tensors) {
  std::int64_t bytes = 0;
  for (const TensorLayout& tensor : tensors) {
    bytes += tensor_bytes(tensor.dtype, tensor.shape).value_or(0);
  }
  return bytes;
}

Place twin_of(Place place) {
  place.name = place.twin;
  return place;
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
    : source_(source),
      places_(std::move(places)),
      type_(choose_float_type(source, options)),
      shard_bytes_(options.shard_bytes.value_or(kUsualFolderShardBytes)),
      keep_basis_(options.keep_basis) {}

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
  const bool wide_decay =
      role.kind == Kind::Decay && source_.tensors().at(role).type == FloatType::F32;
  return wide_decay || (role.kind == Kind::Router && role.bias &&
                        !source_.architecture().experts.biased_logits)
             ? FloatType::F32
             : type_;
}

std::vector<TensorLayout> FolderTarget::matrix_layouts(const Place& place, Shape shape,
                                                       const Codec& codec) const {
  const auto under = [&](const Place& own) -> std::vector<TensorLayout> {
    if (!codec.plain) return packed_layouts(own.module(), shape, codec);
    return {{own.name, to_dtype(type_), {shape.rows, shape.cols}}};
  };
  std::vector<TensorLayout> tensors = under(place);
  if (!place.twin.empty()) std::ranges::move(under(twin_of(place)), std::back_inserter(tensors));
  return tensors;
}

std::vector<TensorLayout> FolderTarget::tower_layouts() const {
  std::vector<TensorLayout> tensors;
  for (const TowerPlace& entry : tower_) {
    if (entry.codec) {
      std::ranges::move(matrix_layouts(entry.place, entry.place.shape, *entry.codec),
                        std::back_inserter(tensors));
    } else {
      tensors.push_back({entry.place.name, to_dtype(type_), entry.axes()});
    }
  }
  return tensors;
}

StoredTower FolderTarget::tower() const {
  StoredTower stored{.bytes = total_bytes(tower_layouts())};
  for (const TowerPlace& entry : tower_) {
    if (entry.codec) stored.rounded.push_back({entry.tensor, entry.codec->group});
  }
  return stored;
}

std::int64_t FolderTarget::matrix_bytes(Role role, const Codec& codec) const {
  const Place& place = places_.at(role);
  // With nothing above it, the first part pays for what a fused tensor has once.
  const auto bytes_above = [&](std::int64_t row) {
    return row == 0 ? 0 : total_bytes(matrix_layouts(place, {row, place.shape.cols}, codec));
  };
  return bytes_above(place.rows_before + source_.shape(role).rows) - bytes_above(place.rows_before);
}

std::vector<TensorLayout> FolderTarget::layouts(const Assignment& assignment) const {
  check_assignment(*this, assignment);
  std::vector<TensorLayout> tensors;
  for (const auto& [role, place] : places_) {
    if (place.rows_before > 0) continue;
    if (!is_matrix(role)) {
      tensors.push_back({place.name, to_dtype(float_type(role)), place.axes()});
    } else {
      for (TensorLayout& tensor : matrix_layouts(place, place.shape, assignment.at(role))) {
        if (place.slices > 0) {
          tensor.shape = {place.slices, tensor.shape[0] / place.slices, tensor.shape[1]};
          if (place.transposed) std::swap(tensor.shape[1], tensor.shape[2]);
        }
        tensors.push_back(std::move(tensor));
      }
    }
  }
  for (const auto& [name, values] : integers())
    tensors.push_back({name, Dtype::I64, {std::ssize(values)}});
  std::ranges::move(tower_layouts(), std::back_inserter(tensors));
  return tensors;
}

std::vector<Integers> FolderTarget::integers() const {
  const std::string& table = places_.at(kEmbedding).name;
  const std::string decoder = table.substr(0, table.rfind(source_.blueprint().embedding));
  std::vector<Integers> all;
  for (int layer = 0; layer < source_.architecture().layers; ++layer) {
    const NgramMemory* memory = source_.architecture().memory_in(layer);
    if (memory == nullptr) continue;
    const std::string module =
        fmt::format("{}layers.{}.{}", decoder, layer, source_.blueprint().ngram_hashes);
    std::ranges::copy(memory->integers(module), std::back_inserter(all));
  }
  return all;
}

std::int64_t FolderTarget::file_bytes(const Assignment& assignment) const {
  return folder_layout(assignment).bytes();
}

FolderLayout FolderTarget::folder_layout(const Assignment& assignment) const {
  SafetensorsMetadata notes = metadata();
  if (!keep_basis_) notes.emplace(kKeepBasisKey, "false");
  return {.tensors = layouts(assignment), .metadata = notes, .shard_bytes = shard_bytes_};
}

FolderWriter::FolderWriter(const FolderTarget& target, fs::path folder, Assignment assignment)
    : target_(target),
      folder_(std::move(folder)),
      assignment_(std::move(assignment)),
      shards_(folder_, target.folder_layout(assignment_)) {}

void FolderWriter::adopt(Role role) {
  const Place& own = place(role);
  if (!is_matrix(role)) return shards_.file_of(own.name).adopt(own.name);
  for (const TensorLayout& tensor : target_.matrix_layouts(own, own.shape, assignment_.at(role))) {
    shards_.file_of(tensor.name).adopt(tensor.name);
  }
}

void FolderWriter::write_rows(Role role, std::int64_t first_row, const Quantized& rows) {
  const Shape shape = target_.source().shape(role);
  if (rows.codec.name != assignment_.at(role).name || rows.cols != shape.cols ||
      first_row % 128 != 0 || first_row + rows.rows > shape.rows) {
    fail("{} x {} {} at row {} is not part of {}", rows.rows, rows.cols, rows.codec.name, first_row,
         place(role).name);
  }
  const Place& own = place(role);
  write_matrix(own, first_row, rows);
  if (!own.twin.empty()) write_matrix(twin_of(own), first_row, rows);
}

void FolderWriter::write_matrix(const Place& place, std::int64_t first_row, const Quantized& rows) {
  if (rows.codec.plain) return write_plain(place, target_.type(), first_row, rows.values);
  if (place.rows.is_contiguous()) return write_packed(place, place.rows(first_row), rows);
  place.rows.for_each_run(first_row, rows.rows,
                          [&](std::int64_t row, std::int64_t stored, std::int64_t run) {
                            write_packed(place, stored, some_rows(rows, row - first_row, run));
                          });
}

void FolderWriter::write_plain(const Place& place, FloatType type, std::int64_t first_row,
                               std::span<const float> values) {
  std::vector<float> gathered;
  place.for_each_stretch(
      first_row, std::ssize(values) / place.shape.cols,
      [&](std::int64_t stored, std::int64_t length, std::int64_t first, std::int64_t step) {
        if (step == 1) return write_values(place.name, type, stored, values.subspan(first, length));
        gathered.resize(length);
        for (std::int64_t i = 0; i < length; ++i) gathered[i] = values[first + i * step];
        write_values(place.name, type, stored, gathered);
      });
}

void FolderWriter::write_floats(Role role, std::span<const float> values) {
  std::vector<float> stored(values.begin(), values.end());
  place(role).values.to_stored(stored);
  write_plain(place(role), target_.float_type(role), 0, stored);
}

void FolderWriter::write_tower() {
  for (const TowerPlace& entry : target_.tower_places()) {
    const std::vector<float> values = entry.values();
    if (entry.codec) {
      const std::int64_t cols = entry.place.shape.cols;
      write_packed(entry.place, 0, encode(*entry.codec, values, cols, {.search = true}));
    } else {
      write_values(entry.place.name, target_.type(), 0, values);
    }
  }
}

void FolderWriter::write_values(const std::string& name, FloatType type, std::int64_t first,
                                std::span<const float> values) {
  const float largest = largest_magnitude(values);
  if (std::isfinite(largest) && std::isinf(round_to(type, largest))) {
    refuse("{} holds {}, which overflows {}; try --dtype bfloat16", name, largest,
           float_codec(type).name);
  }
  std::vector<std::byte> bytes(values.size() * byte_width(type));
  store_floats(type, values, bytes);
  write_bytes(name, first * byte_width(type), bytes);
}

void FolderWriter::finish() {
  for (const auto& [name, values] : target_.integers())
    write_bytes(name, 0, std::as_bytes(std::span(values)));
  write_tower();
  shards_.finish();
  const Source& source = target_.source();
  copy_side_files(source.folder(), folder_);
  if (!target_.tower_places().empty()) copy_processor_files(source.folder(), folder_);
  // mlx-vlm ends n-grams at the first of these ids, whatever config.json says.
  if (const NgramMemory* memory = source.architecture().first_memory())
    put_stop_id_first(source.folder(), folder_, source.config(), memory->end_of_text);
  write_python_json(folder_ / "config.json", target_.config(assignment_));
}

}  // namespace bitwright
