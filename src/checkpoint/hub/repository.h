#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace bitwright {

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

/// A file at the top of a repository.
struct HubFile {
  std::string name;
  std::int64_t size = 0;
  std::string hash;  ///< SHA-256 of a large file's bytes, or else the SHA-1 of its Git blob
};

/// Whether `text` is that many lower-case hexadecimal digits.
bool is_hash(std::string_view text, std::size_t digits);

}  // namespace bitwright
