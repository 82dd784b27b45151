#include "distil/held_model.h"

#include <utility>

#include "base/error.h"

namespace bitwright {
namespace {

// Calls body(name, array, values in a row) for each array that the codec fills.
void for_each_array(auto& rounded, const auto& body) {
  const Codec& codec = rounded.codec;
  if (codec.plain) return body("values", rounded.values, rounded.cols);
  body("codes", rounded.codes, rounded.cols);
  body("scales", rounded.scales, codec.groups_in_row(rounded.cols));
  body("offsets", rounded.offsets, codec.groups_in_row(rounded.cols));
  if (!codec.has_block_scales()) return;
  body("block-scales", rounded.block_scales, rounded.cols / codec.block);
  body("block-offsets", rounded.block_offsets, rounded.cols / codec.block);
}

fs::path path_of(const fs::path& folder, Role role, std::string_view array) {
  return folder / fmt::format("{}.{}", to_string(role), array);
}

}  // namespace

HeldModel::HeldModel(const Source& source, const RoundingPlan& plan, fs::path folder,
                     TensorSink& next)
    : source_(source), plan_(plan), folder_(std::move(folder)), next_(next) {
  fs::create_directories(folder_);
}

const Codec& HeldModel::codec(Role role) const {
  static const Codec floats = float_codec(FloatType::F32);
  return is_matrix(role) ? plan_.codecs.at(role) : floats;
}

void HeldModel::write_rows(Role role, std::int64_t first_row, const Quantized& rows) {
  for_each_array(rows, [&](std::string_view name, const auto& array, std::int64_t width) {
    const fs::path& path = *unsynced_.insert(path_of(folder_, role, name)).first;
    RowFile(path, source_.shape(role).rows, width * sizeof(array[0]))
        .write(rows_from(first_row, rows.rows), std::as_bytes(std::span(array)));
  });
  if (!rows.codec.has_global_scale()) return;
  const fs::path& path = *unsynced_.insert(path_of(folder_, role, "global")).first;
  RandomAccessFile(path, sizeof(float)).write(0, std::as_bytes(std::span(&rows.global_scale, 1)));
}

void HeldModel::write_floats(Role role, std::span<const float> values) {
  const auto [rows, cols] = source_.shape(role);
  write_rows(
      role, 0,
      {.codec = codec(role), .rows = rows, .cols = cols, .values = {values.begin(), values.end()}});
}

void HeldModel::sync() {
  for (const fs::path& path : std::exchange(unsynced_, {})) sync_file(path);
}

fs::path HeldModel::whole_file(Role role, std::string_view array, std::uintmax_t size) const {
  fs::path path = path_of(folder_, role, array);
  if (std::error_code absent; fs::file_size(path, absent) != size)
    fail("the work kept in {} is damaged; remove that folder", folder_.parent_path().string());
  return path;
}

Quantized HeldModel::load(Role role, Rows rows) const {
  const Shape shape = source_.shape(role);
  Quantized rounded{.codec = codec(role), .rows = std::ssize(rows), .cols = shape.cols};
  for_each_array(rounded, [&](std::string_view name, auto& array, std::int64_t width) {
    array.resize(rows.size() * width);
    RowFile(whole_file(role, name, shape.rows * width * sizeof(array[0])), shape.rows,
            width * sizeof(array[0]))
        .read(rows, std::as_writable_bytes(std::span(array)));
  });
  if (rounded.codec.has_global_scale()) {
    RandomAccessFile(whole_file(role, "global", sizeof(float)), sizeof(float),
                     RandomAccessFile::Old::Keep)
        .read(0, std::as_writable_bytes(std::span(&rounded.global_scale, 1)));
  }
  return rounded;
}

}  // namespace bitwright
