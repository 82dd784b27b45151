#include "target/gguf/pre_tokenizer.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <string>
#include <vector>

#include "base/error.h"
#include "text/split_patterns.h"

namespace bitwright::gguf {
namespace {

struct PreTokenizer {
  std::string_view name;
  std::vector<std::string> patterns;  // as tokenizer.json spells them
  bool ignore_merges = false;
};

// The letters that have a case, as DeepSeek LLM lists them.
constexpr std::string_view kCasedLetters =
    "A-Za-z\u00B5\u00C0-\u00D6\u00D8-\u00F6\u00F8-\u01BA\u01BC-\u01BF\u01C4-\u0293\u0295-\u02AF"
    "\u0370-\u0373\u0376\u0377\u037B-\u037D\u037F\u0386\u0388-\u038A\u038C\u038E-\u03A1"
    "\u03A3-\u03F5\u03F7-\u0481\u048A-\u052F\u0531-\u0556\u10A0-\u10C5\u13A0-\u13F5\u13F8-\u13FD"
    "\u1C90-\u1CBA\u1CBD-\u1CBF\u1D00-\u1D2B\u1D6B-\u1D77\u1D79-\u1D9A\u1E00-\u1F15\u1F18-\u1F1D"
    "\u1F20-\u1F45\u1F48-\u1F4D\u1F50-\u1F57\u1F59\u1F5B\u1F5D\u1F5F-\u1F7D\u1F80-\u1FB4"
    "\u1FB6-\u1FBC\u1FBE\u1FC2-\u1FC4\u1FC6-\u1FCC\u1FD0-\u1FD3\u1FD6-\u1FDB\u1FE0-\u1FEC"
    "\u1FF2-\u1FF4\u1FF6-\u1FFC\u2102\u2107\u210A-\u2113\u2115\u2119-\u211D\u2124\u2126\u2128"
    "\u212A-\u212D\u212F-\u2134\u2139\u213C-\u213F\u2145-\u2149\u214E\u2183\u2184\u2C00-\u2C7B"
    "\u2C7E-\u2CE4\u2CEB-\u2CEE\u2CF2\u2CF3\uA640-\uA66D\uA680-\uA69B\uA722-\uA76F\uA771-\uA787"
    "\uA78B-\uA78E\uAB70-\uABBF\uFB00-\uFB06\uFB13-\uFB17\uFF21-\uFF3A\uFF41-\uFF5A"
    "\U00010400-\U0001044F\U000104B0-\U000104D3\U000104D8-\U000104FB\U00010C80-\U00010CB2"
    "\U00010CC0-\U00010CF2\U000118A0-\U000118DF\U0001E900-\U0001E943";

constexpr std::string_view kStops = ".,!?\u2026\u3002\uFF0C\u3001\u0964\u06D4\u060C";

// llama.cpp has several names for most of these, and any of them splits alike.
std::vector<PreTokenizer> known_pre_tokenizers() {
  // Most patterns are the same few alternatives.
  const std::string contraction = R"((?i:'s|'t|'re|'ve|'m|'ll|'d))";
  const std::string lead = R"([^\r\n\p{L}\p{N}]?)";
  const std::string spaces = R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";
  const std::string digit = R"(\p{N})";
  const std::string digits = R"(\p{N}{1,3})";
  const std::string number = R"(\p{N}+)";
  const std::string gpt2(kGpt2Pattern);
  const std::string punctuation = R"([\p{P}$+<=>^`|~])";
  const std::string wide = "[\u4E00-\u9FA5\u0800-\u4E00\uAC00-\uD7FF]+";
  const std::string bloom = fmt::format(R"( ?[^(\s|[{}])]+)", kStops);
  const std::string llama3 =
      contraction + "|" + lead + R"(\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*)";
  const auto cased = [&](std::string_view without, std::string_view numbers,
                         std::string_view ends) {
    const std::string upper =
        fmt::format(R"([\p{{Lu}}\p{{Lt}}\p{{Lm}}\p{{Lo}}\p{{M}}{}])", without);
    const std::string lower = fmt::format(R"([\p{{Ll}}\p{{Lm}}\p{{Lo}}\p{{M}}{}])", without);
    return fmt::format(R"({0}{1}*{2}+{3}?|{0}{1}+{2}*{3}?|{4}| ?[^\s\p{{L}}\p{{N}}]+[{5}]*{6})",
                       lead, upper, lower, contraction, numbers, ends, spaces);
  };
  const std::string gpt4o = cased("", digits, R"(\r\n/)");
  const auto deepseek_llm = [&](const std::string& numbers) {
    return std::vector<std::string>{
        R"([\r\n])",
        fmt::format(R"(\s?[{}]+)", kCasedLetters),
        "\\s?[!-/:-~\uFF01-\uFF0F\uFF1A-\uFF5E\u2018-\u201F\u3000-\u3002]+",
        R"(\s+$)",
        wide,
        numbers};
  };
  std::string halving = R"(|\s*[\r\n]+)";
  for (int run = 512; run >= 4; run /= 2) halving += fmt::format(R"(|\s{{{}}}(?!\S))", run);
  return {
      {"gpt-2", {gpt2}},
      {"smollm", {digit, gpt2}},
      {"dbrx", {llama3 + spaces}},
      {"llama-bpe", {llama3 + spaces}, true},
      {"jais-2", {llama3 + halving + R"(|\s{1,2}(?!\S)|\s{1})"}},
      {"qwen2", {std::string(kQwen2Pattern)}},
      // Only later builds of llama.cpp know it, and they cut \r from \n.
      {"laguna", {R"(MergedWithNext: (?:\r?\n)+(?!\r?\n))", std::string(kQwen2Pattern)}},
      {"qwen35", {std::string(kQwen35Pattern)}},
      {"seed-coder",
       {contraction + "|" + lead + R"(\p{L}+|\p{N}| ?[^\s\p{L}\p{N}\r\n]+)" + spaces}},
      {"exaone-moe",
       {contraction + "|" + lead +
        R"((?:\p{L}\p{M}*(?: \p{L}\p{M}*)*)+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]?)" + spaces}},
      {"tekken", {std::string(kTekkenPattern)}, true},
      {"gpt-4o", {gpt4o}},
      {"tiny_aya", {R"(\d{1,3}(?=(?:\d{3})*\b))", gpt4o}},
      {"kimi-k2", {R"([\p{Han}]+|)" + cased(R"(&&[^\p{Han}])", digits, R"(\r\n)")}},
      {"youtu",
       {"[\uAC00-\uD7A3\u3131-\u318E]+|["
        "\uFF01\u2026\u201C\u201D\u2018\u2019\u2014\uFF1A\uFF1B\uFF0C\u3001-\u303F\uFE30-\uFE4F]+"
        "|[\u3105-\u312F]+|[\u4E00-\u9FA5\u3040-\u309F\u30A0-\u30FF]+",
        cased("", digit, R"(\r\n/)")},
       true},
      {"deepseek-coder", {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", wide, digit}},
      {"deepseek-llm", deepseek_llm(digit)},
      {"deepseek-llm", deepseek_llm(number)},
      {"deepseek-v3",
       {digits, "[\u4E00-\u9FA5\u3040-\u309F\u30A0-\u30FF]+",
        R"([!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+)"
        R"(| ?[\p{P}\p{S}]+[\r\n]*)" +
            spaces}},
      {"falcon", {punctuation + "+", gpt2, number, "[0-9][0-9][0-9]"}},
      {"bloom", {bloom}},
      {"viking", {bloom, digit}},
      {"superbpe", {number, R"((?=(\d{3})+(?!\d)))"}},
  };
}

// One spelling for each of the parts that tokenizers write in several ways.
std::string respelled(std::string pattern) {
  const std::string contraction = R"((?i:'s|'t|'re|'ve|'m|'ll|'d))";
  const std::vector<std::pair<std::string, std::string>> spellings{
      {"\r", R"(\r)"},
      {"\n", R"(\n)"},
      {R"('(?i:[sdmt]|ll|ve|re))", contraction},
      {R"((?:'[sS]|'[tT]|'[rR][eE]|'[vV][eE]|'[mM]|'[lL][lL]|'[dD]))", contraction},
      {R"('(?:[sdmt]|ll|ve|re))", R"('s|'t|'re|'ve|'m|'ll|'d)"},
      {R"(\p{N}]?+\p{L})", R"(\p{N}]?\p{L})"},
      {R"(\p{N}]++[)", R"(\p{N}]+[)"},
      {R"(\p{N}{1}|)", R"(\p{N}|)"},
      {R"(|\s*[\r\n]|)", R"(|\s*[\r\n]+|)"},
      {fmt::format("|{})]", kStops), fmt::format("|[{}])]", kStops)},
  };
  for (const auto& [from, to] : spellings) {
    for (std::size_t at = 0; (at = pattern.find(from, at)) != std::string::npos; at += to.size()) {
      pattern.replace(at, from.size(), to);
    }
  }
  return pattern;
}

// A Digits step becomes the pattern that it stands for.
std::vector<std::string> spelled_out(const Splitting& splitting) {
  std::vector<std::string> patterns(splitting.patterns.size());
  std::ranges::transform(splitting.patterns, patterns.begin(), respelled);
  if (splitting.digits != DigitSplit::None) {
    patterns.emplace(
        patterns.begin() + static_cast<std::ptrdiff_t>(splitting.patterns_before_digits),
        splitting.digits == DigitSplit::Single ? R"(\p{N})" : R"(\p{N}+)");
  }
  return patterns;
}

}  // namespace

std::string_view pre_tokenizer_name(const Splitting& splitting, Progress& progress) {
  if (splitting.prefix_space) {
    refuse(
        "the tokenizer sets add_prefix_space, which llama.cpp ignores in a byte-level "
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
        "the tokenizer splits text by {}, which is none of the llama.cpp pre-tokenizers that "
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
