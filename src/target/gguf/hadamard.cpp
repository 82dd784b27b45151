#include "target/gguf/hadamard.h"

#include <algorithm>
#include <array>
#include <bit>
#include <set>

#include "base/error.h"

namespace bitwright::gguf {
namespace {

constexpr std::int64_t kLargestBlock = 1024;
constexpr std::int64_t kSmallestBlock = 64;  // that CUDA has a fast transform for
constexpr std::string_view kTransform = "normalized-sylvester-walsh-hadamard";
constexpr std::string_view kAxis = "input-last-dimension";

constexpr auto kTensors = std::to_array<std::string_view>(
    {"attn_q", "attn_k", "attn_v", "attn_qkv", "attn_gate", "attn_output", "ssm_out", "ffn_gate",
     "ffn_up", "ffn_down", "ffn_gate_exps", "ffn_up_exps", "ffn_gate_up_exps", "ffn_down_exps",
     "ffn_gate_shexp", "ffn_up_shexp", "ffn_down_shexp"});

std::string key(std::string_view name) { return fmt::format("prism.hadamard.{}", name); }

}  // namespace

// An embedding that is only looked up gains little, and would refuse its adapters. A prediction
// layer reads the tables in ways of its own.
bool can_rotate(const Source& source, const Places& places, Role role, std::int64_t block) {
  if (!is_matrix(role) || !source.is_measured(role) || source.tensors().at(role).mxfp4 ||
      source.shape(role).cols % block != 0)
    return false;
  const Architecture& model = source.architecture();
  if (role == kHead || role == kEmbedding)
    return model.has_head && model.mtp_layers == 0 && (role == kHead || !source.has(kHead));
  return std::ranges::any_of(kTensors, [&](std::string_view tensor) {
    return places.at(role).name == fmt::format("blk.{}.{}.weight", role.layer, tensor);
  });
}

Rotation choose_rotation(const Graph& graph, const Source& source, const Places& places) {
  if (!graph.rotates)
    refuse("--rotate: llama.cpp rotates only Llama and the Qwen3 families, and not {}", graph.name);
  std::int64_t longest = 0;
  const auto weights_under = [&](std::int64_t block) {
    std::int64_t weights = 0;
    for (const auto& [role, place] : places) {
      if (!can_rotate(source, places, role, block)) continue;
      weights += source.shape(role).size();
      longest = std::max(longest, source.shape(role).cols);
    }
    return weights;
  };
  const std::int64_t all = weights_under(kSmallestBlock);
  if (all == 0)
    refuse("--rotate needs rows that {} divides, and this model has none", kSmallestBlock);
  std::int64_t block = kLargestBlock;
  while (10 * weights_under(block) < 9 * all) block /= 2;
  return make_rotation(block, longest);
}

void add_rotation(Metadata& metadata, const Target& target, const Weights& weights,
                  const Assignment& assignment) {
  const Rotation* rotation = nullptr;
  std::set<std::string> names;
  std::set<std::int32_t> widths;
  bool tied = false;
  for (const auto& [role, codec] : assignment) {
    if (!codec.rotation) continue;
    rotation = codec.rotation.get();
    widths.insert(static_cast<std::int32_t>(weights.shape(role).cols));
    tied |= role == kEmbedding;
    if (role != kEmbedding) names.insert(target.gguf_name(role));
  }
  if (rotation == nullptr) return;
  std::vector<std::int32_t> signs;
  for (const std::int32_t width : widths)
    signs.insert(signs.end(), rotation->signs.begin(), rotation->signs.begin() + width);
  metadata.add_count(key("version"), tied ? 2 : 1);
  metadata.add_count(key("block_size"), rotation->block);
  metadata.add_text(key("transform"), kTransform);
  metadata.add_text(key("axis"), kAxis);
  metadata.add_text(key("sign_mode"), "explicit");
  metadata.add_list(key("sign_widths"), std::vector(widths.begin(), widths.end()));
  metadata.add_list(key("sign_values"), signs);
  metadata.add_list(key("weight_names"), std::vector(names.begin(), names.end()));
  if (!tied) return;
  metadata.add_flag(key("tied_output"), true);
  metadata.add_list(key("inverse_weight_names"), std::vector{target.gguf_name(kEmbedding)});
}

std::map<std::string, std::shared_ptr<const Rotation>> read_rotations(const File& file) {
  if (!file.count(key("version"))) return {};
  const auto require = [&](bool holds, std::string_view name) {
    if (!holds)
      refuse("{} has a {} that cannot be decoded", file.paths.front().string(), key(name));
  };
  const auto says = [&](std::string_view name, std::string_view text) {
    return file.texts(key(name)) == std::vector{std::string(text)};
  };
  const std::int64_t block = file.count(key("block_size")).value_or(0);
  require(file.count(key("version")) <= 2, "version");
  require(block >= Rotation::kLeastBlock && std::has_single_bit<std::uint64_t>(block),
          "block_size");
  require(says("transform", kTransform), "transform");
  require(says("axis", kAxis), "axis");
  require(says("sign_mode", "explicit") || says("sign_mode", "identity"), "sign_mode");
  require(file.count(key("gdn_v_grouped")).value_or(0) == 0, "gdn_v_grouped");

  std::map<std::int64_t, std::shared_ptr<const Rotation>> by_width;
  const std::vector<std::int32_t> signs = file.integers(key("sign_values"));
  require(std::ranges::all_of(signs, [](int sign) { return sign == 1 || sign == -1; }),
          "sign_values");
  auto next = signs.begin();
  for (const std::int32_t width : file.integers(key("sign_widths"))) {
    require(width > 0 && width <= signs.end() - next, "sign_widths");
    by_width[width] = std::make_shared<Rotation>(Rotation{block, {next, next + width}});
    next += width;
  }
  if (says("sign_mode", "identity")) by_width.clear();

  std::set<std::string> names;
  for (const char* list : {"weight_names", "inverse_weight_names"})
    std::ranges::copy(file.texts(key(list)), std::inserter(names, names.end()));
  std::map<std::string, std::shared_ptr<const Rotation>> rotations;
  for (const auto& [record, bytes] : file.tensors) {
    if (!names.contains(record.name)) continue;
    require(record.cols() % block == 0 && !bytes.empty(), "block_size");
    auto& rotation = by_width[record.cols()];
    require(rotation || says("sign_mode", "identity"), "sign_widths");
    if (!rotation)
      rotation = std::make_shared<Rotation>(Rotation{block, std::vector<float>(record.cols(), 1)});
    rotations[record.name] = rotation;
  }
  return rotations;
}

}  // namespace bitwright::gguf
