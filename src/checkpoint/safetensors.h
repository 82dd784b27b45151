#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "checkpoint/dtype.h"

namespace bitwright {

inline constexpr std::int64_t kMaxSafetensorsHeader = 100'000'000;
inline constexpr std::string_view kSingleShard = "model.safetensors";
inline constexpr std::string_view kShardIndex = "model.safetensors.index.json";

struct StoredTensor {
  std::string name;
  Dtype dtype = Dtype::F32;
  std::vector<std::int64_t> shape;   ///< outermost first; empty for a scalar
  std::span<const std::byte> bytes;  ///< little-endian, row-major, and not always aligned

  [[nodiscard]] std::int64_t elements() const { return std::ssize(bytes) / byte_width(dtype); }
};

using SafetensorsMetadata = std::map<std::string, std::string>;

struct SafetensorsContents {
  std::vector<StoredTensor> tensors;  ///< in the order of their bytes
  SafetensorsMetadata metadata;
};

/// Reads the header of a whole file; the tensors point into `file`. Throws InputError, naming
/// `origin`, unless they cover its data exactly.
SafetensorsContents parse_safetensors(std::span<const std::byte> file, std::string_view origin);

/// The files that a shard index names, sorted. Refuses a name that leaves the index's folder.
std::vector<std::string> indexed_shards(const fs::path& index);

/// Whether mlx-lm would load a file of this name: model*.safetensors.
bool is_shard_name(std::string_view name);

/// The tensors of a folder, mapped. Copies share the mappings, which the tensors point into.
class Checkpoint {
 public:
  enum class Shards : std::uint8_t {
    Indexed,  ///< as transformers: model.safetensors, or else the index; without either, as ByName
    ByName,   ///< as mlx-lm: every model*.safetensors, whatever an index says
  };

  /// Throws one InputError that lists every bad file.
  explicit Checkpoint(const fs::path& folder, Shards shards = Shards::Indexed);

  /// One file of any name.
  static Checkpoint of_file(const fs::path& file);

  /// Gives each tensor the name that `new_name` makes of its own.
  void rename(std::string (*new_name)(std::string_view));

  /// Null if there is none.
  [[nodiscard]] const StoredTensor* find(std::string_view name) const;

  /// Throws InputError if there is none.
  [[nodiscard]] const StoredTensor& at(std::string_view name) const;

  /// Sorted by name.
  [[nodiscard]] const std::vector<StoredTensor>& tensors() const { return tensors_; }

  [[nodiscard]] const std::vector<fs::path>& files() const { return files_; }

  /// Of all files together.
  [[nodiscard]] const SafetensorsMetadata& metadata() const { return metadata_; }

  /// The size of the files, headers included.
  [[nodiscard]] std::int64_t bytes() const;

 private:
  Checkpoint() = default;

  void add(const fs::path& file);

  fs::path folder_;
  std::vector<fs::path> files_;
  std::vector<std::shared_ptr<const MappedFile>> mappings_;
  std::vector<StoredTensor> tensors_;
  SafetensorsMetadata metadata_;
};

}  // namespace bitwright
