#include "target/compressed/runtime_limits.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "codec/compressed.h"
#include "codec/compressed_pack.h"
#include "target/formats.h"
#include "target/names.h"

namespace bitwright {
namespace {

bool is_split_by_columns(Kind kind) {
  return kind == Kind::Output || kind == Kind::DeltaOutput || kind == Kind::MixerOutput ||
         kind == Kind::Down;
}

bool is_on_every_rank(Kind kind) {
  return kind == Kind::QueryDown || kind == Kind::LatentDown || kind == Kind::LayerGate ||
         kind == Kind::LayerOutput;
}

// Rows that share a scale, or a word of zero points, cannot belong to different parts or ranks.
bool can_break_at(std::int64_t row, const Codec& codec) {
  return row % codec.group_rows == 0 && (!codec.has_offsets() || row % 32 == 0);
}

// Sets of the matrices for which `key` gives one role.
template <class Key>
std::vector<std::vector<Role>> group_matrices(const Source& source, Key key) {
  std::vector<std::vector<Role>> sets;
  std::map<Role, std::size_t> index;
  for (const auto& [role, tensor] : source.tensors()) {
    if (!is_matrix(role)) continue;
    const auto [entry, added] = index.emplace(key(role), sets.size());
    if (added) sets.emplace_back();
    sets[entry->second].push_back(role);
  }
  return sets;
}

void check_ranks(const Architecture& model, std::int64_t ranks) {
  for (int layer = 0; layer < model.layers; ++layer) {
    const Attention& attention = model.attention_in(layer);
    if (ranks < 1 || attention.heads % ranks != 0 || model.mlp.width % ranks != 0 ||
        (attention.kv_heads % ranks != 0 && ranks % attention.kv_heads != 0)) {
      refuse("--tensor-parallel {} does not split {} heads, {} key heads and an MLP width of {}",
             ranks, attention.heads, attention.kv_heads, model.mlp.width);
    }
  }
  if (const auto* delta = model.find<DeltaRule>();
      delta != nullptr && delta->key_heads % ranks != 0) {
    refuse("--tensor-parallel {} does not split {} heads of linear attention", ranks,
           delta->key_heads);
  }
  if (const auto* mamba = model.find<Mamba>(); mamba != nullptr && mamba->heads % ranks != 0)
    refuse("--tensor-parallel {} does not split {} heads of Mamba", ranks, mamba->heads);
  if (model.experts.each.width % ranks != 0) {
    refuse("--tensor-parallel {} does not split an expert width of {}", ranks,
           model.experts.each.width);
  }
}

}  // namespace

void Serving::require_of_vllm(bool holds, std::string_view feature) const {
  if (vllm && !holds) refuse("vLLM does not support {}; use --runtime transformers", feature);
}

void Serving::leave_to_transformers(std::string_view feature) {
  if (feature.empty()) feature = source.family().name;
  require_of_vllm(!named, feature);
  if (!std::exchange(vllm, false)) return;
  progress.warn(
      fmt::format("vLLM 0.35 does not support {}, so this is written for transformers", feature));
}

RuntimeLimits::RuntimeLimits(const Source& source, const TargetOptions& options, Progress& progress)
    : source_(source), vllm_(options.runtime != "transformers"), ranks_(options.tensor_parallel) {
  if (vllm_ && !options.runtime.empty() && options.runtime != "vllm") {
    refuse("--runtime {} does not load compressed-tensors; use vllm or transformers",
           options.runtime);
  }
  const Architecture& model = source.architecture();
  check_ranks(model, ranks_);
  if (const std::string_view reason = formats_of(source).not_served; !reason.empty())
    refuse("compressed-tensors cannot hold this model: {}; use --format gguf or mlx", reason);
  Serving serving{source, progress, vllm_, !options.runtime.empty(), options.fp8_cache};
  if (const auto serve = formats_of(source).serve) serve(serving);
  vllm_ = serving.vllm;
  floats_ = serving.floats;
  if (source.has(kScoreHidden) && !vllm_) {
    refuse(
        "transformers has no class of its own for a reward head of two layers; use --runtime vllm");
  }
  if (options.fp8_cache && model.find<LatentAttention>() != nullptr) {
    refuse("--kv-cache fp8 scales keys and values, but {} caches a latent; leave the option out",
           source.family().name);
  }
  if (model.mtp_layers > 0) {
    progress.warn(
        "the multi-token-prediction layers stay float, and count toward the size; --mtp strip "
        "drops them");
  }
  if (has_stacked_experts(source)) {
    progress.warn(fmt::format(
        "the experts stay float, because transformers loads quantized {} experts wrongly and vLLM "
        "is not known to load them; --format gguf and mlx quantize them{}",
        source.family().name,
        formats_of(source).alone.expert_layout > 0 ? ", and so does --vision strip" : ""));
  }
}

// vLLM's are qkv_proj, fused_qkv_a_proj, in_proj_qkvz and gate_up_proj.
Role RuntimeLimits::first_fused_part(Role role) const {
  if (!vllm_ && source_.tensors().at(role).rows(0) == 0) return role;
  if (role.kind == Kind::Key || role.kind == Kind::Value) role.kind = Kind::Query;
  if (role.kind == Kind::Up) role.kind = Kind::Gate;
  if (role.kind == Kind::DeltaGate) role.kind = Kind::DeltaInput;
  if (role.kind == Kind::DeltaAlpha && !source_.tensors().at(role).part.empty())
    role.kind = Kind::DeltaBeta;
  if (role.kind == Kind::LatentDown && source_.has({role.layer, Kind::QueryDown})) {
    role.kind = Kind::QueryDown;
  }
  return role;
}

bool RuntimeLimits::has_fused_part_below(Role role) const {
  if (role.kind == Kind::Query) return !source_.has({role.layer, Kind::LatentDown});
  return role.kind == Kind::Key || role.kind == Kind::QueryDown || role.kind == Kind::DeltaInput ||
         role.kind == Kind::Gate;
}

std::vector<std::vector<Role>> RuntimeLimits::fused_sets() const {
  return group_matrices(source_, [&](Role role) { return first_fused_part(role); });
}

// vLLM has one scheme for a layer's routed experts, and transformers one for all that it runs.
std::vector<std::vector<Role>> RuntimeLimits::units() const {
  return group_matrices(source_, [&](Role role) {
    if (role.expert < 0) return first_fused_part(role);
    const bool by_layer = vllm_ || role.layer >= source_.architecture().layers;
    return Role{.layer = by_layer ? role.layer : -1, .kind = Kind::Gate, .expert = 0};
  });
}

Shape RuntimeLimits::shape_on_rank(Role role) const {
  Shape shape = source_.shape(role);
  if (is_split_by_columns(role.kind)) {
    shape.cols /= ranks_;
  } else if (role.kind == Kind::Key || role.kind == Kind::Value) {
    shape.rows /= std::min(
        ranks_,
        source_.architecture().attention_in(role.layer).kv_heads);  // further ranks hold copies
  } else if (role != kHead && !is_on_every_rank(role.kind)) {
    shape.rows /= ranks_;
  }
  return shape;
}

bool RuntimeLimits::accepts(Role role, const Codec& codec) const {
  if (is_table(role) || role.layer >= source_.architecture().layers) return false;
  if (floats_.contains(role.kind)) return false;
  if (role.expert >= 0 && !experts_accept(codec)) return false;
  // We apply a shared expert's gate before its Down, so the range that we see is not the runtime's.
  if (codec.needs_input_range() && role.kind == Kind::Down && role.expert < 0 &&
      source_.has({role.layer, Kind::SharedGate})) {
    return false;
  }
  const std::int64_t cols = shape_on_rank(role).cols;
  if (cols % codec.block != 0) return false;
  if (codec.inputs == InputKind::Fp8PerGroup && cols % kFp8Block != 0) return false;
  if (role.kind == Kind::DeltaInput && vllm_ &&
      !can_break_at(source_.architecture().find<DeltaRule>()->key_channels() / ranks_, codec)) {
    return false;
  }
  bool breaks = true;
  if (role.expert < 0) {
    source_.tensors().at(role).rows.for_each_run(
        0, source_.shape(role).rows, [&](std::int64_t, std::int64_t stored, std::int64_t) {
          breaks &= can_break_at(stored, codec);
        });
  }
  if (!breaks) return false;
  return !vllm_ || vllm_accepts(role, codec);
}

// Of vLLM's kernels for integer experts, only Marlin takes one scale a row, and ROCm has no Marlin.
bool RuntimeLimits::is_usual(Role role, const Codec& codec) const {
  return !vllm_ || role.expert < 0 || codec.group > 0 || usual_packing(codec) != Packing::Words;
}

// transformers decodes an expert from its codes and a scale for each row or packed group alone.
// Marlin pads an expert's width, but not the hidden size.
bool RuntimeLimits::experts_accept(const Codec& codec) const {
  const Architecture& model = source_.architecture();
  if (has_stacked_experts(source_) || codec.has_offsets()) return false;
  const Packing packing = usual_packing(codec);
  if (vllm_) return packing != Packing::Words || model.hidden % 128 == 0;
  return packing == Packing::Words || (packing == Packing::Fp8 && codec.group == 0);
}

// Marlin and CUTLASS pad a matrix to their tiles, so only the way it is cut up sets limits.
bool RuntimeLimits::vllm_accepts(Role role, const Codec& codec) const {
  // in_proj_ba has a row or two for each head, which is fewer than the kernels' tiles.
  if (role.kind == Kind::DeltaBeta || role.kind == Kind::DeltaAlpha) return false;
  const Shape shape = shape_on_rank(role);
  if (usual_packing(codec) == Packing::Words && shape.cols * codec.bits % 32 != 0) return false;
  if (role == kHead) return can_break_at(1, codec);  // the vocabulary is padded, and cut anywhere
  if (role.kind == Kind::MixerInput) return can_break_at(1, codec);  // it is cut into uneven parts
  // vLLM recovers this matrix by multiplying the identity, which a static input scale would round.
  if (role.kind == Kind::LatentUp && codec.needs_input_range()) return false;
  const bool rows_are_cut = has_fused_part_below(role) || shape.rows < source_.shape(role).rows;
  const bool whole_words = codec.offset == OffsetKind::ZeroPoint;
  return !(rows_are_cut || whole_words) || can_break_at(shape.rows, codec);
}

}  // namespace bitwright
