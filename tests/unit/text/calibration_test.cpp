#include "text/calibration.h"

#include <gmock/gmock.h>

#include <set>
#include <unordered_set>

#include "text/documents.h"
#include "text/speakers.h"
#include "text/unicode.h"
#include "text_fixture.h"

namespace bitwright {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::Each;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::StartsWith;

constexpr std::int64_t kEverything = std::int64_t{1} << 40;

// `line` with each number from 10000 on.
std::string numbered(int count, std::string_view line) {
  std::string text;
  for (int i = 0; i < count; ++i) text += fmt::format(fmt::runtime(line), 10000 + i);
  return text;
}

// The numbers in `windows` that follow a '#'.
std::set<std::string> numbers_in(const Windows& windows) {
  const std::string text = text_of(windows);
  std::set<std::string> numbers;
  for (auto at = text.find('#'); at != std::string::npos; at = text.find('#', at + 1)) {
    const auto offset = static_cast<std::int64_t>(at) % windows.length;
    const std::string number = text.substr(at + 1, 6);
    if (offset + 7 <= windows.length && number.ends_with(';')) numbers.insert(number);
  }
  return numbers;
}

bool share_a_run(std::string_view a, std::string_view b) {
  constexpr std::size_t kRun = 64;
  std::unordered_set<std::string_view> runs;
  for (std::size_t i = 0; i + kRun <= a.size(); ++i) runs.insert(a.substr(i, kRun));
  for (std::size_t i = 0; i + kRun <= b.size(); ++i) {
    if (runs.contains(b.substr(i, kRun))) return true;
  }
  return false;
}

// Says which built-in document a stretch of text comes from, where only one holds it.
class CorpusIndex {
 public:
  using Place = std::pair<std::size_t, std::size_t>;  // file, document

  explicit CorpusIndex(const ChatMarkup& markup) {
    for (const CorpusFile& file : corpus_files()) files_.push_back(read_documents(file, markup));
    for (std::size_t f = 0; f < files_.size(); ++f) {
      for (std::size_t d = 0; d < files_[f].size(); ++d) {
        const std::string_view text = files_[f][d].text;
        for (std::size_t i = 0; i + kStretch <= text.size(); ++i) {
          const auto entry = places_.emplace(text.substr(i, kStretch), Place{f, d}).first;
          if (entry->second != Place{f, d}) entry->second = std::nullopt;
        }
      }
    }
  }

  // How many stretches of `windows` come from each document.
  [[nodiscard]] std::map<Place, int> sources(const Windows& windows) const {
    const std::string text = text_of(windows);
    std::map<Place, int> counts;
    for (std::size_t i = 0; i + kStretch <= text.size(); ++i) {
      const auto found = places_.find(std::string_view(text).substr(i, kStretch));
      if (found != places_.end() && found->second) ++counts[*found->second];
    }
    return counts;
  }

 private:
  static constexpr std::size_t kStretch = 48;
  std::vector<std::vector<Document>> files_;
  std::unordered_map<std::string_view, std::optional<Place>> places_;
};

std::size_t corpus_bytes() {
  std::size_t bytes = 0;
  for (const CorpusFile& file : corpus_files()) bytes += file.content.size();
  return bytes;
}

TEST(Corpus, IsLargeAndVaried) {
  EXPECT_GE(corpus_bytes(), 900'000);
  EXPECT_GE(corpus_files().size(), 7);
}

TEST_F(Text, EveryPrefixOfTheCorpusHasTheWholeMix) {
  const CorpusIndex index{ChatMarkup(tokenizer)};
  for (const int count : {8, 16, 32, 64}) {
    const Calibration text = load({}, std::int64_t{count} * 512, count);
    for (const Windows& part : {text.statistics, text.scoring, text.check}) {
      ASSERT_EQ(part.count(), count);
      std::vector<double> shares(corpus_files().size());
      for (const auto& [place, tokens] : index.sources(part)) {
        shares[place.first] += tokens / static_cast<double>(part.tokens());
      }
      for (std::size_t f = 0; f < shares.size(); ++f) {
        const auto& [name, content] = corpus_files()[f];
        const auto size = static_cast<double>(name == "long.txt" ? 0 : content.size());
        EXPECT_NEAR(shares[f], size / static_cast<double>(corpus_bytes()), 0.04 + 1.0 / count)
            << name;
        if (count >= 32 && size > 0) {
          EXPECT_GT(shares[f], 0.01) << name;
        }
      }
    }
  }
  EXPECT_THAT(log.warnings, IsEmpty());
  EXPECT_THAT(log.notes, Contains(HasSubstr("4096 tokens for statistics")));
}

TEST_F(Text, AnEighthOfTheStatisticsIsLongDocumentsInLongWindows) {
  const auto statistics = [&](std::int64_t windows) {
    return load({.statistics_tokens = windows * 512, .long_windows = true}).statistics;
  };
  const Windows text = statistics(64);
  EXPECT_THAT(text.continuing, testing::ElementsAre(13, 14, 15, 45, 46, 47));
  for (const std::int64_t window : {12, 44}) {
    EXPECT_EQ(text.kinds.at(window * 512), "long");
    EXPECT_EQ(text.kinds.upper_bound(window * 512)->first, (window + 4) * 512);
  }
  EXPECT_THAT(statistics(8).continuing, IsEmpty());
  EXPECT_EQ(text_of(statistics(14)), text_of(text).substr(0, std::size_t{14} * 512));
}

TEST_F(Text, AChatWeighsByItsAnswers) {
  const ChatMarkup markup(tokenizer);
  const std::string chat = markup.render({{Speaker::System, "111"},
                                          {Speaker::User, "222"},
                                          {Speaker::Assistant, "333"},
                                          {Speaker::Tool, "444"},
                                          {Speaker::Assistant, "555"}});
  const std::string text = "666\n\n" + chat;
  Windows windows{.length = std::ssize(text), .ids = tokenizer.encode(text)};
  weigh_by_speaker(tokenizer, markup, windows);
  for (const char* prompt : {"111", "222", "444"})
    EXPECT_EQ(windows.weights.at(text.find(prompt)), kPromptWeight) << prompt;
  for (const char* answer : {"333", "555", "666"})
    EXPECT_EQ(windows.weights.at(text.find(answer)), 1) << answer;
}

TEST_F(Text, ATurnKeepsItsWeightAcrossACut) {
  const ChatMarkup markup(tokenizer);
  const std::string chat = markup.render({{Speaker::User, "1122"},
                                          {Speaker::Assistant, "3344"},
                                          {Speaker::User, "5566"},
                                          {Speaker::Assistant, "7788"}});
  const auto weight_after = [&](const char* cut, std::size_t end, bool continues) {
    const std::size_t at = chat.find(cut);
    Windows windows{.length = std::ssize(chat), .ids = tokenizer.encode(chat.substr(0, end))};
    if (continues) {
      windows.length = static_cast<std::int64_t>(at);
      windows.continuing = {1};
    } else {
      windows.kinds[static_cast<std::int64_t>(at)] = "chat";
    }
    weigh_by_speaker(tokenizer, markup, windows);
    return windows.weights.at(at);
  };
  EXPECT_EQ(weight_after("22", chat.size(), false), kPromptWeight);
  EXPECT_EQ(weight_after("44", chat.size(), false), 1);
  EXPECT_EQ(weight_after("66", chat.size(), false), kPromptWeight);
  EXPECT_EQ(weight_after("88", chat.size(), false), 1);
  EXPECT_EQ(weight_after("66", chat.find("66") + 2, true), kPromptWeight);
}

TEST_F(Text, NoDocumentOfTheCorpusIsInTwoParts) {
  const CorpusIndex index{ChatMarkup(tokenizer)};
  const Calibration text = load({}, kEverything, 5);
  std::set<CorpusIndex::Place> seen;
  for (const Windows& part : {text.statistics, text.scoring, text.check}) {
    for (const auto& [place, tokens] : index.sources(part)) EXPECT_TRUE(seen.insert(place).second);
  }
  const auto total = text.statistics.tokens() + text.scoring.tokens() + text.check.tokens();
  EXPECT_GT(total, corpus_bytes() * 8 / 10);
  EXPECT_NEAR(static_cast<double>(text.check.tokens()) / static_cast<double>(total), 0.125, 0.03);
  EXPECT_THAT(log.warnings, AllOf(testing::SizeIs(3), Each(HasSubstr("has only"))));
}

TEST_F(Text, ExtraTokensAreTakenAsFarAsTheTextLastsWithoutAWarning) {
  EXPECT_EQ(load({.statistics_tokens = 512, .extra_tokens = 1024}).statistics.tokens(), 1536);
  const Windows all = load({.statistics_tokens = 512, .extra_tokens = kEverything}).statistics;
  EXPECT_THAT(log.warnings, testing::IsEmpty());
  EXPECT_EQ(all.ids, load({.statistics_tokens = kEverything}).statistics.ids);
}

TEST_F(Text, CountsAndSeedsChangeOnlyWhatTheyShould) {
  const std::vector<fs::path> own{file("own.txt", numbered(5000, "#{}; "))};
  for (const auto& files : {std::vector<fs::path>(), own}) {
    const Calibration small = load(files, 1000);
    const Calibration large = load(files, 12000);
    EXPECT_EQ(small.check.tokens(), 1024);
    EXPECT_THAT(text_of(large.statistics), StartsWith(text_of(small.statistics)));
    EXPECT_THAT(text_of(large.scoring), StartsWith(text_of(small.scoring)));
    EXPECT_THAT(text_of(large.check), StartsWith(text_of(small.check)));
    EXPECT_NE(load(files, 1000, 1).statistics.ids, small.statistics.ids);
    EXPECT_EQ(load({.files = files, .statistics_tokens = 1000}).statistics.ids,
              small.statistics.ids);
    const Calibration only_check = load({.files = files, .check_tokens = 12000, .seed = 9});
    EXPECT_EQ(only_check.check.ids, large.check.ids);
    EXPECT_EQ(only_check.statistics.count() + only_check.scoring.count(), 0);
  }
}

TEST_F(Text, SharesTheUsersTextWithoutOverlap) {
  for (const fs::path& path : {file("line.txt", numbered(20000, "#{}; ")),
                               file("rows.jsonl", numbered(20000, "{{\"text\": \"#{};\"}}\n"))}) {
    const Calibration text = load({path}, 8192);
    std::set<std::string> seen;
    for (const Windows& part : {text.statistics, text.scoring, text.check}) {
      const std::set<std::string> numbers = numbers_in(part);
      EXPECT_GT(numbers.size(), 800);
      for (const std::string& number : numbers) ASSERT_TRUE(seen.insert(number).second) << number;
    }
  }
  EXPECT_THAT(log.warnings, IsEmpty());
}

TEST_F(Text, StatisticsTakeTheScoringTextWhenNothingIsScored) {
  const Calibration both = load({}, kEverything);
  EXPECT_GE(load({.statistics_tokens = kEverything}).statistics.count(),
            both.statistics.count() + both.scoring.count());
}

TEST_F(Text, UsesVeryShortTextAndBorrowsTheOtherParts) {
  const Calibration text = load({file("short.txt", "sixteen tokens")}, 2048);
  EXPECT_EQ(text_of(text.statistics), "sixteen tokens\n\n");
  EXPECT_EQ(text.statistics.length, 16);
  EXPECT_THAT(log.warnings, AllOf(Contains(HasSubstr("only 16 of the 2048")),
                                  Contains(HasSubstr("built-in corpus"))));
  EXPECT_EQ(text.scoring.ids, load({}, 2048).scoring.ids);
  EXPECT_EQ(text.check.ids, load({}, 2048).check.ids);
}

TEST_F(Text, CutsALineWithNoSpacesBetweenCharacters) {
  std::string line;
  while (line.size() < 3'000'000) {
    line += to_utf8(static_cast<std::int32_t>(0x4E00 + keyed_bits({line.size()}) % 5000));
  }
  EXPECT_EQ(load({file("line.txt", line)}, 4096).check.count(), 8);
  EXPECT_EQ(load_eval_text(tokenizer, folder / "line.txt", 4096, 512, log).count(), 8);
  EXPECT_THAT(log.warnings, IsEmpty());
}

TEST_F(Text, EachWindowAndChatHasOneBos) {
  tokenizer = load_tokenizer(adding_bos(toy_spec({"<s>", "[INST]"})));
  const Windows windows = load({}, 32768).statistics;
  for (std::int64_t start = 0; start < windows.tokens(); start += windows.length) {
    EXPECT_EQ(windows.ids[start], 256);
    EXPECT_NE(windows.ids[start + 1], 256);
  }
  EXPECT_THAT(windows.ids, Contains(257));
}

TEST_F(Text, ARepeatedLineIsKeptOnceAndNeverChecksItself) {
  const Windows builtin = load({}, 2048).check;
  for (const auto& [name, row] : std::map<std::string, std::string>{
           {"lines.txt", "The quick brown fox jumps over the lazy dog.\n"},
           {"short.txt", "Hello there.\n"},
           {"one line.txt", "The quick brown fox jumps over the lazy dog. "},
           {"letters.txt", "aaaaaaaa"},
           {"rows.jsonl", "\"The quick brown fox jumps over the lazy dog.\"\n"},
           {"chats.jsonl", "{{\"prompt\": \"Who jumps?\", \"completion\": \"The fox.\"}}\n"}}) {
    log = {};
    const Calibration text = load({file(name, numbered(20000, row))}, 2048);
    EXPECT_LT(text.statistics.tokens(), 300) << name;
    EXPECT_EQ(text.check.ids, builtin.ids) << name;
    EXPECT_THAT(text.builtin_check.ids, IsEmpty());
    EXPECT_THAT(log.warnings, Contains(HasSubstr("100% of the calibration text repeats")));
  }
}

TEST_F(Text, LinesThatDifferOnlyInACounterDoNotCheckEachOther) {
  const Windows builtin = load({}, 2048).check;
  for (const char* row : {"Entry {}: the fox jumps over the dog.\n", "Entry {}: the fox jumps. ",
                          "{}: the quick brown fox jumps over the lazy dog, and then rests.\n"}) {
    EXPECT_EQ(load({file("a.txt", numbered(20000, row))}, 2048).check.ids, builtin.ids) << row;
  }
}

TEST_F(Text, TheCheckOfPartlyRepeatedTextSharesNoLongRunWithTheRest) {
  for (std::uint64_t seed = 0; seed < 6; ++seed) {
    std::string text;
    for (std::uint64_t i = 0; i < 1500; ++i) {
      const bool copied = keyed_bits({seed, i}) % 6 <= seed % 4;
      text += prose(copied ? keyed_bits({i}) % 200 : 1000 + i, 100 + 40 * seed);
      text += seed % 2 == 0 ? "\n" : " ";
    }
    const Calibration parts = load({{file("a.txt", text)}, kEverything, kEverything, 4096});
    const std::string check = text_of(parts.check);
    EXPECT_FALSE(share_a_run(check, text_of(parts.statistics) + text_of(parts.scoring))) << seed;
    EXPECT_THAT(text, HasSubstr(check.substr(0, 20)));
    EXPECT_EQ(parts.builtin_check.ids, load({}, 4096).check.ids);
  }
}

TEST_F(Text, TextGivenThreeTimesCountsOnce) {
  const std::string once = prose(1, 60'000) + "\n";
  const Calibration text = load({{file("a.txt", once + once + once)}, kEverything, 0, 2048});
  EXPECT_NEAR(text.statistics.tokens(), 52'500, 4000);
  EXPECT_FALSE(share_a_run(text_of(text.check), text_of(text.statistics)));
  EXPECT_NE(text.check.ids, text.builtin_check.ids);
}

TEST_F(Text, ChatsKeepASharedSystemPromptExceptInTheCheck) {
  tokenizer = load_tokenizer(toy_spec({"<|im_start|>"}));
  const std::string system = prose(0, 120);
  std::string rows;
  for (int i = 1; i <= 400; ++i) {
    rows +=
        Json{{"system", system}, {"prompt", prose(i, 60)}, {"completion", prose(-i, 90)}}.dump();
  }
  const Calibration text = load({file("a.json", rows)}, 2048);
  EXPECT_THAT(text_of(text.statistics), HasSubstr(system));
  EXPECT_THAT(text_of(text.check),
              AllOf(Not(HasSubstr(system.substr(0, 30))), HasSubstr("system\n<|im_end|>\n")));
  EXPECT_THAT(log.warnings, IsEmpty());
}

TEST_F(Text, AFileOfItsOwnChecksAndTakesNothingFromCalibrationButItsRepeats) {
  const std::string own = prose(1, 3000);
  const fs::path check = file("check.txt", own);
  const std::string rest = prose(2, 40'000);
  TextRequest request{{file("a.txt", rest + "\n\n" + own)}, kEverything, 0, 1024};
  request.check_file = check;
  const Calibration text = load(request);
  EXPECT_EQ(text.check.ids, load_eval_text(tokenizer, check, 1024, 512, log).ids);
  EXPECT_EQ(text.builtin_check.ids, load({}, 1024).check.ids);
  EXPECT_FALSE(share_a_run(own, text_of(text.statistics)));
  EXPECT_NEAR(text.statistics.tokens(), 40'000, 1000);

  const Windows builtin = load({.statistics_tokens = kEverything}).statistics;
  request.files = {check};
  EXPECT_EQ(load(request).statistics.ids, builtin.ids);
  EXPECT_THAT(log.warnings, Contains(HasSubstr("the built-in corpus takes its place")));
  request.files.clear();
  EXPECT_EQ(load(request).statistics.ids, builtin.ids);
}

TEST_F(Text, SamplesAllOfALongFile) {
  // Each of its 60 sections starts its lines with a number of its own.
  std::string text;
  for (int i = 0; i < 60'000; ++i)
    text += fmt::format("#{}; {}\n", 10000 + i / 1000, prose(i, 100));
  const fs::path path = file("long.txt", text);
  const std::set<std::string> sampled = numbers_in(load({path}, 65536).statistics);
  EXPECT_GT(sampled.size(), 40);
  const Windows spaced = load_eval_text(tokenizer, path, 60 * 512, 512, log);
  EXPECT_EQ(spaced.count(), 60);
  const std::set<std::string> evaluated = numbers_in(spaced);
  EXPECT_GT(evaluated.size(), 50);
  EXPECT_THAT(text, HasSubstr(text_of(spaced).substr(59 * 512)));
  for (const auto& sections : {sampled, evaluated}) {
    EXPECT_LT(*sections.begin(), "10004");
    EXPECT_GT(*sections.rbegin(), "10056");
  }
}

TEST_F(Text, EveryEvaluationWindowStartsWithBos) {
  tokenizer = load_tokenizer(adding_bos(toy_spec({"<s>"})));
  for (const std::size_t bytes : {200, 5000, 3'000'000}) {
    const Windows windows = load_eval_text(tokenizer, file("a.txt", prose(1, bytes)), 512, 64, log);
    ASSERT_GE(windows.count(), 3);
    for (std::int64_t i = 0; i < windows.tokens(); ++i) {
      ASSERT_EQ(windows.ids[i] == 256, i % 64 == 0) << bytes << " " << i;
    }
  }
}

TEST_F(Text, SpacesEvaluationWindowsEvenly) {
  const fs::path path = file("eval.txt", "abcdefghijklmnopqrstuvwxyz");
  const auto take = [&](std::int64_t tokens, std::int64_t length) {
    return load_eval_text(tokenizer, path, tokens, length, log);
  };
  EXPECT_EQ(text_of(take(11, 4)), "abcdhijkopqr");
  EXPECT_THAT(log.warnings, IsEmpty());
  EXPECT_EQ(text_of(take(100, 10)), "abcdefghijklmnopqrst");
  EXPECT_EQ(take(100, 512).length, 26);
  EXPECT_EQ(log.warnings.size(), 2);
}

}  // namespace
}  // namespace bitwright
