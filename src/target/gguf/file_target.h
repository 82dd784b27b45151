#pragma once

#include "target/gguf/presets.h"
#include "target/gguf/writer.h"

namespace bitwright::gguf {

/// What a GGUF target is for either kind of source: its types, its parts and its label.
class FileTarget : public Target {
 public:
  [[nodiscard]] Codec codec(std::string_view name) const final;
  [[nodiscard]] Codec codec_for_bits(int bits, std::optional<int> group) const final;
  [[nodiscard]] std::optional<Codec> mxfp4() const final { return codec("MXFP4"); }
  [[nodiscard]] std::vector<Codec> default_menu() const final;
  [[nodiscard]] bool accepts(Role role, const Codec& codec) const override;
  [[nodiscard]] std::vector<Codec> last_resorts() const final;
  [[nodiscard]] std::optional<std::string> oldest_runtime(const Assignment& assignment) const final;
  [[nodiscard]] std::int64_t file_bytes(const Assignment& assignment) const final;
  [[nodiscard]] std::optional<std::string> preset_of(const Assignment& assignment,
                                                     std::string_view asked) const final;
  [[nodiscard]] nlohmann::json plain_config() const final;
  [[nodiscard]] std::unique_ptr<Writer> create(const Destination& to,
                                               const Assignment& assignment) const final;

 protected:
  /// The 16-bit type is bfloat16 if `brain`.
  FileTarget(const NamedWeights& source, const TargetOptions& options, bool brain,
             PresetBytes preset_bytes);

  /// To be called once the members below can answer.
  void size_the_rest();

  [[nodiscard]] const GgmlType& matrix_type(const Assignment& assignment, Role role) const;

  /// Without general.file_type.
  [[nodiscard]] virtual const Metadata& metadata() const = 0;
  [[nodiscard]] virtual Layout lay_out(const Assignment& assignment) const = 0;

  /// The oldest release that loads it, whatever its types, if that is known.
  [[nodiscard]] virtual std::optional<Release> since() const { return std::nullopt; }

  /// Writes the files that go with the one at `model`.
  virtual void write_beside(const fs::path& /*model*/) const {}

 private:
  [[nodiscard]] std::int64_t all_matrix_bytes(const Assignment& assignment) const;
  [[nodiscard]] Metadata labelled(std::int64_t file_type, const Assignment& assignment) const;

  const NamedWeights& weights_;
  Codec half_;
  PresetBytes preset_bytes_;
  std::string file_name_;
  std::int64_t shard_bytes_;
  std::int64_t other_bytes_ = 0;
};

}  // namespace bitwright::gguf
