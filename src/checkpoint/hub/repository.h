#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace bitwright {

inline constexpr std::string_view kAdapterSettings = "adapter_config.json";
inline constexpr std::string_view kAdapterTensors = "adapter_model.safetensors";

inline constexpr std::size_t kSha1Digits = 40;
inline constexpr std::size_t kSha256Digits = 64;

/// OWNER/NAME[@REVISION]. Every part is safe in a path.
struct HubName {
  std::string owner;
  std::string model;
  std::string revision;  ///< a branch, a tag, a commit or refs/pr/N

  [[nodiscard]] std::string repository() const { return owner + "/" + model; }
};

std::optional<HubName> parse_hub_name(std::string_view text);

/// OWNER/NAME/PATH.gguf[@REVISION], with the same promise.
struct HubGguf {
  HubName name;
  std::string path;
};

std::optional<HubGguf> parse_hub_gguf(std::string_view text);

/// The paths of all the parts of a GGUF model, given that of any.
std::vector<std::string> gguf_parts(const std::string& path);

/// The Hub will not give what was asked for.
class HubRefusal : public InputError {
 public:
  explicit HubRefusal(const std::string& message, long status = 0)
      : InputError(message), status_(status) {}

  [[nodiscard]] long status() const { return status_; }

 private:
  long status_;
};

struct HubFile {
  std::string name;  ///< its path in the repository
  std::int64_t size = 0;
  std::string hash;  ///< SHA-256 of a large file's bytes, or else the SHA-1 of its Git blob
};

struct HubListing {
  std::vector<HubFile> files;
  std::set<std::string, std::less<>> folders;
};

/// Whether `text` is that many lower-case hexadecimal digits.
bool is_hash(std::string_view text, std::size_t digits);

}  // namespace bitwright
