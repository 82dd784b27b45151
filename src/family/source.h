#pragma once

#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/float_types.h"
#include "family/architecture.h"
#include "family/weights.h"

namespace bitwright {

/// A tensor of the source. A fused one, such as gate with up, is one SourceTensor for each role.
struct SourceTensor {
  std::string name;  ///< as in the checkpoint; the parts of a fused tensor share it
  Shape shape;
  FloatType type = FloatType::BF16;
  std::int64_t first_row = 0;  ///< where this part starts in the stored tensor
};

/// A checkpoint of a supported family, checked from its headers. `read` refuses a NaN or an
/// infinity, with the tensor's name and the index.
class Source : public Weights {
 public:
  explicit Source(const fs::path& folder);

  /// Refuses what the constructor would on config.json alone, so it needs no weights.
  static void check_config(const fs::path& folder);

  [[nodiscard]] const fs::path& folder() const;

  /// The decoder's config: config.json, or its `text_config`. `tie_word_embeddings` is always
  /// there, and agrees with the tensors.
  [[nodiscard]] const nlohmann::json& config() const;

  [[nodiscard]] const Architecture& architecture() const;
  [[nodiscard]] const std::map<Role, SourceTensor>& tensors() const;

  /// The number of weights. A tied embedding counts once.
  [[nodiscard]] std::int64_t parameters() const;

  /// What was assumed or passed over in reading it, for the user to hear.
  [[nodiscard]] const std::vector<std::string>& warnings() const;

  [[nodiscard]] bool has(Role role) const override;
  [[nodiscard]] Shape shape(Role role) const override;
  void read(Role role, std::int64_t first_row, std::span<float> values) const override;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace bitwright
