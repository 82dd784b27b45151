#include "report/interop/manifest.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "codec/by_name.h"
#include "plan/interop/published.h"
#include "plan/names.h"
#include "plan/recipe.h"

namespace bitwright {
namespace {

using Ordered = nlohmann::ordered_json;
using Parts = std::vector<const MatrixRecord*>;

struct Fusion {
  std::string_view kind;
  std::string_view module;
};

constexpr auto kFusions = std::to_array<Fusion>({
    {"query", "qkv_proj"},
    {"key", "qkv_proj"},
    {"value", "qkv_proj"},
    {"query_down", "fused_qkv_a_proj"},
    {"latent_down", "fused_qkv_a_proj"},
    {"delta_input", "in_proj_qkvz"},
    {"delta_gate", "in_proj_qkvz"},
    {"gate", "gate_up_proj"},
    {"up", "gate_up_proj"},
});

std::string_view kind_of(const MatrixRecord& tensor) {
  return std::string_view(tensor.role).substr(tensor.role.rfind('.') + 1);
}

/// The module, and which part of a fused source tensor: "a.input_linear:gate".
std::string own_name(const MatrixRecord& tensor) {
  return std::string(module_name(tensor.name)) +
         tensor.name.substr(tensor_name(tensor.name).size());
}

std::string fused_name(const MatrixRecord& tensor) {
  const auto fusion = std::ranges::find(kFusions, kind_of(tensor), &Fusion::kind);
  std::string name = own_name(tensor);
  if (fusion == kFusions.end()) return name;
  return name.substr(0, name.find_last_of(".:") + 1) + std::string(fusion->module);
}

/// Matrices are fused only where they share a type. The schema has no entry for the delta rule's
/// two projections to one number a head.
std::map<std::string, Parts> fused_matrices(const Record& record) {
  std::map<std::string, Parts> fused;
  for (const MatrixRecord& tensor : record.tensors) {
    const std::string_view kind = kind_of(tensor);
    if (kind == "embedding" || kind == "delta_beta" || kind == "delta_alpha") continue;
    fused[fused_name(tensor)].push_back(&tensor);
  }
  std::map<std::string, Parts> entries;
  for (const auto& [name, parts] : fused) {
    const std::string& type = parts.front()->type;
    if (parts.size() > 1 &&
        std::ranges::all_of(parts, [&](const MatrixRecord* part) { return part->type == type; })) {
      entries[name] = parts;
    } else {
      for (const MatrixRecord* part : parts) entries[own_name(*part)] = {part};
    }
  }
  return entries;
}

std::string grid_name(const std::string& type) {
  const bool two_level = type == "Q4_K" || type == "Q5_K" || type == "Q6_K";
  return two_level ? std::string(kTwoLevelGrid) : type;
}

Ordered layer_entry(const Parts& parts, int bits) {
  const MatrixRecord& first = *parts.front();
  std::vector<std::string> names;
  std::vector<std::int64_t> splits;
  std::int64_t rows = 0;
  for (const MatrixRecord* part : parts) {
    names.push_back(part->name);
    splits.push_back(part->rows);
    rows += part->rows;
  }
  if (kind_of(first) == "delta_input" && parts.size() == 2) {  // the gate is as wide as the values
    const std::int64_t keys = (splits[0] - splits[1]) / 2;
    splits = {keys, keys, splits[1], splits[1]};
  }
  return {{"bits", bits},
          {"runtime_format", grid_name(first.type)},
          {"group_size", first.group.value_or(0)},
          {"source_names", names},
          {"output_splits", splits},
          {"in_features", first.cols},
          {"out_features", rows}};
}

Ordered tower_entry(const TowerMatrix& matrix) {
  const std::int64_t parts = module_name(matrix.name).ends_with(".qkv") ? 3 : 1;
  return {{"bits", 8},
          {"group_size", matrix.group},
          {"source_names", Ordered::array({matrix.name})},
          {"output_splits", std::vector(parts, matrix.rows / parts)},
          {"in_features", matrix.cols},
          {"out_features", matrix.rows},
          {"candidate", fmt::format("int8g{}", matrix.group)}};
}

Ordered embedding_entry(const Record& record) {
  const auto table = std::ranges::find(record.tensors, "embedding", &MatrixRecord::role);
  if (table == record.tensors.end()) refuse("the record lists no embedding");
  return {{"kind", grid_name(table->type) + "_embedding"},
          {"prefix", module_name(table->name)},
          {"source_name", table->name},
          {"bits", record.bits_by_type().at(table->type)},
          {"num_embeddings", table->rows},
          {"embedding_dim", table->cols},
          {"payload_bytes", table->bytes},
          {"tied_lm_head", std::ranges::count(record.tensors, "head", &MatrixRecord::role) == 0},
          {"rate_status", table->unit_cost ? "chosen" : "fixed"}};
}

Ordered deployment(const Record& record) {
  const CostTable& table = record.costs;
  const std::int64_t payload = record.payload_bytes.value_or(record.bytes);
  return {
      {"tensor_payload_bytes", payload},
      {"whole_model_bpp", 8 * static_cast<double>(payload) / static_cast<double>(table.parameters)},
      {"rate_denominator_parameters", table.parameters},
      {"vision_payload_bytes", table.vision_bytes.value_or(0)},
      {"vision_rate_status", "excluded"},
      {"stripped_prefixes", record.stripping.value_or(Stripping{}).prefixes}};
}

bool has_offsets(const std::string& type) {
  return codec_named(type).value_or(Codec{}).has_offsets();
}

}  // namespace

Ordered manifest_document(const Record& record) {
  const std::map<std::string, int> bits_by_type = record.bits_by_type();
  Ordered layers = Ordered::object();
  std::vector<std::string> floats;
  std::set<int> widths;
  std::int64_t group = 0;
  bool asymmetric = false;
  for (const auto& [name, parts] : fused_matrices(record)) {
    const MatrixRecord& first = *parts.front();
    const int bits = bits_by_type.at(first.type);
    if (bits >= kFloatBits) {
      floats.push_back(name);
      continue;
    }
    layers[name] = layer_entry(parts, bits);
    widths.insert(bits);
    group = std::max(group, first.group.value_or(0));
    asymmetric = asymmetric || has_offsets(first.type);
  }
  for (const TowerMatrix& matrix : record.tower.value_or(std::vector<TowerMatrix>{})) {
    layers[std::string(module_name(matrix.name))] = tower_entry(matrix);
    widths.insert(8);
  }
  return {{"quant_method", "bitwright"},
          {"format_version", 1},
          {"quality_track", record.settings.effort},
          {"method", "bitwright_" + record.settings.rounding},
          {"asymmetric", asymmetric},
          {"group_size", group},
          {"bitwidths", widths},
          {"bf16_projections", floats},
          {"deployment", deployment(record)},
          {"layer_meta", layers},
          {"embedding", embedding_entry(record)}};
}

}  // namespace bitwright
