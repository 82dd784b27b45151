#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "checkpoint/safetensors_writer.h"

namespace bitwright {

/// The tensors of a folder, in files of at most `shard_bytes` of tensors. A larger tensor has a
/// file to itself.
struct FolderLayout {
  std::vector<TensorLayout> tensors;
  SafetensorsMetadata metadata;
  std::int64_t shard_bytes = 0;

  /// The exact size of those files.
  [[nodiscard]] std::int64_t bytes() const;
};

/// SafetensorsWriter for a folder: one model.safetensors, or numbered shards and their index.
class ShardWriter {
 public:
  ShardWriter(fs::path folder, const FolderLayout& layout);

  /// The file that holds this tensor.
  [[nodiscard]] SafetensorsWriter& file_of(std::string_view tensor);

  void sync();
  void finish();

 private:
  fs::path folder_;
  std::vector<std::unique_ptr<SafetensorsWriter>> files_;
  std::map<std::string, std::size_t, std::less<>> shard_of_;
  std::int64_t tensor_bytes_ = 0;
};

}  // namespace bitwright
