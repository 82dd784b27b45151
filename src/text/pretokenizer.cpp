#include "text/pretokenizer.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/json.h"
#include "text/pattern.h"
#include "text/unicode.h"

namespace bitwright {
namespace {

using Sink = Pretokenizer::Sink;
using Step = std::function<void(std::string_view, bool, const Sink&)>;

constexpr std::string_view kSpaceMark = "\u2581";

// What a Split step does around each match.
struct Behavior {
  std::string_view name;
  bool invert = false;
  bool cut_before = true;
  bool cut_after = true;
  bool keep_matches = true;
  bool keep_gaps = true;
};

constexpr Behavior kIsolated{.name = "Isolated"};
constexpr Behavior kMergedWithNext{.name = "MergedWithNext", .cut_after = false};
constexpr std::array kBehaviors{
    kIsolated,
    kMergedWithNext,
    Behavior{.name = "MergedWithPrevious", .cut_before = false},
    Behavior{.name = "Isolated", .invert = true},
    Behavior{.name = "Removed", .keep_matches = false},
    Behavior{.name = "Removed", .invert = true, .keep_gaps = false},
};

Step split_step(const Pattern& pattern, const Behavior& behavior) {
  return [pattern, behavior](std::string_view text, bool, const Sink& sink) {
    std::size_t done = 0;
    const auto cut = [&](std::size_t at, bool keep) {
      if (keep && at > done) sink(text.substr(done, at - done));
      done = at;
    };
    for (auto match = pattern.find(text); match; match = pattern.next(text, *match)) {
      if (behavior.cut_before) cut(match->begin, behavior.keep_gaps);
      if (behavior.cut_after) cut(match->end, behavior.keep_matches);
    }
    cut(text.size(), behavior.keep_gaps);
  };
}

Step prefix_step(const std::string& prefix, bool only_at_start) {
  return [prefix, only_at_start](std::string_view text, bool at_start, const Sink& sink) {
    if (text.starts_with(prefix) || (only_at_start && !at_start)) return sink(text);
    sink(prefix + std::string(text));
  };
}

std::string replace_all(std::string_view text, const Pattern& pattern, std::string_view content) {
  std::string result;
  std::size_t done = 0;
  for (auto match = pattern.find(text); match; match = pattern.next(text, *match)) {
    result.append(text.substr(done, match->begin - done)).append(content);
    done = match->end;
  }
  return result.append(text.substr(done));
}

// {"String": text} or {"Regex": expression}.
std::string pattern_text(const Json& pattern) {
  return pattern.at(pattern.contains("String") ? "String" : "Regex");
}

Pattern read_pattern(const Json& pattern) {
  const std::string text = pattern_text(pattern);
  return pattern.contains("String") ? Pattern::literal(text) : Pattern(text);
}

std::vector<Step> read_split(const Json& spec, Vocabulary& vocabulary) {
  const std::string name = spec.at("behavior");
  const bool invert = spec.value("invert", false);
  const auto* behavior = std::ranges::find_if(
      kBehaviors, [&](const Behavior& b) { return b.name == name && b.invert == invert; });
  if (behavior == kBehaviors.end()) {
    refuse("the tokenizer's {}Split behavior {} is not supported", invert ? "inverted " : "", name);
  }
  const bool isolates = behavior->cut_before && behavior->cut_after && behavior->keep_matches;
  const std::string text = pattern_text(spec.at("pattern"));
  vocabulary.splitting.patterns.push_back(isolates ? text : name + ": " + text);
  return {split_step(read_pattern(spec.at("pattern")), *behavior)};
}

std::vector<Step> read_digits(const Json& spec, Vocabulary& vocabulary) {
  const bool single = spec.value("individual_digits", false);
  vocabulary.splitting.digits = single ? DigitSplit::Single : DigitSplit::Runs;
  vocabulary.splitting.patterns_before_digits = vocabulary.splitting.patterns.size();
  return {split_step(Pattern(single ? R"(\p{N})" : R"(\p{N}+)"), kIsolated)};
}

// All of ASCII's symbols count as punctuation.
std::vector<Step> read_punctuation(const Json& spec, Vocabulary& vocabulary) {
  const std::string behavior = spec.value("behavior", "Isolated");
  const bool runs = behavior == "Contiguous";
  const std::string pattern = std::string(R"([\p{P}$+<=>^`|~])") + (runs ? "+" : "");
  return read_split({{"behavior", runs ? "Isolated" : behavior}, {"pattern", {{"Regex", pattern}}}},
                    vocabulary);
}

std::vector<Step> read_byte_level(const Json& spec, Vocabulary& vocabulary) {
  vocabulary.kind = TokenizerKind::ByteLevel;
  std::vector<Step> steps;
  if (spec.at("add_prefix_space").get<bool>()) {
    vocabulary.splitting.prefix_space = true;
    steps.push_back(prefix_step(" ", false));
  }
  if (spec.value("use_regex", true)) {
    vocabulary.splitting.patterns.emplace_back(kGpt2Pattern);
    steps.push_back(split_step(Pattern(kGpt2Pattern), kIsolated));
  }
  steps.emplace_back(
      [](std::string_view text, bool, const Sink& sink) { sink(spell_bytes(text)); });
  return steps;
}

std::vector<Step> read_metaspace(const Json& spec, Vocabulary& vocabulary) {
  const std::string mark = spec.at("replacement");
  const std::string scheme =
      spec.value("prepend_scheme", spec.value("add_prefix_space", true) ? "always" : "never");
  std::vector<Step> steps;
  steps.emplace_back([mark, space = Pattern(" ")](std::string_view text, bool, const Sink& sink) {
    sink(replace_all(text, space, mark));
  });
  if (scheme != "never") {
    vocabulary.splitting.prefix_space = true;
    vocabulary.splitting.prefix_scope =
        scheme == "first" ? PrefixScope::First : PrefixScope::Unspaced;
    steps.push_back(prefix_step(mark, scheme == "first"));
  }
  if (spec.value("split", true))
    steps.push_back(split_step(Pattern::literal(mark), kMergedWithNext));
  return steps;
}

struct StepReader {
  std::string_view type;
  std::vector<Step> (*read)(const Json&, Vocabulary&);
};

constexpr std::array kStepReaders{
    StepReader{.type = "ByteLevel", .read = read_byte_level},
    StepReader{.type = "Digits", .read = read_digits},
    StepReader{.type = "Metaspace", .read = read_metaspace},
    StepReader{.type = "Punctuation", .read = read_punctuation},
    StepReader{.type = "Split", .read = read_split},
};

}  // namespace

// Printable Latin-1 bytes stand for themselves; the others take U+0100 onward, in order.
std::string spell_bytes(std::string_view bytes) {
  static const auto spellings = [] {
    std::array<std::string, 256> table;
    int spare = 0x100;
    for (int byte = 0; byte < 256; ++byte) {
      const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      table[byte] = to_utf8(printable ? byte : spare++);
    }
    return table;
  }();
  std::string word;
  for (const char byte : bytes) word += spellings[static_cast<unsigned char>(byte)];
  return word;
}

Pretokenizer::Pretokenizer(const Json& file, Vocabulary& vocabulary) {
  vocabulary.kind = TokenizerKind::SentencePiece;
  add_normalizer(file.value("normalizer", Json()), vocabulary.splitting);
  add_step(file.value("pre_tokenizer", Json()), vocabulary);
}

void Pretokenizer::add_normalizer(const Json& spec, Splitting& splitting) {
  if (spec.is_null()) return;
  const std::string type = spec.at("type");
  bool marks_spaces = false;  // as every SentencePiece tokenizer does, so it goes without saying
  if (type == "Sequence") {
    for (const Json& inner : spec.at("normalizers")) add_normalizer(inner, splitting);
    return;
  }
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    normalizers_.emplace_back([type](std::string_view text) { return to_normal_form(text, type); });
  } else if (type == "Prepend") {
    const std::string prefix = spec.at("prepend");
    marks_spaces = prefix == kSpaceMark;
    splitting.prefix_space |= marks_spaces;
    normalizers_.emplace_back(
        [prefix](std::string_view text) { return text.empty() ? "" : prefix + std::string(text); });
  } else if (type == "Replace") {
    const std::string content = spec.at("content");
    marks_spaces = content == kSpaceMark && pattern_text(spec.at("pattern")) == " ";
    normalizers_.emplace_back(
        [content, pattern = read_pattern(spec.at("pattern"))](std::string_view text) {
          return replace_all(text, pattern, content);
        });
  } else {
    refuse(
        "the tokenizer's normalizer {} is not supported; NFC, NFD, NFKC, NFKD, Prepend and Replace "
        "are",
        type);
  }
  if (!marks_spaces) splitting.normalizer += (splitting.normalizer.empty() ? "" : "+") + type;
}

void Pretokenizer::add_step(const Json& spec, Vocabulary& vocabulary) {
  if (spec.is_null()) return;
  const std::string type = spec.at("type");
  if (type == "Sequence") {
    for (const Json& inner : spec.at("pretokenizers")) add_step(inner, vocabulary);
    return;
  }
  const auto* reader = std::ranges::find(kStepReaders, type, &StepReader::type);
  if (reader == kStepReaders.end()) {
    refuse(
        "the pre-tokenizer {} is not supported; ByteLevel, Digits, Metaspace, Punctuation and "
        "Split are",
        type);
  }
  std::ranges::move(reader->read(spec, vocabulary), std::back_inserter(steps_));
}

std::string Pretokenizer::normalize(std::string_view text) const {
  std::string result(text);
  for (const auto& normalizer : normalizers_) result = normalizer(result);
  return result;
}

void Pretokenizer::run(std::size_t step, std::string_view text, bool at_start,
                       const Sink& sink) const {
  if (step == steps_.size()) return sink(text);
  steps_[step](text, at_start, [&](std::string_view piece) {
    run(step + 1, piece, std::exchange(at_start, false), sink);
  });
}

}  // namespace bitwright
