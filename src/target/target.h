#pragma once

#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/progress.h"
#include "checkpoint/origin.h"
#include "codec/quantized.h"
#include "source/source.h"

namespace bitwright {

enum class Format : std::uint8_t { Gguf, Mlx, CompressedTensors };

enum class Vision : std::uint8_t { Keep, Int8, Strip };

/// The codec of every matrix (see is_matrix) in the source.
using Assignment = std::map<Role, Codec>;

/// Whose a model is, for formats that say so. Any member may be empty.
struct Credits {
  std::string source;      ///< OWNER/NAME on the Hub
  std::string repository;  ///< where it will be published
  std::string quantized_by;
  CardFields card;  ///< the source's
};

/// In the metadata of weight files, and false, if the source's adapters no longer fit them.
inline constexpr std::string_view kKeepBasisKey = "bitwright.keep_basis";

inline constexpr std::int64_t kUsualFolderShardBytes = 5'000'000'000;

struct TargetOptions {
  Format format = Format::Gguf;
  std::string model_name;          ///< for metadata; never a local path
  std::string file_name;           ///< GGUF: the name of the file within the folder
  std::optional<FloatType> dtype;  ///< MLX: the one float type; by default the source's, or BF16
  std::string runtime;             ///< whose limits apply; empty for the format's usual runtime
  int tensor_parallel = 1;
  bool fp8_cache = false;
  Vision vision = Vision::Keep;
  std::optional<std::int64_t> shard_bytes;  ///< the most in one file; by default, what is usual
  std::optional<bool> mtp;  ///< keep multi-token-prediction layers; by default, if they are used
  Credits credits;
  bool keep_basis = true;
  bool rotate = false;
};

/// Where one model is written.
struct Destination {
  fs::path folder;
  std::string file_name;  ///< GGUF: if it is not the options', which still names a tower's file
  std::string preset;     ///< GGUF: for general.file_type; by default, the nearest
};

/// The source as make_target needs to see it.
Source view_for(const Source& source, const TargetOptions& options);

/// Streams tensors to their final places, in any order, from one thread at a time.
class Writer {
 public:
  virtual ~Writer() = default;

  /// Rows of a matrix from `first_row` on, which is a multiple of 128, in the source's order.
  virtual void write_rows(Role role, std::int64_t first_row, const Quantized& rows) = 0;

  /// A tensor that is not a matrix: a norm, a bias, a router or part of an indexer.
  virtual void write_floats(Role role, std::span<const float> values) = 0;

  /// The largest magnitudes that calibration saw, for formats that store static scales.
  virtual void write_input_range(Role /*role*/, float /*largest*/) {}
  virtual void write_cache_range(int /*layer*/, float /*largest_key*/, float /*largest_value*/) {}

  /// Counts a tensor as written, because an earlier Writer for this folder and assignment wrote it
  /// and then synced. Its ranges must be given again.
  virtual void adopt(Role role) = 0;
  virtual void sync() = 0;

  /// Writes the config and side files, and flushes. Fails if any tensor was left out.
  virtual void finish() = 0;
};

/// A linear layer of the tower that is stored in 8 bits.
struct RoundedProjection {
  const TowerTensor* tensor = nullptr;
  int group = 0;
};

/// How the tower is stored. A Writer writes it when it finishes.
struct StoredTower {
  std::int64_t bytes = 0;  ///< of its tensors or, in GGUF, of its own file
  std::vector<RoundedProjection> rounded;
};

/// One output format, for one source.
class Target {
 public:
  virtual ~Target() = default;

  /// The codec with this name, in any letter case. Throws InputError that lists the names.
  [[nodiscard]] virtual Codec codec(std::string_view name) const = 0;

  /// The format's usual codec for `--bits` and `--group-size`. Throws InputError if it has none.
  [[nodiscard]] virtual Codec codec_for_bits(int bits, std::optional<int> group) const = 0;

  /// The codec of a `--scheme` such as W4A16, for the matrices of scheme_covers. Throws InputError
  /// if the name is unknown or, as here, the format has no schemes.
  [[nodiscard]] virtual Codec codec_for_scheme(std::string_view name) const;

  /// Nothing if the format has no such codec.
  [[nodiscard]] virtual std::optional<Codec> mxfp4() const { return std::nullopt; }

  /// What the planner chooses from when the user gives no types. Ends with a float codec.
  [[nodiscard]] virtual std::vector<Codec> default_menu() const = 0;

  /// Every matrix, in sets that the runtime fuses and that therefore share a codec.
  [[nodiscard]] virtual std::vector<std::vector<Role>> units() const = 0;

  /// The matrices that must share a global scale, if their codec has one. Each set is within one
  /// unit and one expert, and reads one input. A matrix in no set has its own.
  [[nodiscard]] virtual std::vector<std::vector<Role>> scale_sets() const { return {}; }

  /// Whether the runtime loads this matrix in this codec. Always true for the menu's float codec.
  [[nodiscard]] virtual bool accepts(Role role, const Codec& codec) const = 0;

  /// False for a codec that only some builds of the runtime load here, so that it must be named.
  [[nodiscard]] virtual bool is_usual(Role /*role*/, const Codec& /*codec*/) const { return true; }

  /// Types below the default menu's, for a budget that is near its floor or under it.
  [[nodiscard]] virtual std::vector<Codec> last_resorts() const { return {}; }

  /// The rotation that this matrix may be stored under; null unless the options ask for one.
  [[nodiscard]] virtual std::shared_ptr<const Rotation> rotation(Role /*role*/) const {
    return nullptr;
  }

  /// The stored bytes of one matrix, with its scales and padding.
  [[nodiscard]] virtual std::int64_t matrix_bytes(Role role, const Codec& codec) const = 0;

  /// The exact size of the weight files. The part beyond the sum of matrix_bytes varies a little
  /// with the assignment.
  [[nodiscard]] virtual std::int64_t file_bytes(const Assignment& assignment) const = 0;

  /// The part of file_bytes that no assignment decides and that bits a weight leave out.
  [[nodiscard]] virtual StoredTower tower() const = 0;

  /// Whether the writer needs write_input_range or write_cache_range, and hence calibration.
  [[nodiscard]] virtual bool needs_ranges(const Assignment& /*assignment*/) const { return false; }

  /// The runtime's own name for about such a model, if one fits; by preference the one `asked` for.
  [[nodiscard]] virtual std::optional<std::string> preset_of(const Assignment& /*assignment*/,
                                                             std::string_view /*asked*/) const {
    return std::nullopt;
  }

  /// GGUF: the tensor that holds a matrix. Empty in other formats.
  [[nodiscard]] virtual std::string gguf_name(Role /*role*/) const { return ""; }

  /// The oldest release known to load the files, for a format whose runtime changes that fast.
  [[nodiscard]] virtual std::optional<std::string> oldest_runtime(
      const Assignment& /*assignment*/) const {
    return std::nullopt;
  }

  /// Whether the tower goes in a file of its own, at projector_path.
  [[nodiscard]] virtual bool writes_projector() const { return false; }

  /// The config.json that will be written, but for its types; null if the format has none.
  [[nodiscard]] virtual nlohmann::json plain_config() const = 0;

  /// How write_floats stores this tensor.
  [[nodiscard]] virtual FloatType float_type(Role role) const = 0;

  /// What write_floats takes off each value, because the runtime adds it back.
  [[nodiscard]] virtual float stored_centre(Role /*role*/) const { return 0; }

  /// Starts writing into a folder that is empty, or that holds the start of the same model.
  [[nodiscard]] virtual std::unique_ptr<Writer> create(const Destination& to,
                                                       const Assignment& assignment) const = 0;
};

/// codec_for_bits. Some formats tie the group to the width, and then the group gives way.
Codec codec_near(const Target& target, int bits, std::optional<int> group);

/// The file that holds the tower of the GGUF model in the file `model`.
inline fs::path projector_path(const fs::path& model) {
  return model.parent_path() / ("mmproj-" + model.filename().string());
}

/// Whether a `--scheme` applies to this matrix. By convention the embedding and head stay float.
constexpr bool scheme_covers(Role role) { return role.layer >= 0; }

/// Refuses at once a source that the format cannot hold or that its runtime would run wrongly.
/// `source` must outlive the target.
std::unique_ptr<Target> make_target(const Source& source, const TargetOptions& options,
                                    Progress& progress);

}  // namespace bitwright
