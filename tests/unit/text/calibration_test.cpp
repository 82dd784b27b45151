#include "text/calibration.h"

#include <gmock/gmock.h>

#include <set>

#include "text/documents.h"
#include "toy_tokenizer.h"

namespace bitwright {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::Each;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::StartsWith;

constexpr std::int64_t kEverything = std::int64_t{1} << 40;

struct Log : Progress {
  void note(const std::string& message) override { notes.push_back(message); }
  void warn(const std::string& message) override { warnings.push_back(message); }
  std::vector<std::string> notes, warnings;
};

// With the toy tokenizer a token is a byte.
std::string text_of(const Windows& windows) { return {windows.ids.begin(), windows.ids.end()}; }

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

class Text : public testing::Test {
 protected:
  fs::path file(const std::string& name, std::string_view content) {
    write_text(folder / name, content);
    return folder / name;
  }

  Calibration load(const TextRequest& request) { return load_calibration(tokenizer, request, log); }

  Calibration load(std::vector<fs::path> files, std::int64_t tokens, std::uint64_t seed = 0) {
    return load({std::move(files), tokens, tokens, tokens, 512, seed});
  }

  std::string read(const std::string& name, std::string_view content) {
    return text_of(load({.files = {file(name, content)}, .statistics_tokens = 512}).statistics);
  }

  TempDir folder;
  Tokenizer tokenizer = load_tokenizer(toy_spec());
  Log log;
};

std::size_t corpus_bytes() {
  std::size_t bytes = 0;
  for (const CorpusFile& file : corpus_files()) bytes += file.content.size();
  return bytes;
}

TEST(Corpus, IsLargeAndVaried) {
  EXPECT_GE(corpus_bytes(), 400'000);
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
      EXPECT_THAT(shares, Each(testing::Gt(0.01)));
      for (std::size_t f = 0; f < shares.size(); ++f) {
        const auto size = static_cast<double>(corpus_files()[f].content.size());
        EXPECT_NEAR(shares[f], size / static_cast<double>(corpus_bytes()), 0.06 + 1.0 / count);
      }
    }
  }
  EXPECT_THAT(log.warnings, IsEmpty());
  EXPECT_THAT(log.notes, Contains(HasSubstr("4096 tokens for statistics")));
}

TEST_F(Text, NoDocumentOfTheCorpusIsInTwoParts) {
  const CorpusIndex index{ChatMarkup(tokenizer)};
  const Calibration text = load({}, kEverything, 5);
  std::set<CorpusIndex::Place> seen;
  for (const Windows& part : {text.statistics, text.scoring, text.check}) {
    for (const auto& [place, tokens] : index.sources(part)) EXPECT_TRUE(seen.insert(place).second);
  }
  const auto total = text.statistics.tokens() + text.scoring.tokens() + text.check.tokens();
  EXPECT_GT(total, corpus_bytes() * 9 / 10);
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
  while (line.size() < 10'000'000) line += "字";
  EXPECT_EQ(load({file("line.txt", line)}, 4096).check.count(), 8);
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

TEST_F(Text, ReadsEveryLayoutAlike) {
  const std::string chat = "User: a\nb\n\nAssistant: c\n\n";
  const Json record = Json::parse(R"({"messages": [
    {"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "image"}, "b"]},
    {"role": "Assistant", "content": "c"}]})");
  EXPECT_EQ(read("a.jsonl", record.dump()), chat);
  EXPECT_EQ(read("a.JSON", R"([{"conversations": [
    {"from": "human", "value": "a\nb"}, {"from": "gpt", "value": "c"}]}])"),
            chat);
  EXPECT_EQ(read("a.json", R"({"messages": [{"role": "assistant", "content": null,
    "tool_calls": [{"function": {"name": "f", "arguments": {"x": [1, "y"]}}}]}]})"),
            "Assistant: <tool_call>\n"
            R"({"name": "f", "arguments": {"x": [1, "y"]}})"
            "\n</tool_call>\n\n");
  const std::string rows = read("b.jsonl", "{\"text\": \"one\"}\n{\"text\": \"two\"}");
  EXPECT_THAT(rows, AllOf(HasSubstr("one\n\n"), HasSubstr("two\n\n")));
  EXPECT_EQ(read("b.json", R"(["one", "", {"text": "two"}])"), rows);
  EXPECT_EQ(read("b.JsonL", "\xEF\xBB\xBF\r\n\"one\"\r\n \r\n{\"text\": \"two\"}\r\n\r\n"), rows);
  EXPECT_EQ(read("c.TXT", "\xEF\xBB\xBF\r\n \r\n  one\r\ntwo\r\n\r\n"), "  one\ntwo\n\n");
}

TEST_F(Text, RefusesBadFilesAndSaysWhere) {
  const std::vector<std::array<std::string, 3>> cases{
      {"a.txt", "", "a.txt is empty"},
      {"a.txt", "\xEF\xBB\xBF \r\n", "a.txt is empty"},
      {"a.txt", "fine\r\n\r\ncaf\xE9\n", "line 3, is not UTF-8"},
      {"a.jsonl", "\"fine\"\n\n{\"text\": }", "line 3, is not valid"},
      {"a.jsonl", "\"fine\"\n{\"prompt\": \"x\"}", "line 2, needs a string"},
      {"a.jsonl", R"({"messages": [3]})", "line 1, has a turn with no"},
      {"a.jsonl", R"({"messages": []})", "every record"},
      {"a.jsonl", std::string(1000, '['), "nests deeper"},
      {"a.json", "[\"fine\",\n 7]", "record 2,"},
      {"a.json", "[\"fine\",\n oops]", "line 2"},
      {"a.json", "{\"text\": \"a\"}\n{\"text\": \"b\"}", "named .jsonl"},
  };
  for (const auto& entry : cases) {
    EXPECT_THAT(refusal([&] { read(entry[0], entry[1]); }), HasSubstr(entry[2]));
  }
  EXPECT_THAT(refusal([&] { load({folder / "absent"}, 512); }), HasSubstr("cannot read"));
  EXPECT_THAT(refusal([&] { load(TextRequest{.length = 0}); }), HasSubstr("sequence length"));
  fs::resize_file(file("sparse.txt", "x"), kMaxTextFileBytes + 1);
  EXPECT_THAT(refusal([&] { load({folder / "sparse.txt"}, 512); }), HasSubstr("larger than 4 GiB"));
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
