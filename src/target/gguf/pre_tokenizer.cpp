#include "target/gguf/pre_tokenizer.h"

#include <fmt/ranges.h>

#include <string>
#include <vector>

#include "base/error.h"

namespace bitwright::gguf {
namespace {

struct PreTokenizer {
  std::string_view name;
  std::vector<std::string> patterns;  // as tokenizer.json spells them
  bool ignore_merges = false;
};

std::vector<PreTokenizer> known_pre_tokenizers() {
  // Most patterns are the same few alternatives.
  const std::string contraction = R"((?i:'s|'t|'re|'ve|'m|'ll|'d))";
  const std::string lead = R"([^\r\n\p{L}\p{N}]?)";
  const std::string upper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
  const std::string lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
  const std::string spaces = R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";
  const auto plain = [&](std::string_view digits) {
    return fmt::format(R"({}|{}\p{{L}}+|{}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*{})", contraction, lead,
                       digits, spaces);
  };
  const auto cased = [&](std::string_view ending, std::string_view digits) {
    return fmt::format(R"({0}{1}*{2}+{3}|{0}{1}+{2}*{3}|{4}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*{5})",
                       lead, upper, lower, ending, digits, spaces);
  };
  return {
      {"gpt-2", {std::string(kGpt2Pattern)}},
      {"smollm", {R"(\p{N})", std::string(kGpt2Pattern)}},
      {"dbrx", {plain(R"(\p{N}{1,3})")}},
      {"llama-bpe", {plain(R"(\p{N}{1,3})")}, true},
      {"qwen2", {plain(R"(\p{N})")}},
      {"qwen35",
       {contraction + "|" + lead + R"([\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*)" +
        spaces}},
      {"seed-coder",
       {contraction + "|" + lead + R"(\p{L}+|\p{N}{1}| ?[^\s\p{L}\p{N}\r\n]+)" + spaces}},
      {"tekken", {cased("", R"(\p{N})")}, true},
      {"gpt-4o", {cased(contraction + "?", R"(\p{N}{1,3})")}},
      {"deepseek-v3",
       {R"(\p{N}{1,3})", "[\u4E00-\u9FA5\u3040-\u309F\u30A0-\u30FF]+",
        R"([!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+)"
        R"(| ?[\p{P}\p{S}]+[\r\n]*)" +
            spaces}},
  };
}

// A Digits step becomes the pattern that it stands for, and line ends become their escapes.
std::vector<std::string> spelled_out(const Splitting& splitting) {
  std::vector<std::string> patterns;
  if (splitting.digits == DigitSplit::Single) patterns.emplace_back(R"(\p{N})");
  if (splitting.digits == DigitSplit::Runs) patterns.emplace_back(R"(\p{N}+)");
  for (const std::string& pattern : splitting.patterns) {
    std::string& escaped = patterns.emplace_back();
    for (const char c : pattern) {
      if (c == '\r' || c == '\n') {
        escaped += c == '\r' ? R"(\r)" : R"(\n)";
      } else {
        escaped += c;
      }
    }
  }
  return patterns;
}

}  // namespace

std::string_view pre_tokenizer_name(const Splitting& splitting, Progress& progress) {
  if (splitting.prefix_space) {
    refuse(
        "tokenizer.json sets add_prefix_space, which llama.cpp ignores in a byte-level "
        "tokenizer; choose another --format");
  }
  const std::vector<std::string> patterns = spelled_out(splitting);
  std::string_view nearest;
  for (const PreTokenizer& known : known_pre_tokenizers()) {
    if (known.patterns != patterns) continue;
    if (known.ignore_merges == splitting.ignore_merges) return known.name;
    nearest = known.name;
  }
  if (nearest.empty()) {
    refuse(
        "tokenizer.json splits text by {}, which is none of the llama.cpp pre-tokenizers that "
        "bitwright knows; choose another --format",
        patterns);
  }
  progress.warn(fmt::format(
      "llama.cpp's {} pre-tokenizer cannot honour ignore_merges = {}; it will spell a word "
      "differently if that word is a token which the merges do not reach",
      nearest, splitting.ignore_merges));
  return nearest;
}

}  // namespace bitwright::gguf
