#pragma once

#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "base/files.h"
#include "source/family.h"
#include "source/named_weights.h"

namespace bitwright {

/// How a source is to be seen.
struct SourceOptions {
  bool split_latent = false;  ///< list KeyUp and ValueUp in place of LatentUp
  bool keep_mtp = false;      ///< list the stored multi-token-prediction layers
  bool keep_tower = false;
  bool tile_value_heads = false;  ///< see Weights::tiles_value_heads

  bool operator==(const SourceOptions&) const = default;
};

/// A checkpoint of a supported family, checked from its headers, with the LoRA adapter
/// beside it merged in. `read` refuses a NaN or an
/// infinity, with the tensor's name and the index.
class Source final : public NamedWeights {
 public:
  Source(const fs::path& folder, Identify identify, SourceOptions options = {});

  /// Refuses what the constructor would on the configs alone, so it needs no weights.
  static void check_config(const fs::path& folder, Identify identify);

  [[nodiscard]] const fs::path& folder() const;
  [[nodiscard]] SourceOptions options() const;

  /// The decoder's.
  [[nodiscard]] const Family& family() const;

  /// The vision model's if there is one, and otherwise the decoder's.
  [[nodiscard]] const Family& outer_family() const;

  /// As the config has it; `architecture` also follows the tensors.
  [[nodiscard]] const Blueprint& blueprint() const;

  /// The same checkpoint under other options, without opening its files again.
  [[nodiscard]] Source with(SourceOptions options) const;

  /// The decoder's config: config.json, or its `text_config`. `tie_word_embeddings` is always
  /// there; it and the count of prediction layers agree with `tensors`. `quantization_config` is
  /// not.
  [[nodiscard]] const nlohmann::json& config() const;

  /// Null unless the decoder is inside a vision model, whose config.json is `whole_config`.
  [[nodiscard]] const Wrapper* wrapper() const;
  [[nodiscard]] const nlohmann::json& whole_config() const;

  /// Empty unless the checkpoint has a tower and it is kept. Nothing below counts it.
  [[nodiscard]] const std::vector<TowerTensor>& tower() const;

  [[nodiscard]] const Architecture& architecture() const;
  [[nodiscard]] const std::map<Role, SourceTensor>& tensors() const override;
  [[nodiscard]] Extent extent() const override;
  [[nodiscard]] std::int64_t parameters() const override;
  [[nodiscard]] const Source* checkpoint() const override { return this; }

  /// All but KeyUp, and those of multi-token prediction.
  [[nodiscard]] bool is_measured(Role role) const override {
    return role.kind != Kind::KeyUp && role.layer < architecture().layers;
  }

  [[nodiscard]] bool is_shared_expert(Role role) const override {
    return architecture().is_shared_expert(role);
  }

  /// The multi-token-prediction layers that the checkpoint holds, whether kept or not.
  [[nodiscard]] int stored_mtp_layers() const;

  /// What was assumed or passed over in reading it, for the user to hear.
  [[nodiscard]] const std::vector<std::string>& warnings() const;

  [[nodiscard]] bool tiles_value_heads() const override { return options().tile_value_heads; }
  /// Rows of a matrix that is `mxfp4`, as they are stored.
  [[nodiscard]] Mxfp4Rows read_mxfp4(Role role, std::int64_t first_row, std::int64_t rows) const;

  /// Whether some layer has this kind of tensor, or with `bias` its bias.
  [[nodiscard]] bool has_any(Kind kind, bool bias = false) const;

  [[nodiscard]] bool has(Role role) const override;
  [[nodiscard]] Shape shape(Role role) const override;
  void read(Role role, std::int64_t first_row, std::span<float> values) const override;
  void prefetch(Role role) const override;

 private:
  struct State;
  explicit Source(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace bitwright
