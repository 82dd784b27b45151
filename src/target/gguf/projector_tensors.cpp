#include "target/gguf/projector_tensors.h"

#include <array>
#include <regex>

#include "base/error.h"

namespace bitwright::gguf {
namespace {

// Patterns and their replacements, applied in turn.
constexpr auto kRenames = std::to_array<std::pair<const char*, const char*>>({
    {R"(^(vision_tower\.vision_model|vision_tower|vision_model|visual)\.)", "v."},
    {R"(^v\.(encoder\.layers|transformer\.layers|blocks)\.)", "v.blk."},
    {R"(\.linear\.weight$)", ".weight"},
    {R"(embeddings\.patch_embedding|patch_conv|patch_embed\.proj|patch_embedder\.input_proj)",
     "patch_embd"},
    {R"(embeddings\.position_embedding|pos_embed)", "position_embd"},
    {R"(patch_embedder\.position_embedding_table)", "position_embd.weight"},
    {R"(^v\.ln_pre)", "v.pre_ln"},
    {R"(^v\.(post_layernorm|merger\.norm))", "v.post_ln"},
    {R"(\.(layer_norm1|norm1|attention_norm|input_layernorm))", ".ln1"},
    {R"(\.(layer_norm2|norm2|ffn_norm|pre_feedforward_layernorm))", ".ln2"},
    {"post_attention_layernorm", "attn_post_norm"},
    {"post_feedforward_layernorm", "ffn_post_norm"},
    {R"(\.(self_attn|attention|attn)\.(out_proj|o_proj|proj))", ".attn_out"},
    {R"(\.(self_attn|attention|attn)\.(qkv|[qk]_norm|[qkv])(_proj)?)", ".attn_$2"},
    {R"(\.(mlp|feed_forward)\.(gate|up|down)_proj)", ".ffn_$2"},
    {R"(\.mlp\.(linear_)?fc1)", ".ffn_up"},
    {R"(\.mlp\.(linear_)?fc2)", ".ffn_down"},
    {R"(^v\.merger\.linear_fc1)", "mm.0"},
    {R"(^v\.merger\.linear_fc2)", "mm.2"},
    {"linear_fc", "fc"},
    {R"(^connector\.modality_projection\.proj)", "mm.model.fc"},
    {R"(^embed_vision\.embedding_projection)", "mm.input_projection"},
    {R"(^multi_modal_projector\.(mm_|linear_)?)", "mm."},
    {"_weight$", ".weight"},
    {R"(^mm\.norm)", "mm.input_norm"},
    {R"(\.merging_layer)", ""},
});

std::string renamed(std::string name, const TowerSizes& sizes) {
  static const std::vector<std::regex> kPatterns = [] {
    std::vector<std::regex> patterns;
    patterns.reserve(kRenames.size());
    for (const auto& [pattern, replacement] : kRenames) patterns.emplace_back(pattern);
    return patterns;
  }();
  for (std::size_t i = 0; i < kRenames.size(); ++i) {
    name = std::regex_replace(name, kPatterns[i], kRenames.at(i).second);
  }
  for (std::size_t i = 0; i < sizes.tapped_layers.size(); ++i) {
    const std::string listed = fmt::format("v.deepstack_merger_list.{}.", i);
    if (!name.starts_with(listed)) continue;
    name.replace(0, listed.size(), fmt::format("v.deepstack.{}.", sizes.tapped_layers[i]));
  }
  return name;
}

// A tensor of `shape`, whose element i is element `index_of(i)` of `tensor`.
ProjectorTensor gathered(const ProjectorTensor& tensor, std::vector<std::int64_t> shape,
                         std::function<std::int64_t(std::int64_t)> index_of) {
  const std::int64_t count = tensor_bytes(Dtype::U8, shape).value_or(0);
  const auto values = [count, read = tensor.values, index_of = std::move(index_of)] {
    const std::vector<float> stored = read();
    std::vector<float> moved(count);
    for (std::int64_t i = 0; i < count; ++i) moved[i] = stored.at(index_of(i));
    return moved;
  };
  return {tensor.name, std::move(shape), values, tensor.origin};
}

// Qwen's patches span two frames, for which llama.cpp has a convolution each.
ProjectorTensor frame_of(const ProjectorTensor& patches, std::int64_t frame) {
  const std::vector<std::int64_t>& shape = patches.shape;
  if (shape[2] != 2) refuse("llama.cpp needs a temporal_patch_size of 2; use --vision strip");
  const std::int64_t area = shape[3] * shape[4];
  ProjectorTensor part =
      gathered(patches, {shape[0], shape[1], shape[3], shape[4]},
               [=](std::int64_t i) { return (2 * (i / area) + frame) * area + i % area; });
  if (frame == 1) part.name += ".1";
  return part;
}

// Gemma 4's patches are rows of pixels, with the three colours of each together.
ProjectorTensor as_convolution(const ProjectorTensor& patches, std::int64_t side) {
  const std::int64_t area = side * side;
  if (patches.shape[1] != 3 * area)
    refuse("{} does not fit a patch_size of {}", patches.origin->name, side);
  return gathered(patches, {patches.shape[0], 3, side, side}, [=](std::int64_t i) {
    const std::int64_t within = i % (3 * area);
    return i - within + 3 * (within % area) + within / area;
  });
}

// Pixtral's rope turns neighbouring rows in llama.cpp, and the two halves of a head in the source.
ProjectorTensor with_adjacent_pairs(const ProjectorTensor& matrix, const TowerSizes& sizes) {
  const std::int64_t head = matrix.shape[0] / sizes.heads;
  const std::int64_t cols = matrix.shape[1];
  if (head == 0 || head % 2 != 0)
    refuse("{} does not fit {} heads", matrix.origin->name, sizes.heads);
  return gathered(matrix, matrix.shape, [=](std::int64_t i) {
    const std::int64_t row = i / cols % head;
    return i + (row % 2 * (head / 2) + row / 2 - row) * cols;
  });
}

ProjectorTensor uncentred(ProjectorTensor norm) {
  norm.values = [origin = norm.origin] {
    std::vector<float> values = origin->read();
    for (float& value : values) value += 1;
    return values;
  };
  return norm;
}

// Pixtral's tower puts this token's embedding between the rows of a picture.
ProjectorTensor row_break(const Source& source, const Tokenizer& tokenizer) {
  const std::optional<TokenId> id = tokenizer.find("[IMG_BREAK]");
  const Shape table = source.shape(kEmbedding);
  if (!id || *id >= table.rows) refuse("the tower needs the token [IMG_BREAK]; use --vision strip");
  return {"v.token_embd.img_break", {table.cols}, [&source, table, row = *id] {
            std::vector<float> values(table.cols);
            source.read(kEmbedding, row, values);
            return values;
          }};
}

std::vector<ProjectorTensor> arranged(const ProjectorTensor& tensor, const TowerSizes& sizes) {
  const std::string& name = tensor.name;
  const std::size_t rank = tensor.shape.size();
  if (name == "v.patch_embd.weight" && rank == 5) return {frame_of(tensor, 0), frame_of(tensor, 1)};
  if (name == "v.patch_embd.weight" && rank == 2) return {as_convolution(tensor, sizes.patch)};
  if (name == "mm.soft_emb_norm.weight") return {uncentred(tensor)};
  if (sizes.model_type == "pixtral" && rank == 2 &&
      (name.ends_with("attn_q.weight") || name.ends_with("attn_k.weight"))) {
    return {with_adjacent_pairs(tensor, sizes)};
  }
  if (rank > 4) refuse("GGUF has no place for {}; use --vision strip", tensor.origin->name);
  return {tensor};
}

}  // namespace

std::vector<ProjectorTensor> projector_tensors(const Source& source, const Tokenizer& tokenizer,
                                               const TowerSizes& sizes) {
  const std::string_view wrapper = source.wrapper()->model_type;
  // llama.cpp takes a square MLP for one from an old file, in which up and down were swapped.
  if ((wrapper == "gemma3" || wrapper == "idefics3") && sizes.hidden == sizes.intermediate) {
    refuse("llama.cpp misreads a tower whose MLP is as wide as its stream; use --vision strip");
  }
  std::vector<ProjectorTensor> tensors;
  for (const TowerTensor& tensor : source.tower()) {
    const std::string name = renamed(tensor.name, sizes);
    if (is_for_audio(tensor) || name.starts_with("v.head.")) continue;  // SigLIP's, which none runs
    std::vector<std::int64_t> shape = tensor.stored->shape;
    if (shape.empty()) shape = {1};
    const ProjectorTensor plain{name, shape, [&tensor] { return tensor.read(); }, &tensor};
    for (ProjectorTensor& part : arranged(plain, sizes)) tensors.push_back(std::move(part));
  }
  if (wrapper == "mistral3") tensors.push_back(row_break(source, tokenizer));
  return tensors;
}

}  // namespace bitwright::gguf
