#include "target/compressed/writer.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "codec/input_rounding.h"
#include "target/compressed/layout.h"

namespace bitwright {
namespace {

class CompressedWriter final : public FolderWriter {
 public:
  CompressedWriter(const FolderTarget& target, const fs::path& folder, const Assignment& assignment,
                   bool fp8_cache)
      : FolderWriter(target, folder, assignment), type_(target.type()), fp8_cache_(fp8_cache) {
    for (const std::vector<Role>& set : target.scale_sets()) {
      for (const Role role : set) leaders_[place(role).name] = set.front();
    }
  }

  void write_input_range(Role role, float largest) override {
    float& range = input_ranges_[input_leader(role)];
    range = std::max(range, largest);
  }

  void write_cache_range(int layer, float largest_key, float largest_value) override {
    if (!fp8_cache_) return;
    const std::string module = place({layer, Kind::Key}).module();
    for (const auto& [which, largest] : {std::pair{'k', largest_key}, {'v', largest_value}}) {
      const float scale = round_to(type_, largest / kE4m3Max);
      write_values(cache_scale_name(module, which), type_, 0, std::array{scale > 0 ? scale : 1});
    }
  }

  void finish() override {
    for (const auto& [role, codec] : assignment()) {
      if (codec.needs_input_range()) write_input_scale(role);
    }
    FolderWriter::finish();
  }

 private:
  // vLLM rounds the inputs of all a layer's experts alike, which also serves one that saw no token.
  [[nodiscard]] Role input_leader(Role role) const {
    Role leader = leaders_.at(place(role).name);
    leader.expert = std::min(leader.expert, 0);
    return leader;
  }

  static ModuleLayout layout(const Place& place, const Codec& codec, std::int64_t rows) {
    return module_layout(place.module(), {rows, place.shape.cols}, codec, usual_packing(codec));
  }

  // Each tensor's new bytes follow those that the rows above would take by themselves.
  void write_packed(const Place& place, std::int64_t first_row, const Quantized& rows) override {
    const auto append = [&](const TensorLayout& above, std::span<const std::byte> bytes) {
      write_bytes(above.name, tensor_bytes(above.dtype, above.shape).value_or(0), bytes);
    };
    const ModuleLayout above = layout(place, rows.codec, first_row);
    const auto tensors = pack_compressed(rows);
    append(above.codes, tensors.codes);
    append(above.scales, tensors.scales);
    if (above.zero_points) append(*above.zero_points, tensors.zero_points);
    if (above.shape) {
      const std::array shape{place.shape.rows, place.shape.cols};
      write_bytes(above.shape->name, 0, std::as_bytes(std::span(shape)));
    }
    if (above.global_scale) write_global_scale(place, above.global_scale->name, rows.global_scale);
  }

  // vLLM keeps one global scale for a fused layer, and does not rescale the other parts.
  void write_global_scale(const Place& place, const std::string& name, float scale) {
    if (global_scales_.emplace(leaders_.at(place.name), scale).first->second != scale) {
      fail("the rows of {} and of what it is fused with need one global scale", place.name);
    }
    write_values(name, FloatType::F32, 0, std::array{scale});
  }

  void write_input_scale(Role role) {
    const auto range = input_ranges_.find(input_leader(role));
    const std::optional<TensorLayout> tensor =
        layout(place(role), assignment().at(role), 0).input_global_scale;
    if (range == input_ranges_.end() || !tensor) fail("{} has no input range", place(role).name);
    const float scale = input_rounding_for(InputKind::Nvfp4, range->second).global_scale;
    write_values(tensor->name, FloatType::F32, 0, std::array{scale});
  }

  FloatType type_;
  bool fp8_cache_;
  std::map<std::string, Role> leaders_;  // the first matrix of each one's scale set
  std::map<Role, float> global_scales_;
  std::map<Role, float> input_ranges_;
};

}  // namespace

std::unique_ptr<Writer> make_compressed_writer(const FolderTarget& target, const fs::path& folder,
                                               const Assignment& assignment, bool fp8_cache) {
  return std::make_unique<CompressedWriter>(target, folder, assignment, fp8_cache);
}

}  // namespace bitwright
