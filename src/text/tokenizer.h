#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/files.h"

namespace bitwright {

using TokenId = std::int32_t;

/// ByteLevel spells each byte as one printable character. SentencePiece merges whole characters,
/// spells a space as U+2581 and falls back on tokens such as <0x0A>.
enum class TokenizerKind : std::uint8_t { ByteLevel, SentencePiece };

/// An added token is Control if it is flagged special or wrapped in <| and |> (fullwidth bars too),
/// and UserDefined otherwise. Only SentencePiece has Unknown and Byte. A Gap is an unused id.
enum class TokenClass : std::uint8_t { Gap, Normal, Unknown, Control, UserDefined, Byte };

struct Token {
  std::string text;  ///< As tokenizer.json spells it; empty for a Gap.
  TokenClass type = TokenClass::Gap;
};

enum class DigitSplit : std::uint8_t { None, Single, Runs };

/// Which of the runs of text between added tokens get a leading space: every one, every one that
/// has none, or only one that starts the text and has none.
enum class PrefixScope : std::uint8_t { Every, Unspaced, First };

/// What a ByteLevel step with `use_regex` splits by.
inline constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// How text is cut into words, which is what a runtime must recognise to tokenize alike.
struct Splitting {
  std::vector<std::string> patterns;     ///< Of the Split steps as written, and kGpt2Pattern.
  DigitSplit digits = DigitSplit::None;  ///< A Digits step; it is not among the patterns.
  bool ignore_merges = false;            ///< A word that is a token is taken whole.
  bool prefix_space = false;             ///< Text gets a leading space.
  std::string normalizer;                ///< "NFC", "NFD", "NFKC", "NFKD" or empty.
  std::size_t patterns_before_digits = 0;
  PrefixScope prefix_scope = PrefixScope::Every;
};

/// A tokenizer as plain data, for formats that store one.
struct Vocabulary {
  TokenizerKind kind = TokenizerKind::ByteLevel;
  std::vector<Token> tokens;                                ///< By id.
  std::vector<std::pair<std::string, std::string>> merges;  ///< Earliest applied first.
  Splitting splitting;
  std::optional<TokenId> bos, eos, pad, unk;
  std::vector<TokenId> stop_ids;  ///< Every id that ends generation, each once, `eos` first.
  bool add_bos = false;
  bool add_eos = false;
  std::map<std::string, std::string> chat_templates;  ///< By name; the usual one is "default".
  std::vector<TokenId> stripping_ids;  ///< Added tokens that swallow white space beside them.
};

/// What transformers' AutoTokenizer does for a family of models.
struct TokenizerRule {
  std::string_view
      usual_class;         ///< where the checkpoint names none; empty takes the files as they are
  bool overrides = false;  ///< whatever class the checkpoint names
  bool prefers_tekken = false;  ///< to tokenizer.json
};

/// The BPE tokenizer of a checkpoint, or another program's. Cheap to copy, and safe to use from
/// several threads.
class Tokenizer {
 public:
  using Encode = std::function<std::vector<TokenId>(std::string_view text)>;

  /// `encode` is given UTF-8 alone.
  Tokenizer(Vocabulary vocabulary, Encode encode);

  /// Reads the tokenizer that transformers' AutoTokenizer makes of `folder`. Throws InputError,
  /// naming the part, if it is missing, malformed or unsupported.
  explicit Tokenizer(const fs::path& folder, const TokenizerRule& rule = {});

  /// Added tokens are recognised; BOS and EOS are not added. Throws InputError unless UTF-8.
  [[nodiscard]] std::vector<TokenId> encode(std::string_view text) const;

  /// The id of the token that is spelled `text` in `vocabulary().tokens`.
  [[nodiscard]] std::optional<TokenId> find(std::string_view text) const;

  [[nodiscard]] const Vocabulary& vocabulary() const { return *vocabulary_; }

 private:
  std::shared_ptr<const Vocabulary> vocabulary_;
  Encode encode_;
  std::function<std::optional<TokenId>(std::string_view text)> find_;
};

}  // namespace bitwright
