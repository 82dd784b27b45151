#include "target/gguf/copy_target.h"

#include <algorithm>
#include <array>

#include "target/gguf/file_target.h"

namespace bitwright::gguf {
namespace {

constexpr std::string_view kVersionKey = "general.quantization_version";
constexpr std::int64_t kQuantizationVersion = 2;

Metadata copied_metadata(const File& file, const std::map<std::string, std::string>& texts) {
  constexpr auto kRewritten =
      std::to_array<std::string_view>({"general.alignment", "general.file_type", kVersionKey,
                                       "split.no", "split.count", "split.tensors.count"});
  std::map<const std::byte*, std::string> in_order;
  for (const auto& [key, value] : file.values) in_order[value.bytes.data()] = key;
  Metadata metadata;
  for (const auto& [place, key] : in_order) {
    if (texts.contains(key) || std::ranges::count(kRewritten, key) > 0) continue;
    const Value& value = file.values.at(key);
    metadata.add_stored(key, value.type, value.bytes);
  }
  for (const auto& [key, text] : texts) metadata.add_text(key, text);
  metadata.add_count(kVersionKey, kQuantizationVersion);
  return metadata;
}

// What came as Q8_0 or F32 may have been made for bfloat16's range.
bool has_wide_range(const SourceFile& source) {
  return std::ranges::any_of(source.tensors(),
                             [](const auto& entry) { return entry.second.type != FloatType::F16; });
}

class CopyTarget final : public FileTarget {
 public:
  CopyTarget(const SourceFile& source, const TargetOptions& options, Metadata metadata,
             PresetBytes preset_bytes)
      : FileTarget(source, options, has_wide_range(source), std::move(preset_bytes)),
        source_(source),
        metadata_(std::move(metadata)) {
    size_the_rest();
  }

  [[nodiscard]] std::vector<std::vector<Role>> units() const final {
    std::vector<std::vector<Role>> each;
    for (const auto& [role, tensor] : source_.tensors()) each.push_back({role});
    return each;
  }

  [[nodiscard]] std::int64_t matrix_bytes(Role role, const Codec& codec) const final {
    return padded(ggml_type(codec).bytes(source_.shape(role).size()));
  }

  // Floats would hold no more of a matrix than the Q8_0 that it came in.
  [[nodiscard]] bool is_usual(Role role, const Codec& codec) const final {
    return !codec.plain || source_.stored_type(role).block == 1;
  }

  [[nodiscard]] std::string gguf_name(Role role) const final {
    return source_.tensors().at(role).name;
  }

  [[nodiscard]] StoredTower tower() const final { return {}; }
  [[nodiscard]] FloatType float_type(Role /*role*/) const final { return FloatType::F32; }

 private:
  [[nodiscard]] const Metadata& metadata() const final { return metadata_; }

  [[nodiscard]] Layout lay_out(const Assignment& assignment) const final {
    Layout layout;
    for (const auto& [record, bytes] : source_.file().tensors) {
      const std::optional<Role> role = source_.role_of(record.name);
      const std::size_t index = layout.append(record.name, record.shape,
                                              role ? matrix_type(assignment, *role) : record.type);
      if (role) {
        layout.roles[*role] = {
            index, record.rows(), {.name = record.name, .shape = source_.shape(*role)}};
      } else {
        layout.copies[index] = bytes;
      }
    }
    return layout;
  }

  const SourceFile& source_;
  Metadata metadata_;
};

}  // namespace

std::unique_ptr<Target> make_copy_target(const SourceFile& source, const TargetOptions& options,
                                         const std::map<std::string, std::string>& texts,
                                         PresetBytes preset_bytes) {
  return std::make_unique<CopyTarget>(source, options, copied_metadata(source.file(), texts),
                                      std::move(preset_bytes));
}

}  // namespace bitwright::gguf
