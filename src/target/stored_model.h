#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "codec/codec.h"
#include "source/source.h"

namespace bitwright {

/// A model that any tool wrote, decoded on demand as its runtime would decode it.
class StoredModel : public Weights {
 public:
  /// The bytes of its weight files.
  [[nodiscard]] virtual std::int64_t bytes() const = 0;

  /// Those of a vision tower among them.
  [[nodiscard]] virtual std::int64_t tower_bytes() const { return 0; }

  /// Whether the runtime computes in FP16, as it does where a folder's float tensors are.
  [[nodiscard]] virtual bool runs_in_half() const { return false; }

  /// The matrices whose inputs it narrows to FP16 even so.
  [[nodiscard]] virtual std::set<Role> half_inputs() const { return {}; }

  /// How the runtime rounds each matrix's inputs; absent where it does not.
  [[nodiscard]] virtual std::map<Role, InputRounding> input_roundings() const { return {}; }
};

/// Opens a GGUF file, or a folder that holds a GGUF, MLX, compressed-tensors or float model.
/// Refuses one whose tensors are not those of `source`. It may store a head that `source` ties.
std::unique_ptr<StoredModel> open_stored_model(const fs::path& path, const Source& source);

struct TensorSummary {
  std::string name;
  std::string type;                 ///< a codec's name
  std::vector<std::int64_t> shape;  ///< of the decoded tensor, outermost first
  std::int64_t bytes = 0;           ///< with its scales
};

struct ModelSummary {
  std::string format;  ///< "gguf", "mlx", "compressed-tensors" or "safetensors"
  std::string architecture;
  std::int64_t bytes = 0;
  std::vector<TensorSummary> tensors;
};

/// Describes the same kinds of path from headers alone, for any architecture.
ModelSummary summarize_model(const fs::path& path);

/// By its name: no tower, and of NAME-00001-of-00003.gguf only the first part.
bool starts_gguf_model(const fs::path& file);

/// Whether a folder has safetensors, or just one GGUF model, at its top.
bool holds_one_model(const fs::path& folder);

/// The GGUF file that `path` stands for; none if it is a folder of safetensors.
std::optional<fs::path> find_gguf(const fs::path& path);

}  // namespace bitwright
