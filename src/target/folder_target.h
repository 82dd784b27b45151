#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <utility>
#include <vector>

#include "checkpoint/shard_writer.h"
#include "target/folder_tower.h"
#include "target/names.h"
#include "target/target.h"

namespace bitwright {

/// What the formats that are a folder of safetensors share. All that is not quantized is stored in
/// one 16-bit type, because a wider tensor would widen the runtime's arithmetic. The exceptions
/// are used in float32: a bias on the choice of experts, and a recurrent mixer's decay if the
/// source has it so.
class FolderTarget : public Target {
 public:
  [[nodiscard]] Codec codec(std::string_view name) const final;
  [[nodiscard]] std::int64_t matrix_bytes(Role role, const Codec& codec) const final;
  [[nodiscard]] std::int64_t file_bytes(const Assignment& assignment) const final;
  [[nodiscard]] StoredTower tower() const final;
  [[nodiscard]] FloatType float_type(Role role) const final;
  [[nodiscard]] float stored_centre(Role role) const final {
    return places_.at(role).values.centre;
  }

  /// Every tensor of the weight file. Fails if the runtime could not load `assignment`.
  [[nodiscard]] virtual std::vector<TensorLayout> layouts(const Assignment& assignment) const;

  [[nodiscard]] virtual SafetensorsMetadata metadata() const = 0;
  [[nodiscard]] FolderLayout folder_layout(const Assignment& assignment) const;

  /// The tensors that hold a matrix of this shape at `place`.
  [[nodiscard]] std::vector<TensorLayout> matrix_layouts(const Place& place, Shape shape,
                                                         const Codec& codec) const;
  [[nodiscard]] virtual nlohmann::json config(const Assignment& assignment) const = 0;

  /// Those of the n-gram memories.
  [[nodiscard]] std::vector<Integers> integers() const;

  [[nodiscard]] const Source& source() const { return source_; }
  [[nodiscard]] const Places& places() const { return places_; }
  [[nodiscard]] const TowerPlaces& tower_places() const { return tower_; }
  [[nodiscard]] FloatType type() const { return type_; }

 protected:
  FolderTarget(const Source& source, const TargetOptions& options, Places places);

  void place_tower(TowerPlaces tower) { tower_ = std::move(tower); }

  /// The quantized codecs, and a description of their names for a user who gave another.
  [[nodiscard]] virtual std::vector<Codec> codecs() const = 0;
  [[nodiscard]] virtual std::string_view codec_names() const = 0;

  /// The tensors of one quantized module.
  [[nodiscard]] virtual std::vector<TensorLayout> packed_layouts(const std::string& module,
                                                                 Shape shape,
                                                                 const Codec& codec) const = 0;

 private:
  [[nodiscard]] std::vector<TensorLayout> tower_layouts() const;

  const Source& source_;
  Places places_;
  TowerPlaces tower_;
  FloatType type_;
  std::int64_t shard_bytes_;
  bool keep_basis_;
};

/// Writes what is not quantized, the tower, the config and the side files. `target` must outlive
/// it.
class FolderWriter : public Writer {
 public:
  FolderWriter(const FolderTarget& target, fs::path folder, Assignment assignment);

  void write_rows(Role role, std::int64_t first_row, const Quantized& rows) final;
  void write_floats(Role role, std::span<const float> values) final;
  void adopt(Role role) final;
  void sync() final { shards_.sync(); }
  void finish() override;

 protected:
  /// `first_row` counts from the top of the stored tensor, which may hold other roles too.
  virtual void write_packed(const Place& place, std::int64_t first_row, const Quantized& rows) = 0;

  /// Stores values from element `first` on. Refuses one that overflows `type`.
  void write_values(const std::string& name, FloatType type, std::int64_t first,
                    std::span<const float> values);

  void write_bytes(const std::string& name, std::int64_t offset, std::span<const std::byte> bytes) {
    shards_.file_of(name).write(name, offset, bytes);
  }
  [[nodiscard]] const Assignment& assignment() const { return assignment_; }
  [[nodiscard]] const Place& place(Role role) const { return target_.places().at(role); }

 private:
  void write_matrix(const Place& place, std::int64_t first_row, const Quantized& rows);
  void write_plain(const Place& place, FloatType type, std::int64_t first_row,
                   std::span<const float> values);
  void write_tower();

  const FolderTarget& target_;
  fs::path folder_;
  Assignment assignment_;
  ShardWriter shards_;
};

}  // namespace bitwright
