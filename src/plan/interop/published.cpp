#include "plan/interop/published.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <vector>

#include "codec/ggml.h"
#include "plan/document.h"
#include "plan/names.h"

namespace bitwright {
namespace {

bool is_in_a_tower(const std::string& name) {
  constexpr std::array kMarks{"visual.", "vision_", "multi_modal_projector.", "connector."};
  const std::string word = fold_word(name);
  return std::ranges::any_of(
      kMarks, [&](const char* mark) { return word.find(mark) != std::string::npos; });
}

PublishedMix::Width read_width(const JsonPlace& entry) {
  PublishedMix::Width width{
      .bits = entry["bits"].as<int>(),
      .group = entry["group_size"].as<std::optional<int>>(),
      .type = entry["runtime_format"].as<std::optional<std::string>>().value_or("")};
  if (same_word(width.type, kTwoLevelGrid)) width.type.clear();
  return width;
}

std::string format_of(const std::string& type) {
  if (type.empty() || find_ggml_codec(type) != nullptr) return "gguf";
  return fold_word(type).starts_with('q') ? "mlx" : "compressed-tensors";
}

PublishedMix read_optiq(const JsonPlace& root) {
  PublishedMix mix{.view = "optiq", .format = "mlx"};
  for (const auto& [name, entry] : root["per_layer"].members()) {
    const int bits = (mix.matrices[name] = read_width(entry)).bits;
    if (bits < 16) mix.unlisted_table_bits = std::max(mix.unlisted_table_bits.value_or(0), bits);
  }
  if (mix.matrices.empty()) root["per_layer"].expected("a table of layers");
  if (root["post_processing"].empty()) return mix;
  for (const JsonPlace& step : root["post_processing"].elements()) {
    if (same_word(step["op"].as<std::string>(), "strip_vision")) mix.vision = "strip";
  }
  return mix;
}

PublishedMix read_manifest(const JsonPlace& root) {
  PublishedMix mix{.view = "manifest"};
  const auto add = [&](const std::string& name, const PublishedMix::Width& width) {
    if (is_in_a_tower(name)) {
      if (width.bits <= 8) mix.vision = "int8";
    } else if (!mix.matrices.emplace(name, width).second) {
      root["layer_meta"].expected(fmt::format("a table that lists {} once", name));
    } else {
      mix.format = format_of(width.type);
    }
  };
  for (const auto& [module, entry] : root["layer_meta"].members()) {
    for (const auto& name : entry["source_names"].as<std::vector<std::string>>())
      add(name, read_width(entry));
  }
  if (const JsonPlace table = root["embedding"]; !table.empty()) {
    constexpr std::string_view kSuffix = "_embedding";
    PublishedMix::Width width = read_width(table);
    std::string kind = fold_word(table["kind"].as<std::optional<std::string>>().value_or(""));
    if (kind.ends_with(kSuffix)) kind.resize(kind.size() - kSuffix.size());
    if (kind != kTwoLevelGrid) width.type = kind;
    mix.matrices[table["source_name"].as<std::string>()] = width;
  }
  if (const JsonPlace deployment = root["deployment"]; !deployment.empty()) {
    const JsonPlace stripped = deployment["stripped_prefixes"];
    if (!stripped.empty() &&
        std::ranges::any_of(stripped.as<std::vector<std::string>>(), is_in_a_tower)) {
      mix.vision = "strip";
    }
  }
  return mix;
}

}  // namespace

std::optional<PublishedMix> read_published_mix(const JsonPlace& root) {
  if (!root["per_layer"].empty()) return read_optiq(root);
  if (!root["layer_meta"].empty()) return read_manifest(root);
  return std::nullopt;
}

}  // namespace bitwright
