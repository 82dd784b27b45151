#include "target/gguf/projector_tensors.h"

#include <array>
#include <regex>
#include <utility>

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
    {R"(embeddings\.position_embedding|pos_embed\b)", "position_embd"},
    {R"(patch_embedder\.position_embedding_table(\.weight)?)", "position_embd.weight"},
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

}  // namespace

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

void ProjectorDraft::rename(std::string_view part, std::string_view stand_in) {
  for (ProjectorTensor& tensor : tensors) {
    if (const std::size_t at = tensor.name.find(part); at != std::string::npos)
      tensor.name.replace(at, part.size(), stand_in);
  }
}

void ProjectorDraft::replace(
    std::string_view ending,
    const std::function<std::vector<ProjectorTensor>(const ProjectorTensor&)>& arrange) {
  for (const ProjectorTensor& tensor : std::exchange(tensors, {})) {
    for (ProjectorTensor& part :
         tensor.name.ends_with(ending) ? arrange(tensor) : std::vector{tensor})
      tensors.push_back(std::move(part));
  }
}

void pair_adjacent_rows(ProjectorDraft& draft) {
  const std::int64_t heads = draft.sizes.heads;
  const auto reorder = [heads](const ProjectorTensor& tensor) {
    const std::int64_t head = tensor.shape[0] / heads;
    const std::int64_t cols = tensor.shape.size() > 1 ? tensor.shape[1] : 1;
    if (head == 0 || head % 2 != 0) refuse("{} does not fit {} heads", tensor.origin->name, heads);
    return std::vector{gathered(tensor, tensor.shape, [=](std::int64_t i) {
      const std::int64_t row = i / cols % head;
      return i + (row % 2 * (head / 2) + row / 2 - row) * cols;
    })};
  };
  for (const char* ending : {"attn_q.weight", "attn_k.weight", "attn_q.bias", "attn_k.bias"})
    draft.replace(ending, reorder);
}

void refuse_square_mlp(const TowerSizes& sizes) {
  if (sizes.hidden != sizes.intermediate) return;
  refuse("llama.cpp misreads a tower whose MLP is as wide as its stream; use --vision strip");
}

std::vector<ProjectorTensor> projector_tensors(const Source& source, const TowerSizes& sizes) {
  std::vector<ProjectorTensor> tensors;
  for (const TowerTensor& tensor : source.tower()) {
    const std::string name = renamed(tensor.name, sizes);
    if (is_for_audio(tensor) || name.starts_with("v.head.")) continue;  // SigLIP's, which none runs
    std::vector<std::int64_t> shape = tensor.stored->shape;
    if (shape.empty()) shape = {1};
    tensors.push_back({name, shape, [&tensor] { return tensor.read(); }, &tensor});
  }
  return tensors;
}

}  // namespace bitwright::gguf
