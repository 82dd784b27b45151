#pragma once

#include <set>

#include "checkpoint/origin.h"
#include "source/named_weights.h"
#include "target/gguf/file.h"

namespace bitwright::gguf {

/// Refuses a file that is no language model, or is already below 8 bits.
void check_source(const File& file);

/// What its metadata has of a card's front matter.
CardFields card_fields(const File& file);

/// A GGUF file as the source. It lists the matrices alone, each with all its outer axes as rows, so
/// a layer's experts are one. A role is only a guess from the name, for reports and recipes.
class SourceFile final : public NamedWeights {
 public:
  SourceFile(File file, const std::set<std::string>& matrices);

  [[nodiscard]] const File& file() const { return file_; }

  /// Absent for a tensor that is copied as it is.
  [[nodiscard]] std::optional<Role> role_of(std::string_view name) const;

  [[nodiscard]] const GgmlType& stored_type(Role role) const {
    return stored_.at(role)->record.type;
  }

  /// By default all are.
  void set_measured(std::set<Role> roles) { measured_ = std::move(roles); }

  [[nodiscard]] const std::map<Role, SourceTensor>& tensors() const override { return tensors_; }
  [[nodiscard]] Extent extent() const override { return extent_; }
  [[nodiscard]] std::int64_t parameters() const override;
  [[nodiscard]] bool is_measured(Role role) const override { return measured_.contains(role); }
  [[nodiscard]] bool is_shared_expert(Role role) const override;
  [[nodiscard]] bool has(Role role) const override { return tensors_.contains(role); }
  [[nodiscard]] Shape shape(Role role) const override { return tensors_.at(role).shape; }

  /// Refuses a NaN or an infinity.
  void read(Role role, std::int64_t first_row, std::span<float> values) const override;
  void prefetch(Role role) const override;

 private:
  File file_;
  Extent extent_;
  std::map<Role, SourceTensor> tensors_;
  std::map<Role, const StoredTensor*> stored_;
  std::map<std::string, Role, std::less<>> roles_;
  std::set<Role> measured_;
};

}  // namespace bitwright::gguf
