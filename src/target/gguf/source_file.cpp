#include "target/gguf/source_file.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "base/utf8.h"

namespace bitwright::gguf {
namespace {

constexpr std::int64_t kMaxLayers = 1 << 16;

// By the start of a name within its layer. The first that matches holds.
constexpr auto kKinds = std::to_array<std::pair<std::string_view, Kind>>({
    {"token_embd.", Kind::Embedding},
    {"per_layer_token_embd.", Kind::LayerEmbedding},
    {"output.", Kind::Head},
    {"attn_qkv", Kind::MixerInput},
    {"attn_q_a.", Kind::QueryDown},
    {"attn_q", Kind::Query},
    {"attn_kv_a", Kind::LatentDown},
    {"attn_kv_b.", Kind::LatentUp},
    {"attn_k", Kind::Key},
    {"attn_v", Kind::Value},
    {"attn_gate", Kind::AttentionGate},
    {"attn_output", Kind::Output},
    {"ssm_out", Kind::MixerOutput},
    {"ffn_gate", Kind::Gate},
    {"ffn_up", Kind::Up},
    {"ffn_down", Kind::Down},
    {"nextn.eh_proj", Kind::MtpProjection},
    {"", Kind::MixerInput},
});

Role guess_role(std::string_view name) {
  constexpr std::string_view kLayer = "blk.";
  Role role;
  if (name.starts_with(kLayer)) {
    name.remove_prefix(kLayer.size());
    std::from_chars(name.data(), name.data() + name.size(), role.layer);
    name.remove_prefix(name.find('.') + 1);
  }
  role.kind = std::ranges::find_if(kKinds, [&](const auto& entry) {
                return name.starts_with(entry.first);
              })->second;
  if (name.find("exps") != std::string_view::npos) role.expert = 0;
  return role;
}

// Q8_0's values fit no 16-bit type.
FloatType float_type_of(const GgmlType& type) {
  const Codec* codec = find_ggml_codec(type.name);
  return codec != nullptr ? codec->plain.value_or(FloatType::F32) : FloatType::F32;
}

Extent extent_of(const File& file) {
  const auto count = [&](const char* key, std::int64_t least, std::int64_t most) {
    return std::clamp(file.count(file.architecture + key).value_or(0), least, most);
  };
  // A count for each layer is a list, and is taken for the usual quarter.
  const std::int64_t experts = count(".expert_count", 0, kMaxTensors);
  const std::int64_t used = count(".expert_used_count", 0, kMaxTensors);
  return {.layers = static_cast<int>(count(".block_count", 1, kMaxLayers)),
          .vocabulary = std::ssize(file.texts("tokenizer.ggml.tokens")),
          .context = count(".context_length", 2, std::int64_t{1} << 40),
          .experts = static_cast<int>(experts),
          .experts_used = static_cast<int>(used > 0 ? used : (experts + 3) / 4)};
}

}  // namespace

void check_source(const File& file) {
  const std::string path = file.paths.front().string();
  if (file.architecture == "clip")
    refuse("{} is a vision tower; give the language model that it goes with", path);
  if (!file.count(file.architecture + ".block_count") ||
      file.texts("general.type") == std::vector<std::string>{"adapter"})
    refuse("{} holds no language model", path);
  if (file.count("prism.hadamard.version"))
    refuse("{} has rotated weights; give the file that it was made from", path);
  for (const auto& [record, bytes] : file.tensors) {
    if (record.type.block_bytes >= record.type.block) continue;
    refuse("{} already has {} in {}, below 8 bits; give a BF16, F16, F32 or Q8_0 file", path,
           record.name, record.type.name);
  }
}

CardFields card_fields(const File& file) {
  CardFields fields;
  for (const auto& [field, key] : {std::pair{"license", "general.license"},
                                   {"license_name", "general.license.name"},
                                   {"license_link", "general.license.link"},
                                   {"language", "general.languages"},
                                   {"tags", "general.tags"}}) {
    for (const std::string& text : file.texts(key)) fields[field].push_back(as_utf8(text));
  }
  return fields;
}

SourceFile::SourceFile(File file, const std::set<std::string>& matrices)
    : file_(std::move(file)), extent_(extent_of(file_)) {
  for (const StoredTensor& tensor : file_.tensors) {
    const TensorRecord& record = tensor.record;
    if (!matrices.contains(record.name) || !is_decodable(record.type) || tensor.bytes.empty())
      continue;
    Role role = guess_role(record.name);
    while (tensors_.contains(role)) ++role.part;
    tensors_[role] = {.name = record.name,
                      .shape = {record.rows(), record.cols()},
                      .type = float_type_of(record.type)};
    stored_[role] = &tensor;
    roles_[record.name] = role;
    measured_.insert(role);
  }
  if (tensors_.empty())
    refuse("{} has no tensor that llama.cpp would quantize", file_.paths.front().string());
}

std::optional<Role> SourceFile::role_of(std::string_view name) const {
  const auto found = roles_.find(name);
  return found == roles_.end() ? std::nullopt : std::optional(found->second);
}

std::int64_t SourceFile::parameters() const {
  std::int64_t total = 0;
  for (const auto& [record, bytes] : file_.tensors) total += record.rows() * record.cols();
  return total;
}

bool SourceFile::is_shared_expert(Role role) const {
  return tensors_.at(role).name.find("_shexp") != std::string::npos;
}

void SourceFile::read(Role role, std::int64_t first_row, std::span<float> values) const {
  const auto& [record, all] = *stored_.at(role);
  const auto bytes =
      all.subspan(first_row * record.row_bytes(), record.type.bytes(std::ssize(values)));
  decode_ggml(record.type, bytes, values);
  release_pages(bytes);
  const auto bad = std::ranges::find_if(values, [](float value) { return !std::isfinite(value); });
  if (bad == values.end()) return;
  refuse("{} is damaged: {} holds {} at index {}", file_.paths.front().string(), record.name, *bad,
         first_row * record.cols() + (bad - values.begin()));
}

void SourceFile::prefetch(Role role) const { fetch_pages(stored_.at(role)->bytes); }

}  // namespace bitwright::gguf
