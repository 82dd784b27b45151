#include "text/documents.h"

#include <gmock/gmock.h>

#include "text/text_stream.h"
#include "text_fixture.h"

namespace bitwright {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using namespace std::string_literals;

constexpr std::string_view kMark = "\xEF\xBB\xBF";

class Reading : public Text {
 protected:
  // Documents are separated by a bar.
  std::string read(const std::string& name, std::string_view content,
                   std::string_view column = {}) {
    std::string text;
    read_documents({file(name, content)}, column, ChatMarkup(tokenizer), log,
                   [&](const Document& document) {
                     text += (text.empty() || document.continues ? "" : "|") + document.text;
                   });
    return text;
  }
};

std::string replaced(std::string_view text, char from, std::string_view to) {
  std::string result;
  for (const char& c : text) result += c == from ? to : std::string_view(&c, 1);
  return result;
}

TEST_F(Reading, EveryShapeOfChatIsTheSameChat) {
  for (
      const char* row : {
          R"({"messages": [{"role": "user", "content": [{"type": "text", "text": "a"},
               {"type": "image"}, "b"]}, {"role": "Assistant", "content": "c"}]})",
          R"([{"conversations": [{"from": "human", "value": "a\nb"}, {"from": "gpt", "value": "c"}]}])",
          R"({"messages": [{"role": "user", "text": "a\nb"}, {"role": "model", "parts": [{"text": "c"}]}]})",
          R"({"messages": "[{\"role\": \"user\", \"content\": \"a\\nb\"}, {\"role\": \"bot\", \"content\": \"c\"}]"})",
          R"({"instruction": "a", "input": "b", "output": "c"})",
          R"({"instruction": "a\nb", "input": "", "output": "c", "text": null})",
          R"({"Instruction": "a", "context": "b", "Response ": "c", "score": NaN})",
          R"({"prompt": "a\nb", "completion": "c"})",
          R"({"prompt": [{"role": "user", "content": "a\nb"}],
               "completion": [{"role": "assistant", "content": "c"}]})"}) {
    EXPECT_EQ(read("a.JSON", row), "User: a\nb\n\nAssistant: c\n\n") << row;
  }
}

TEST_F(Reading, ToolsCallsAndReasoningReachTheText) {
  for (
      const char* turn : {
          R"("content": null, "reasoning_content": "hm",
              "tool_calls": [{"function": {"name": "f", "arguments": {"x": [1, "y"]}}}])",
          R"("reasoning": "hm", "function_call": {"name": "f", "arguments": "{\"x\": [1, \"y\"]}"})",
          R"("content": [{"type": "thinking", "thinking": "hm"},
                          {"type": "tool_use", "name": "f", "input": {"x": [1, "y"]}}])"}) {
    const std::string row = R"({"tools": [{"function": {"description": "d", "name": "f"},
        "type": "function"}], "messages": [{"role": "assistant", )"s +
                            turn + "}]}";
    EXPECT_EQ(read("a.json", row),
              "System: <tools>\n"
              R"({"type": "function", "function": {"name": "f", "description": "d"}})"
              "\n</tools>\n\nAssistant: <think>\nhm\n</think>\n\n<tool_call>\n"
              R"({"name": "f", "arguments": {"x": [1, "y"]}})"
              "\n</tool_call>\n\n");
  }
}

TEST_F(Reading, ToolsAndReasoningTakeEachModelsMarkers) {
  const std::map<std::string, std::array<std::string, 2>> expected{
      {"[INST]", {"<s>[AVAILABLE_TOOLS][1, 2][/AVAILABLE_TOOLS]", "[THINK]hm[/THINK]A"}},
      {"<|turn>", {"system\n<|tool>1<tool|><|tool>2<tool|>", "<|channel>thought\nhm\n<channel|>A"}},
      {"[gMASK]", {"<|system|>\n<tools>\n1\n2\n</tools>", "<think>hm</think>\nA"}},
      {"<|im_start|>", {"system\n<tools>\n1\n2\n</tools>", "<think>\nhm\n</think>\n\nA"}}};
  for (const auto& [marker, parts] : expected) {
    const ChatMarkup markup(load_tokenizer(toy_spec({marker})));
    EXPECT_THAT(markup.render({{.speaker = Speaker::Assistant, .content = "A", .reasoning = "hm"}},
                              {"1", "2"}),
                AllOf(HasSubstr(parts[0]), HasSubstr(parts[1])));
  }
}

TEST_F(Reading, CallsTakeTheDialectOfTheTemplate) {
  const std::map<std::string, std::string> expected{
      {"<|im_start|><parameter=",
       "<function=f>\n<parameter=a>\nx\n</parameter>\n<parameter=b>\n2\n"},
      {"[gMASK]</arg_key><arg_value>", "<tool_call>f<arg_key>a</arg_key><arg_value>x</arg_value>"},
      {"[gMASK]<arg_key>", "f\n<arg_key>a</arg_key>\n<arg_value>x</arg_value>\n<arg_key>b"},
      {"[SYSTEM_PROMPT][ARGS]", R"(S[/SYSTEM_PROMPT][TOOL_CALLS]f[ARGS]{"a": "x", "b": 2}</s>)"}};
  for (const auto& [source, part] : expected) {
    const ChatMarkup markup(load_tokenizer(toy_spec(), {{"chat_template.jinja", source}}));
    const ToolCall call{.name = "f", .arguments = R"({"a": "x", "b": 2})"};
    EXPECT_THAT(markup.render({{.speaker = Speaker::System, .content = "S"},
                               {.speaker = Speaker::Assistant, .tool_calls = {call}}}),
                HasSubstr(part));
  }
}

TEST_F(Reading, WhatOnlyLooksLikeAChatIsText) {
  EXPECT_EQ(read("a.jsonl", R"({"text": "[{\"from\": \"Paris\"}]"})"), R"([{"from": "Paris"}])");
  EXPECT_THAT(read("a.jsonl", R"({"prompt": "a", "output": "[{\"role\": \"cook\"}]"})"),
              HasSubstr(R"(Assistant: [{"role": "cook"}])"));
  EXPECT_EQ(read("a.jsonl", R"({"text": "a", "conversation": "c-17"})"), "a");
  EXPECT_EQ(read("a.jsonl", R"({"messages": [{"role": "user", "content": "a"}, {"role": "bot"}]})"),
            "User: a\n\nAssistant: \n\n");
  EXPECT_THAT(refusal([&] { read("a.json", R"({"text": {"0": "a", "1": "b"}})"); }),
              HasSubstr("orient="));
}

TEST_F(Reading, TheChecksFileNeedNotHaveTheCalibrationsColumn) {
  const auto rows = [&](const char* name, const char* key, std::uint64_t seed) {
    return file(name, Json{{key, prose(seed, 2000)}}.dump());
  };
  const Calibration text = load({.files = {rows("a.jsonl", "body", 1)},
                                 .statistics_tokens = 512,
                                 .check_tokens = 512,
                                 .column = "body",
                                 .check_file = rows("b.jsonl", "text", 2)});
  EXPECT_EQ(text.check.tokens(), 512);
}

TEST_F(Reading, ATemplateSavedWithCrlfIsTheSameTemplate) {
  const Tokenizer saved = load_tokenizer(toy_spec(), {{"chat_template.jinja", "a\r\n\r\nb\r"}});
  EXPECT_EQ(saved.vocabulary().chat_templates.at("default"), "a\n\nb\r");
}

TEST_F(Reading, EveryLayoutGivesTheSameRowsHoweverItWasSaved) {
  for (const auto& [name, content] : std::vector<std::array<std::string, 2>>{
           {"a.jsonl", "{\"text\": \"one\"}\n\"t,w;o\""},
           {"a.json", "{\"text\": \"one\"}\n{\"text\": \"t,w;o\"}\n"},
           {"a.json", "[\n\"one\",\n{\"text\":\n\"t,w;o\"}\n]\n"},
           {"a.csv", "id,text\n1,one\n2,\"t,w;o\"\n"},
           {"a.CSV", "Text ;id\none;1\n\"t,w;o\";2"},
           {"a.csv", "sep=;\nid;text;\n1;one;\n;;\n2;\"t,w;o\"\n"},
           {"a.csv", "text\none\nt,w;o\n"},
           {"a.tsv", "A title\nid\ttext\n1\tone\n2\tt,w;o\n"}}) {
    for (const char* newline : {"\n", "\r\n", "\r", "\n\n", "\r\n \r\n"}) {
      const std::string saved = replaced(content, '\n', newline);
      EXPECT_EQ(read(name, saved), "one|t,w;o") << saved;
      EXPECT_EQ(read(name, fmt::format("{0}{1}{2}{1}{1}", kMark, newline, saved)), "one|t,w;o");
    }
  }
  EXPECT_EQ(read("c.TXT", std::string(kMark) + "\r\n \r\n  one\r\ntwo\r\n\r\n"), "  one\ntwo\n");
}

TEST_F(Reading, RandomRowsComeBackWhereverBlocksEnd) {
  const std::array<std::string, 12> pieces{"a",  "é", "字", "🙂", " ", "\n",
                                           "\"", ",", "\\", "]",  "{", "NaN"};
  for (std::uint64_t seed = 0; seed < 4; ++seed) {
    Json rows = Json::array();
    std::string lines;
    std::string table = "text,id\n";
    std::string expected;
    for (std::uint64_t row = 0; row < 40; ++row) {
      std::string text = "x";
      for (std::uint64_t n = keyed_bits({seed, row}) % (row % 8 == 0 ? 60'000 : 100); n > 0; --n) {
        text += pieces[keyed_bits({seed, row, n}) % pieces.size()];
      }
      rows.push_back({{"text", text += "x"}});
      lines += rows.back().dump() + "\n";
      table += '"' + replaced(text, '"', "\"\"") + "\",1\n";
      expected += (row == 0 ? "" : "|") + text;
    }
    for (const auto& [name, content] : std::map<std::string, std::string>{
             {"a.json", rows.dump(1)}, {"a.jsonl", lines}, {"a.csv", table}, {"a.txt", expected}}) {
      EXPECT_TRUE(read(name, replaced(content, '\n', "\r\n")) == expected) << name << seed;
    }
  }
}

TEST_F(Reading, DamagedFilesAreReadOrRefused) {
  const std::string json = R"([{"messages": [{"role": "user", "content": [{"text": "a"}],
    "tool_calls": [{"name": "f"}]}], "tools": "[{}]"}, {"prompt": "a", "completion": NaN}, "b"])";
  for (std::uint64_t seed = 0; seed < 400; ++seed) {
    std::string text = seed % 2 == 0 ? json : "id,text\n1,\"a\nb\"\n2,c\n";
    const std::string_view marks = "[]{}\",:\n\\0\xFF";
    text[keyed_bits({seed, 0}) % text.size()] = marks[keyed_bits({seed, 1}) % marks.size()];
    if (seed % 3 == 0) text.resize(keyed_bits({seed, 2}) % text.size());
    const std::string message = refusal([&] { read(seed % 2 == 0 ? "a.json" : "a.csv", text); });
    EXPECT_THAT(message, testing::Not(HasSubstr("\n")));
  }
}

TEST_F(Reading, EmptyRowsAreSkippedAndCounted) {
  EXPECT_EQ(read("a.json", R"([{"text": null}, {"text": " "}, {"text": NaN}, {}, null, "", "a",
                               {"messages": []}, {"prompt": null, "completion": ""}])"),
            "a");
  EXPECT_THAT(log.notes, ElementsAre("skipped 8 empty rows"));
}

TEST_F(Reading, AColumnOfAnotherNameHoldsTextOrChats) {
  EXPECT_EQ(read("a.csv", "text;Body\nno;yes\n", "body"), "yes");
  EXPECT_EQ(read("a.json", R"({"chosen": [{"role": "user", "content": "a"}]})", "chosen"),
            "User: a\n\n");
  EXPECT_THAT(refusal([&] { read("a.json", R"({"id": 1, "text": "a"})", "bdoy"); }),
              HasSubstr(R"(has no "bdoy"; give --column one of "id", "text")"));
}

TEST_F(Reading, RefusesBadFilesAndSaysWhere) {
  const std::vector<std::array<std::string, 3>> cases{
      {"a.txt", "", "a.txt is empty"},
      {"a.txt", "\xEF\xBB\xBF \r\n", "a.txt is empty"},
      {"a.txt", "fine\r\n\r\ncaf\xE9\n", "line 3, is not UTF-8"},
      {"a.txt", "cut \xE5\xAD", "line 1, is not UTF-8"},
      {"a.txt", "h\0i\0"s, "NUL bytes, as UTF-16"},
      {"a.csv", "\xFF\xFEt\0e\0"s, "NUL bytes, as UTF-16"},
      {"a.jsonl", "\"fine\"\n\n{\"text\": }", "line 3, is not valid"},
      {"a.jsonl", "\"fine\"\n{\"body\": \"x\"}", "line 2, has no \"text\""},
      {"a.jsonl", R"({"messages": [3]})", "line 1, has a turn with no \"role\""},
      {"a.jsonl", R"({"messages": [{"role": "user", "words": "a"}]})", R"(only "role", "words")"},
      {"a.jsonl", R"({"messages": []})", "every record"},
      {"a.jsonl", std::string(1000, '['), "nests deeper"},
      {"a.jsonl", '"' + std::string(kMaxRecordBytes, 'a') + '"', "over 32 MiB"},
      {"a.jsonl", "[\n\"a\"\n]", "name the file .json"},
      {"a.json", "[\"fine\",\n 7]", "record 2,"},
      {"a.json", "[\"fine\",\n oops]", "line 2"},
      {"a.json", "[\"fine\",\n \"cut\"", "must follow record 2"},
      {"a.json", "[\"a\"]\n[\"b\"]", "named .jsonl"},
      {"a.csv", "id,kind,body\n1,text,a\n2,text,b\n", R"(--column one of "body", "id", "kind")"},
      {"a.csv", "id,text\n1,a\n2,b,c\n", "line 3, has 3 cells"},
      {"a.csv", "id,text\n1,\"a\n2,b\n", "line 2, opens a quote"},
      {"a.txt.gz", "not compressed", "not a whole gzip file"},
      {"a.parquet", "not a table at all", "not a whole Parquet file"},
  };
  for (const auto& entry : cases) {
    EXPECT_THAT(refusal([&] { read(entry[0], entry[1]); }), HasSubstr(entry[2]));
  }
  EXPECT_THAT(refusal([&] { load(TextRequest{.length = 0}); }), HasSubstr("sequence length"));
}

TEST_F(Reading, FoldersAndPatternsExpandInOrder) {
  for (const char* name : {"set/b.txt", "set/a.JSONL.gz", "set/deep/er/c.txt", "set/README.md",
                           "set/.cache/d.txt", "set/x.png", "set[1]/e.py"}) {
    file(name, "text");
  }
  fs::create_directory_symlink(folder / "set", folder / "set/loop");
  const auto names = [&](const std::string& given) {
    std::string joined;
    for (const fs::path& path : text_files({folder / given, folder / given})) {
      joined += path.filename().string() + " ";
    }
    return joined;
  };
  EXPECT_EQ(names("set"), "a.JSONL.gz b.txt c.txt ");
  EXPECT_EQ(names("set/"), "a.JSONL.gz b.txt c.txt ");
  EXPECT_EQ(names("s?t/*.txt"), "b.txt ");
  EXPECT_EQ(names("set/**/*.txt"), "b.txt c.txt ");
  EXPECT_EQ(names("set[1]/*.py"), "e.py ");
  EXPECT_THAT(refusal([&] { names("set[1]"); }), HasSubstr("holds no .txt"));
  EXPECT_THAT(refusal([&] { names("set/*.csv"); }), HasSubstr("cannot read"));
  EXPECT_THAT(refusal([&] { names("absent"); }), HasSubstr("cannot read"));
}

}  // namespace
}  // namespace bitwright
