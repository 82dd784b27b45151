#include "target/compressed/runtime_limits.h"

#include <algorithm>

#include "base/error.h"
#include "codec/compressed.h"
#include "codec/compressed_pack.h"

namespace bitwright {
namespace {

// The first part of the layer that vLLM fuses a matrix into: qkv_proj or gate_up_proj.
Role first_fused_part(Role role) {
  if (role.kind == Kind::Key || role.kind == Kind::Value) role.kind = Kind::Query;
  if (role.kind == Kind::Up) role.kind = Kind::Gate;
  return role;
}

bool has_fused_part_below(Kind kind) {
  return kind == Kind::Query || kind == Kind::Key || kind == Kind::Gate;
}

bool is_split_by_columns(Kind kind) { return kind == Kind::Output || kind == Kind::Down; }

// Rows that share a scale, or a word of zero points, cannot belong to different parts or ranks.
bool can_break_at(std::int64_t row, const Codec& codec) {
  return row % codec.group_rows == 0 && (codec.offset == OffsetKind::None || row % 32 == 0);
}

}  // namespace

RuntimeLimits::RuntimeLimits(const Source& source, const TargetOptions& options)
    : source_(source), vllm_(options.runtime != "transformers"), ranks_(options.tensor_parallel) {
  if (vllm_ && !options.runtime.empty() && options.runtime != "vllm") {
    refuse("--runtime {} does not load compressed-tensors; use vllm or transformers",
           options.runtime);
  }
  const Architecture& model = source.architecture();
  if (ranks_ < 1 || model.heads % ranks_ != 0 || model.intermediate % ranks_ != 0 ||
      (model.kv_heads % ranks_ != 0 && ranks_ % model.kv_heads != 0)) {
    refuse("--tensor-parallel {} does not split {} heads, {} key heads and an MLP width of {}",
           ranks_, model.heads, model.kv_heads, model.intermediate);
  }
}

std::vector<std::vector<Role>> RuntimeLimits::units() const {
  std::vector<std::vector<Role>> units;
  std::map<std::string, std::size_t> index;  // by the stored tensor of a unit's first part
  for (const auto& [role, tensor] : source_.tensors()) {
    if (!is_matrix(role)) continue;
    const Role first = vllm_ ? first_fused_part(role) : role;
    const auto [entry, added] = index.emplace(source_.tensors().at(first).name, units.size());
    if (added) units.emplace_back();
    units[entry->second].push_back(role);
  }
  return units;
}

Shape RuntimeLimits::shape_on_rank(Role role) const {
  Shape shape = source_.shape(role);
  if (is_split_by_columns(role.kind)) {
    shape.cols /= ranks_;
  } else if (role.kind == Kind::Key || role.kind == Kind::Value) {
    shape.rows /= std::min(ranks_, source_.architecture().kv_heads);  // further ranks hold copies
  } else if (role != kHead) {
    shape.rows /= ranks_;
  }
  return shape;
}

bool RuntimeLimits::accepts(Role role, const Codec& codec) const {
  if (role == kEmbedding) return false;
  const std::int64_t cols = shape_on_rank(role).cols;
  if (cols % codec.block != 0) return false;
  if (codec.inputs == InputKind::Fp8PerGroup && cols % kFp8Block != 0) return false;
  if (!can_break_at(source_.tensors().at(role).first_row, codec)) return false;
  return !vllm_ || vllm_accepts(role, codec);
}

// Marlin and CUTLASS pad a matrix to their tiles, so only the way it is cut up sets limits.
bool RuntimeLimits::vllm_accepts(Role role, const Codec& codec) const {
  const Shape shape = shape_on_rank(role);
  if (usual_packing(codec) == Packing::Words && shape.cols * codec.bits % 32 != 0) return false;
  if (role == kHead) return can_break_at(1, codec);  // the vocabulary is padded, and cut anywhere
  const bool rows_are_cut =
      has_fused_part_below(role.kind) || (ranks_ > 1 && !is_split_by_columns(role.kind));
  const bool whole_words = codec.offset == OffsetKind::ZeroPoint;
  return !(rows_are_cut || whole_words) || can_break_at(shape.rows, codec);
}

}  // namespace bitwright
