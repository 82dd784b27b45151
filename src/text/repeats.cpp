#include "text/repeats.h"

#include <algorithm>
#include <optional>

#include "base/random.h"
#include "text/blanks.h"

namespace bitwright {
namespace {

using Line = ComparedLine;

// Runs are looked up at every byte and stored at every kRunStride-th, which finds all shared ones
// of kRunBytes + kRunStride - 1 bytes: about 16 tokens.
constexpr std::size_t kRunBytes = 48;
constexpr std::size_t kRunStride = 16;

constexpr std::size_t kLongestLine = 256;
constexpr std::size_t kShortestLine = 16;  // shorter ones, such as "}", recur in any text
constexpr std::size_t kShortestRest = 32;

// The shares of a passage above which it loses its repeats. Chats rightly share a system prompt.
constexpr double kRepeatsInText = 0.5;
constexpr double kRepeatsInChat = 0.9;
constexpr double kRepeatsHeldOut = 0.25;
constexpr double kRepeatsThatSpoil = 0.75;  // what is left of held-out text is then scraps

constexpr std::uint64_t kFnvPrime = 0x100000001B3;

// Up to the end of the first line or sentence.
std::size_t line_length(std::string_view text) {
  text = text.substr(0, cut_point(text, kLongestLine));
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool ends_sentence =
        i > 0 && text[i] == ' ' && std::string_view(".?!").find(text[i - 1]) != std::string::npos;
    if (text[i] == '\n' || ends_sentence) return i + 1;
  }
  return text.size();
}

// Absent for a line too short to tell. One that is mostly numbers is known by them.
std::optional<std::uint64_t> line_hash(std::string_view line, SeenText::Numbers numbers) {
  line = strip(line);
  if (line.size() < kShortestLine) return std::nullopt;
  if (numbers == SeenText::Numbers::Matter) return hash_text(line);
  std::string words(line);
  std::erase_if(words, [](char c) { return c >= '0' && c <= '9'; });
  return hash_text(2 * words.size() > line.size() ? words : line);
}

// Calls `visit` with the offset and a polynomial hash of each run of kRunBytes.
void for_each_run(std::string_view text, const auto& visit) {
  std::uint64_t power = 1;
  for (std::size_t i = 0; i < kRunBytes; ++i) power *= kFnvPrime;
  std::uint64_t hash = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    hash = hash * kFnvPrime + static_cast<unsigned char>(text[i]);
    if (i >= kRunBytes) hash -= power * static_cast<unsigned char>(text[i - kRunBytes]);
    if (i + 1 >= kRunBytes) visit(i + 1 - kRunBytes, hash);
  }
}

double repeated_share(const std::vector<Line>& lines) {
  double all = 0;
  double repeated = 0;
  for (const Line& line : lines) {
    all += static_cast<double>(line.text.size());
    if (line.repeats) repeated += static_cast<double>(line.text.size());
  }
  return repeated / std::max(all, 1.0);
}

Document without_repeats(const Document& passage, const std::vector<Line>& lines) {
  Document rest{.is_chat = passage.is_chat};
  std::size_t from = 0;
  for (const Line& line : lines) {
    if (!line.repeats) continue;
    const std::size_t start = line.text.data() - passage.text.data();
    rest.text.append(passage.text, from, start - from);
    from = start + line.text.size();
  }
  rest.text.append(passage.text, from);
  return rest;
}

std::size_t fresh_bytes(const std::vector<Line>& lines) {
  std::size_t bytes = 0;
  for (const Line& line : lines) bytes += line.repeats ? 0 : line.text.size();
  return bytes;
}

}  // namespace

std::uint64_t hash_text(std::string_view text) {
  std::uint64_t hash = text.size();
  for (const char c : text) hash = (hash ^ static_cast<unsigned char>(c)) * kFnvPrime;
  return keyed_bits({hash});
}

std::vector<Line> SeenText::compare(const Document& passage, Hashes* learned) const {
  std::vector<Line> lines;
  for (const std::string_view words : passage.is_chat
                                          ? markup_->words_of(passage.text)
                                          : std::vector<std::string_view>{passage.text}) {
    std::string covered(words.size(), 0);
    for_each_run(words, [&](std::size_t start, std::uint64_t hash) {
      if (seen_.contains(hash)) std::fill_n(covered.data() + start, kRunBytes, 1);
      if (learned != nullptr && start % kRunStride == 0) learned->insert(hash);
    });
    for (std::size_t start = 0; start < words.size(); start += lines.back().text.size()) {
      Line line{words.substr(start, line_length(words.substr(start)))};
      const std::optional<std::uint64_t> hash = line_hash(line.text, numbers_);
      line.in_run = std::string_view(covered).substr(start, line.text.size()).find(1) !=
                    std::string_view::npos;
      line.repeats =
          line.in_run || (hash ? seen_.contains(*hash) : start > 0 && lines.back().repeats);
      if (learned != nullptr && hash) learned->insert(*hash);
      lines.push_back(line);
    }
  }
  return lines;
}

void SeenText::add(const Document& passage) { static_cast<void>(compare(passage, &seen_)); }

Document SeenText::add_thinned(const Document& passage) {
  const bool is_first = seen_.empty();
  std::vector<Line> lines = compare(passage, &seen_);
  if (repeated_share(lines) <= (passage.is_chat ? kRepeatsInChat : kRepeatsInText)) return passage;
  if (is_first) lines.front().repeats = false;
  return is_first || fresh_bytes(lines) >= kShortestRest ? without_repeats(passage, lines)
                                                         : Document();
}

Document SeenText::apart(const Document& passage) const {
  std::vector<Line> lines = compare(passage, nullptr);
  const double share = repeated_share(lines);
  if (share == 0) return passage;
  if (fresh_bytes(lines) < kShortestRest || (!passage.is_chat && share > kRepeatsThatSpoil)) {
    return {};
  }
  if (share <= kRepeatsHeldOut) {
    for (Line& line : lines) line.repeats = line.in_run;
  }
  return without_repeats(passage, lines);
}

}  // namespace bitwright
