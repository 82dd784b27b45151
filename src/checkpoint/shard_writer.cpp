#include "checkpoint/shard_writer.h"

#include "base/error.h"
#include "base/json.h"

namespace bitwright {
namespace {

std::int64_t bytes_of(const TensorLayout& tensor) {
  return tensor_bytes(tensor.dtype, tensor.shape).value_or(0);
}

std::vector<std::vector<TensorLayout>> shards_of(const FolderLayout& layout) {
  std::vector<std::vector<TensorLayout>> shards(1);
  std::int64_t used = 0;
  for (const TensorLayout& tensor : layout.tensors) {
    if (used > 0 && used + bytes_of(tensor) > layout.shard_bytes) {
      shards.emplace_back();
      used = 0;
    }
    shards.back().push_back(tensor);
    used += bytes_of(tensor);
  }
  return shards;
}

std::string shard_name(std::size_t index, std::size_t count) {
  if (count == 1) return std::string(kSingleShard);
  return fmt::format("model-{:05}-of-{:05}.safetensors", index + 1, count);
}

}  // namespace

std::int64_t FolderLayout::bytes() const {
  std::int64_t total = 0;
  for (const auto& shard : shards_of(*this)) total += safetensors_bytes(shard, metadata);
  return total;
}

ShardWriter::ShardWriter(fs::path folder, const FolderLayout& layout) : folder_(std::move(folder)) {
  const auto shards = shards_of(layout);
  for (const std::vector<TensorLayout>& shard : shards) {
    for (const TensorLayout& tensor : shard) {
      shard_of_[tensor.name] = files_.size();
      tensor_bytes_ += bytes_of(tensor);
    }
    const fs::path path = folder_ / shard_name(files_.size(), shards.size());
    files_.push_back(std::make_unique<SafetensorsWriter>(path, shard, layout.metadata));
  }
}

SafetensorsWriter& ShardWriter::file_of(std::string_view tensor) {
  const auto found = shard_of_.find(tensor);
  if (found == shard_of_.end()) fail("tensor {} is not part of this model", tensor);
  return *files_[found->second];
}

void ShardWriter::sync() {
  for (const auto& file : files_) file->sync();
}

void ShardWriter::finish() {
  for (const auto& file : files_) file->finish();
  if (files_.size() == 1) return;
  Json index{{"metadata", {{"total_size", tensor_bytes_}}}};
  for (const auto& [name, shard] : shard_of_)
    index["weight_map"][name] = shard_name(shard, files_.size());
  write_json(folder_ / kShardIndex, index);
}

}  // namespace bitwright
