#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/string_map.h"
#include "text/tokenizer.h"

namespace bitwright {

/// Far above any real vocabulary; it bounds the table of tokens by id.
inline constexpr std::int64_t kMaxTokens = std::int64_t{1} << 22;

/// Byte-pair encoding of single words.
class Bpe {
 public:
  /// Reads the "model" of tokenizer.json, and lists its tokens and merges in `vocabulary`, whose
  /// kind must be set.
  Bpe(const nlohmann::json& model, Vocabulary& vocabulary);

  /// Appends the ids of `word`, in O(n log n).
  void encode(std::string_view word, std::vector<TokenId>& ids) const;

  [[nodiscard]] std::optional<TokenId> find(std::string_view text) const;
  [[nodiscard]] std::size_t size() const { return ids_.size(); }

 private:
  struct Merge {
    std::int32_t rank;
    TokenId result;
  };

  void read_tokens(const nlohmann::json& tokens, Vocabulary& vocabulary);
  void read_merges(const nlohmann::json& merges, Vocabulary& vocabulary);
  [[nodiscard]] TokenId id_of(std::string_view text) const;
  [[nodiscard]] std::vector<TokenId> spell(std::string_view word) const;
  [[nodiscard]] const Merge* merge_of(TokenId left, TokenId right) const;

  StringMap<TokenId> ids_;
  std::unordered_map<std::uint64_t, Merge> merges_;
  std::vector<TokenId> byte_ids_;  ///< By byte, -1 where there is none; empty without fallback.
  std::optional<TokenId> unknown_;
  bool fuse_unknown_ = false;
  bool ignore_merges_ = false;
};

}  // namespace bitwright
