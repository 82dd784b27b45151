// A folder of safetensors files.
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "checkpoint/safetensors.h"

namespace bitwright {
namespace {

std::vector<std::string> shards_by_name(const fs::path& folder) {
  std::error_code error;
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    std::string name = entry.path().filename().string();
    if (is_shard_name(name)) names.push_back(std::move(name));
  }
  if (error) refuse("cannot read the folder {}: {}", folder.string(), error.message());
  std::ranges::sort(names);
  return names;
}

std::vector<std::string> shard_names(const fs::path& folder, Checkpoint::Shards shards) {
  std::vector<std::string> names = shards_by_name(folder);
  if (shards == Checkpoint::Shards::Indexed) {
    if (std::ranges::count(names, kSingleShard) != 0) return {std::string(kSingleShard)};
    if (fs::exists(folder / kShardIndex)) return indexed_shards(folder / kShardIndex);
  }
  if (names.empty()) {
    refuse(
        "{} holds no model*.safetensors; to convert other weights, such as pytorch_model.bin, "
        "load them in transformers and call save_pretrained",
        folder.string());
  }
  return names;
}

// Two shards may repeat a tensor, but only if it makes no difference which is read.
void drop_repeats(std::vector<StoredTensor>& tensors, const fs::path& folder) {
  const auto repeats = std::ranges::unique(tensors, [&](const auto& a, const auto& b) {
    if (a.name != b.name) return false;
    if (a.dtype != b.dtype || a.shape != b.shape || !std::ranges::equal(a.bytes, b.bytes)) {
      refuse("two files in {} hold different tensors named {}; remove the stale one",
             folder.string(), a.name);
    }
    return true;
  });
  tensors.erase(repeats.begin(), repeats.end());
}

}  // namespace

bool is_shard_name(std::string_view name) {
  return name.starts_with("model") && name.ends_with(".safetensors");
}

std::vector<std::string> indexed_shards(const fs::path& index) {
  const Json contents = read_json(index);
  const auto map = contents.find("weight_map");
  if (map == contents.end() || !map->is_object() || map->empty() ||
      !std::ranges::all_of(*map, &Json::is_string)) {
    refuse("{} needs a weight_map from tensor names to file names", index.string());
  }
  std::set<std::string> names;
  for (const Json& entry : *map) {
    const auto& name = entry.get_ref<const std::string&>();
    if (name.empty() || name == "." || name == ".." || name.find('/') != std::string::npos ||
        name.find('\0') != std::string::npos) {
      refuse("{} names the shard {:?}, which is not a file in its folder", index.string(), name);
    }
    names.insert(name);
  }
  return {names.begin(), names.end()};
}

Checkpoint::Checkpoint(const fs::path& folder, Shards shards) : folder_(folder) {
  std::vector<std::string> problems;
  for (const std::string& name : shard_names(folder, shards)) {
    try {
      add(folder / name);
    } catch (const InputError& problem) {
      problems.emplace_back(problem.what());
    }
  }
  if (!problems.empty()) {
    refuse("the weights cannot be read; download or copy these files again:\n  {}",
           fmt::join(problems, "\n  "));
  }
  std::ranges::sort(tensors_, {}, &StoredTensor::name);
  drop_repeats(tensors_, folder);
}

Checkpoint Checkpoint::of_file(const fs::path& file) {
  Checkpoint checkpoint;
  checkpoint.folder_ = file.parent_path();
  checkpoint.add(file);
  std::ranges::sort(checkpoint.tensors_, {}, &StoredTensor::name);
  return checkpoint;
}

void Checkpoint::rename(std::string (*new_name)(std::string_view)) {
  for (StoredTensor& tensor : tensors_) tensor.name = new_name(tensor.name);
  std::ranges::sort(tensors_, {}, &StoredTensor::name);
  drop_repeats(tensors_, folder_);
}

void Checkpoint::add(const fs::path& file) {
  auto mapping = std::make_shared<const MappedFile>(file);
  SafetensorsContents contents = parse_safetensors(mapping->bytes(), file.string());
  std::ranges::move(contents.tensors, std::back_inserter(tensors_));
  metadata_.merge(contents.metadata);
  mappings_.push_back(std::move(mapping));
  files_.push_back(file);
}

const StoredTensor* Checkpoint::find(std::string_view name) const {
  const auto found = std::ranges::lower_bound(tensors_, name, {}, &StoredTensor::name);
  return found != tensors_.end() && found->name == name ? &*found : nullptr;
}

const StoredTensor& Checkpoint::at(std::string_view name) const {
  const StoredTensor* tensor = find(name);
  if (tensor == nullptr) refuse("{} has no tensor named {}", folder_.string(), name);
  return *tensor;
}

std::int64_t Checkpoint::bytes() const {
  std::int64_t total = 0;
  for (const auto& mapping : mappings_) total += std::ssize(mapping->bytes());
  return total;
}

}  // namespace bitwright
