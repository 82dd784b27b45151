#include "target/gguf/projector.h"

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "codec/encode.h"
#include "source/config.h"
#include "source/tower.h"
#include "target/formats.h"
#include "target/gguf/projector_tensors.h"

namespace bitwright::gguf {
namespace {

struct ProcessorSettings {
  Json values;
  std::string origin;
};

ProcessorSettings image_processor(const fs::path& folder) {
  if (const fs::path file = folder / "processor_config.json"; fs::exists(file)) {
    const Json whole = read_json(file);
    if (whole.contains("image_processor")) return {whole["image_processor"], file.string()};
  }
  const fs::path file = folder / "preprocessor_config.json";
  if (!fs::exists(file)) {
    refuse(
        "the tower needs preprocessor_config.json, which the model lacks; add it, or use --vision "
        "strip");
  }
  return {read_json(file), file.string()};
}

std::vector<float> by_colour(const Config& processor, const char* key, float unchanged) {
  if (!processor.flag("do_normalize").value_or(true)) return {unchanged, unchanged, unchanged};
  Json values = processor.json().value(key, Json());
  if (values.is_number()) values = Json::array({values, values, values});
  const auto fits = [&](const Json& value) {
    return value.is_number() && (unchanged == 0 || value > 0);
  };
  if (!values.is_array() || values.size() != 3 || !std::ranges::all_of(values, fits)) {
    processor.reject(
        fmt::format("{} must be one or three numbers{}", key, unchanged == 0 ? "" : " above 0"));
  }
  return values.get<std::vector<float>>();
}

void add_preprocessing(Metadata& metadata, const ProjectorDraft& draft) {
  std::vector<std::string> warnings;
  const ProcessorSettings settings = image_processor(draft.source.folder());
  const Config processor(settings.values, settings.origin, warnings);
  metadata.add_list("clip.vision.image_mean", by_colour(processor, "image_mean", 0));
  metadata.add_list("clip.vision.image_std", by_colour(processor, "image_std", 1));
  if (draft.describe) draft.describe(metadata, processor);
}

void add_sizes(Metadata& metadata, const TowerSizes& sizes) {
  metadata.add_count("clip.vision.image_size", sizes.image);
  metadata.add_count("clip.vision.patch_size", sizes.patch);
  metadata.add_count("clip.vision.embedding_length", sizes.hidden);
  metadata.add_count("clip.vision.feed_forward_length", sizes.intermediate);
  metadata.add_count("clip.vision.block_count", sizes.layers);
  metadata.add_count("clip.vision.attention.head_count", sizes.heads);
  metadata.add_real("clip.vision.attention.layer_norm_epsilon", sizes.norm_epsilon);
  metadata.add_count("clip.vision.projector.scale_factor", sizes.merge);
  metadata.add_count("clip.vision.spatial_merge_size", sizes.merge);
  if (sizes.activation == "silu") {
    metadata.add_flag("clip.use_silu", true);
  } else if (sizes.activation == "gelu" || sizes.activation == "gelu_pytorch_tanh") {
    metadata.add_flag("clip.use_gelu", true);
  } else if (sizes.activation != "quick_gelu") {
    refuse("llama.cpp has no tower with the activation {:?}; use --vision strip", sizes.activation);
  }
  if (sizes.tapped_layers.empty()) return;
  std::vector<bool> tapped(sizes.layers);
  for (const std::int64_t layer : sizes.tapped_layers) {
    if (layer >= sizes.layers)
      refuse("deepstack_visual_indexes has {}, beyond the tower's layers", layer);
    tapped[layer] = true;
  }
  metadata.add_flags("clip.vision.is_deepstack_layers", tapped);
}

Metadata projector_metadata(const ProjectorDraft& draft, const TargetOptions& options) {
  Metadata metadata;
  metadata.add_text("general.architecture", "clip");
  metadata.add_text("general.type", "mmproj");
  if (!options.model_name.empty()) metadata.add_text("general.name", options.model_name);
  metadata.add_count("general.quantization_version", 2);
  metadata.add_count("general.file_type", options.vision == Vision::Int8 ? 7 : 1);  // Q8_0 or F16
  metadata.add_flag("clip.has_vision_encoder", true);
  metadata.add_text("clip.projector_type", draft.type);
  metadata.add_count("clip.vision.projection_dim", draft.source.architecture().hidden);
  add_sizes(metadata, draft.sizes);
  add_preprocessing(metadata, draft);
  return metadata;
}

// llama.cpp adds embeddings and vectors to float32 activations, which takes float32.
const Codec& codec_for(const ProjectorTensor& tensor, Vision vision) {
  if (tensor.shape.size() != 2 || tensor.name.find("_embd") != std::string::npos)
    return *find_ggml_codec("f32");
  const Codec& narrow = *find_ggml_codec("Q8_0");
  const bool rounded = vision == Vision::Int8 && is_projection(*tensor.origin) &&
                       tensor.shape[1] % narrow.block == 0;
  return rounded ? narrow : *find_ggml_codec("f16");
}

}  // namespace

Projector::Projector(const Source& source, const Tokenizer& tokenizer, const TargetOptions& options,
                     Progress& progress) {
  if (std::ranges::all_of(source.tower(), is_for_audio))
    refuse("this model has no vision tower, and we write none for sound; use --vision strip");
  ProjectorDraft draft{source, tokenizer, progress, read_tower_sizes(source)};
  draft.tensors = projector_tensors(source, draft.sizes);
  if (std::ranges::any_of(source.tower(), is_for_audio)) {
    progress.warn("the mmproj file holds the vision tower alone, so the model takes no sound");
  }
  tower_formats_of(source).gguf(draft);
  since_ = draft.since;
  for (ProjectorTensor& tensor : draft.tensors) {
    if (tensor.shape.size() > 4)
      refuse("GGUF has no place for {}; use --vision strip", tensor.origin->name);
    const Codec& codec = codec_for(tensor, options.vision);
    if (!codec.plain) stored_.rounded.push_back({tensor.origin, codec.group});
    layout_.append(tensor.name, tensor.shape, ggml_type(codec));
    values_.push_back(std::move(tensor.values));
  }
  header_ = projector_metadata(draft, options).header(layout_.tensors);
  stored_.bytes = std::ssize(header_) + layout_.data_bytes();
}

void Projector::write(const fs::path& path) const {
  RandomAccessFile file(path, stored_.bytes);
  for (std::size_t index = 0; index < values_.size(); ++index) {
    const TensorRecord& tensor = layout_.tensors[index];
    const Codec& codec = *find_ggml_codec(tensor.type.name);
    const std::vector<float> values = values_[index]();
    std::vector<std::byte> bytes(tensor.bytes());
    if (codec.plain == FloatType::F32) {
      store_floats(FloatType::F32, values, bytes);  // the bound of a range may be infinite
    } else {
      pack_ggml(encode(codec, values, tensor.cols(), {.search = true}), bytes);
    }
    file.write(std::ssize(header_) + tensor.offset, bytes);
  }
  file.write(0, std::as_bytes(std::span(header_)));
  file.sync();
}

}  // namespace bitwright::gguf
