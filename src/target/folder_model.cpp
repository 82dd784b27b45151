#include "target/folder_model.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "base/letters.h"
#include "target/compressed/compressed.h"
#include "target/mlx/mlx.h"
#include "target/names.h"

namespace bitwright {
namespace {

struct Folder {
  std::unique_ptr<const Checkpoint> checkpoint;
  std::string format = "safetensors";
  std::string architecture;
  bool tied = false;  // whether the config says so
  std::map<std::string, FolderTensor, std::less<>> tensors;
  std::string obstacle;
};

FolderTensor plain_tensor(const StoredTensor& stored) {
  const auto read = [&stored](std::int64_t first, std::span<float> values) {
    const int width = byte_width(stored.dtype);

    const auto bytes = stored.bytes.subspan(first * width, values.size() * width);
    load_floats(float_type_of(stored), bytes, values);
    release_pages(bytes);
  };
  return {stored.name, lowercase(to_string(stored.dtype)), stored.shape, {&stored}, read};
}

PackedModules read_packed(const Json& config, Folder& folder) {
  const Checkpoint& checkpoint = *folder.checkpoint;
  if (config.value("quantization", Json()).is_object()) {
    folder.format = "mlx";
    return read_mlx_modules(checkpoint, config["quantization"]);
  }
  const Json settings = config.value("quantization_config", Json());
  if (settings.is_null()) {
    const auto format = checkpoint.metadata().find("format");
    if (format != checkpoint.metadata().end() && format->second == "mlx") folder.format = "mlx";
    return {};
  }
  const std::string method = settings.value("quant_method", "an unnamed method");
  if (method != "compressed-tensors") {
    return {.obstacle = fmt::format(
                "it is quantized with {}, and only GGUF, MLX and compressed-tensors are decoded",
                method)};
  }
  folder.format = method;
  return read_compressed_modules(checkpoint, settings);
}

Folder read_folder(const fs::path& path) try {
  const Json config = read_json(path / "config.json");
  const auto shards =
      config.contains("quantization") ? Checkpoint::Shards::ByName : Checkpoint::Shards::Indexed;
  Folder folder{.checkpoint = std::make_unique<Checkpoint>(path, shards),
                .architecture = config.value("model_type", ""),
                .tied = config.value("tie_word_embeddings", Json()) == true};
  PackedModules packed = read_packed(config, folder);
  folder.obstacle = packed.obstacle;
  std::set<const StoredTensor*> claimed;
  for (const FolderTensor& tensor : packed.tensors) {
    claimed.insert(tensor.parts.begin(), tensor.parts.end());
    folder.tensors.emplace(tensor.name, tensor);
  }
  for (const StoredTensor& stored : folder.checkpoint->tensors()) {
    if (!claimed.contains(&stored)) folder.tensors.emplace(stored.name, plain_tensor(stored));
  }
  return folder;
} catch (const Json::exception& error) {
  refuse("{} is malformed: {}", (path / "config.json").string(), error.what());
}

class FolderModel final : public StoredModel {
 public:
  FolderModel(const fs::path& path, const Source& source)
      : origin_(path.string()), folder_(read_folder(path)), wrapper_(source.wrapper()) {
    if (!folder_.obstacle.empty()) refuse("cannot run {}: {}", origin_, folder_.obstacle);
    for (const auto& [name, tensor] : folder_.tensors) by_base_name_[base_name(name)] = &tensor;
    SourceOptions view = source.options();
    if (source.architecture().find<LatentAttention>() != nullptr) {
      view.split_latent = !by_base_name_.contains("layers.0.self_attn.kv_b_proj.weight");
    }
    claim_all(view == source.options() ? source : source.with(view));
    refuse_surplus(source);
  }

  [[nodiscard]] std::int64_t bytes() const override { return folder_.checkpoint->bytes(); }
  [[nodiscard]] std::int64_t tower_bytes() const override {
    std::int64_t bytes = 0;
    for (const StoredTensor& tensor : folder_.checkpoint->tensors()) {
      const bool in_tower = wrapper_ != nullptr && (is_in_tower(*wrapper_, tensor.name) ||
                                                    tensor.name.starts_with("vision_tower."));
      if (in_tower) bytes += std::ssize(tensor.bytes);
    }
    return bytes;
  }

  [[nodiscard]] bool runs_in_half() const override {
    return parts_.at(kFinalNorm).tensor->type == "f16";
  }

  [[nodiscard]] bool has(Role role) const override { return parts_.contains(role); }
  [[nodiscard]] Shape shape(Role role) const override { return parts_.at(role).shape; }

  void read(Role role, std::int64_t first_row, std::span<float> values) const override {
    const Part& part = parts_.at(role);
    const FolderTensor* tensor = part.tensor;
    const Shape shape = part.shape;
    const std::int64_t count = std::ssize(values);
    if (first_row < 0 || count % shape.cols != 0 || first_row + count / shape.cols > shape.rows) {
      fail("{} values from row {} are not rows of {}", count, first_row, tensor->name);
    }
    const std::int64_t cols = part.place.shape.cols;
    std::vector<float> apart;
    part.place.for_each_stretch(
        first_row, count / cols,
        [&](std::int64_t stored, std::int64_t length, std::int64_t first, std::int64_t step) {
          if (step == 1) return tensor->read(stored, values.subspan(first, length));
          apart.resize(length);
          tensor->read(stored, apart);
          for (std::int64_t i = 0; i < length; ++i) values[first + i * step] = apart[i];
        });
    part.place.values.from_stored(values);
    if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
      refuse("{} in {} decodes to a NaN or an infinity", tensor->name, origin_);
    }
  }

  [[nodiscard]] std::map<Role, InputRounding> input_roundings() const override {
    std::map<Role, InputRounding> roundings;
    for (const auto& [role, part] : parts_) {
      if (part.tensor->inputs.kind != InputKind::Float) roundings[role] = part.tensor->inputs;
    }
    return roundings;
  }

 private:
  struct Part {
    const FolderTensor* tensor;
    Shape shape;
    Place place;
  };

  // Each tensor may be where mlx-lm, transformers or the source itself has it. One name can mean a
  // centred norm to transformers and a plain one to mlx-lm, so the folder's format comes first.
  void claim_all(const Source& source) {
    std::vector<Places> candidates{source_places(source, written_layout(source))};
    for (const ExpertLayout& layout : source.blueprint().expert_layouts)
      candidates.push_back(source_places(source, layout));
    Places as_saved = candidates.front();
    for (auto& [role, place] : as_saved) place.name = source.tensors().at(role).name;
    candidates.insert(folder_.format == "mlx" ? candidates.begin() : candidates.end(),
                      mlx_places(source));
    candidates.push_back(std::move(as_saved));
    for (const auto& entry : source.tensors()) {
      const Role role = entry.first;
      const auto claims = [&](const Places& places) {
        return places.contains(role) && claim(role, entry.second.shape, places.at(role));
      };
      // A multi-token-prediction layer may have been left out.
      if (std::ranges::any_of(candidates, claims) || role.layer >= source.architecture().layers)
        continue;
      refuse("{} has no tensor {}, so it was not made from this source", origin_,
             candidates.front().at(role).name);
    }
    if (source.architecture().tied && !folder_.tied) {
      const Shape shape = source.shape(kEmbedding);
      claim(kHead, shape, {.name = "lm_head.weight", .shape = shape});
    }
  }

  // Takes the tensor at `place` for `role`, if there is one.
  bool claim(Role role, Shape shape, Place place) {
    const auto found = by_base_name_.find(base_name(place.name));
    if (found == by_base_name_.end()) return false;
    const FolderTensor& tensor = *found->second;
    if (place.transposed && !place.interleaved) {  // as in transformers, upright if it fits so
      place.transposed = false;
      place.transposed = !same_axes(tensor.shape, place.axes());
    }
    const std::vector<std::int64_t> expected = place.axes();
    if (tensor.shape.empty() || !same_axes(tensor.shape, expected)) {
      refuse("{} in {} has the shape {}, but the source's is {}", tensor.name, origin_,
             tensor.shape, expected);
    }
    if (tensor.parts.size() == 1) float_type_of(*tensor.parts.front());
    parts_[role] = {&tensor, shape, place};
    return true;
  }

  // Buffers and cache scales do no harm, but a layer's weight or bias would change the model.
  void refuse_surplus(const Source& source) const {
    std::set<const FolderTensor*> used;
    for (const auto& [role, part] : parts_) used.insert(part.tensor);
    for (const auto& [name, tensor] : folder_.tensors) {
      const bool parameter = name.ends_with(".weight") || name.ends_with(".bias");
      if (parameter && base_name(name).starts_with("layers.") && !used.contains(&tensor) &&
          !is_unused_by_sharing(base_name(name), "layers.{}.self_attn.{}_",
                                source.architecture()) &&
          !is_in_mtp_layer(base_name(name), "layers.", source)) {
        refuse("{} has a tensor {}, which the source lacks", origin_, name);
      }
    }
  }

  std::string origin_;
  Folder folder_;
  const Wrapper* wrapper_;
  std::map<std::string_view, const FolderTensor*> by_base_name_;
  std::map<Role, Part> parts_;
};

}  // namespace

void expect_layout(const StoredTensor& tensor, Dtype dtype,
                   const std::vector<std::int64_t>& shape) {
  if (tensor.dtype != dtype || tensor.shape != shape) {
    refuse("tensor {} is {} {}, but config.json implies {} {}", tensor.name,
           to_string(tensor.dtype), tensor.shape, to_string(dtype), shape);
  }
}

FloatType float_type_of(const StoredTensor& tensor) {
  const std::optional<FloatType> type = to_float_type(tensor.dtype);
  if (!type) refuse("tensor {} is {}, not F32, F16 or BF16", tensor.name, to_string(tensor.dtype));
  return *type;
}

std::unique_ptr<StoredModel> open_folder_model(const fs::path& folder, const Source& source) {
  return std::make_unique<FolderModel>(folder, source);
}

ModelSummary summarize_folder(const fs::path& path) {
  const Folder folder = read_folder(path);
  ModelSummary summary{folder.format, folder.architecture, folder.checkpoint->bytes()};
  for (const auto& [name, tensor] : folder.tensors) {
    std::int64_t bytes = 0;
    for (const StoredTensor* part : tensor.parts) bytes += std::ssize(part->bytes);
    summary.tensors.push_back({name, tensor.type, tensor.shape, bytes});
  }
  return summary;
}

}  // namespace bitwright
