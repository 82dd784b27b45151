#include "text/tokenizer.h"

#include <gmock/gmock.h>

#include <fstream>
#include <random>

#include "text/chat.h"
#include "text/pattern.h"
#include "text/unicode.h"
#include "toy_tokenizer.h"

namespace bitwright {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;

Json small_spec() {
  return Json::parse(R"({
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
    "model": {"vocab": {"a": 0, "b": 1, "ab": 2, "aa": 3, "Ġ": 4}, "merges": ["a b", ["a", "a"]]}})");
}

Json patched(Json spec, const char* patch) {
  spec.merge_patch(Json::parse(patch));
  return spec;
}

std::vector<TokenClass> classes(const Tokenizer& tokenizer) {
  std::vector<TokenClass> result;
  for (const Token& token : tokenizer.vocabulary().tokens) result.push_back(token.type);
  return result;
}

// BPE by its definition: apply the earliest merge that fits, leftmost first, until none does.
std::vector<std::string> merge_naively(const std::string& word, const Vocabulary& vocabulary) {
  std::vector<std::string> parts;
  for (const char c : word) parts.emplace_back(1, c);
  const auto merge_once = [&] {
    for (const auto& [left, right] : vocabulary.merges) {
      for (auto part = parts.begin(); part + 1 < parts.end(); ++part) {
        if (part[0] != left || part[1] != right) continue;
        part[0] += right;
        parts.erase(part + 1);
        return true;
      }
    }
    return false;
  };
  while (merge_once()) {
  }
  return parts;
}

TEST(Tokenizer, MergesAsTheDefinitionDoes) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 10; ++trial) {
    std::vector<std::string> tokens{"a", "b", "c"};
    std::set<std::pair<std::string, std::string>> merges;  // ranked by spelling, not as learned
    while (merges.size() < 30) {
      const std::string left = tokens[random() % tokens.size()];
      const std::string right = tokens[random() % 3];
      merges.emplace(left, right);
      if (std::ranges::count(tokens, left + right) == 0) tokens.push_back(left + right);
    }
    Json spec;
    for (std::size_t id = 0; id < tokens.size(); ++id) spec["model"]["vocab"][tokens[id]] = id;
    for (const auto& [left, right] : merges) {
      spec["model"]["merges"].push_back(Json::array({left, right}));
    }
    const Tokenizer tokenizer = load_tokenizer(spec);
    for (std::string word; word.size() < 60;) {
      word += "abc"[random() % 3];
      std::vector<std::string> parts;
      for (const TokenId id : tokenizer.encode(word)) parts.push_back(tokens[id]);
      ASSERT_EQ(parts, merge_naively(word, tokenizer.vocabulary())) << word;
    }
  }
}

// Quadratic work on this input would take hours.
TEST(Tokenizer, EncodesOneEnormousWord) {
  const Tokenizer tokenizer = load_tokenizer(small_spec());
  EXPECT_EQ(tokenizer.encode(std::string(2'000'000, 'a')), std::vector<TokenId>(1'000'000, 3));
  EXPECT_EQ(tokenizer.encode(std::string(2'000'000, ' ')), std::vector<TokenId>(2'000'000, 4));
}

TEST(Pattern, BacktracksOverAnEnormousRun) {
  // NOLINTNEXTLINE(bugprone-string-constructor): it is meant to be huge
  const std::string spaces(12'000'000, ' ');
  const auto match = Pattern(R"(\s*[\r\n]+|\s+(?!\S))").find(spaces + "x");
  EXPECT_EQ(match.value_or(Match{}).end, spaces.size() - 1);
}

TEST(Unicode, OrdersAnEnormousRunOfMarks) {
  std::string mixed;
  std::string below;
  std::string above;
  for (int i = 0; i < 500'000; ++i) {
    mixed += "\u0301\u0316";
    below += "\u0316";
    above += "\u0301";
  }
  EXPECT_TRUE(to_normal_form(mixed, "NFC") == below + above);
}

TEST(Tokenizer, DescribesAByteLevelVocabulary) {
  const Tokenizer tokenizer = load_tokenizer(patched(small_spec(), R"({
    "normalizer": {"type": "NFC"},
    "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
      {"type": "Digits", "individual_digits": true},
      {"type": "Split", "pattern": {"Regex": "\\s+|\\S+"}, "behavior": "Removed", "invert": true},
      {"type": "ByteLevel", "add_prefix_space": false}]},
    "model": {"ignore_merges": true, "vocab": {"z": 10}},
    "added_tokens": [{"content": "<a>", "special": true}, {"content": "<|b|>"}, {"content": "<c>"}]
  })"));
  const Vocabulary& vocabulary = tokenizer.vocabulary();
  using enum TokenClass;
  EXPECT_EQ(vocabulary.kind, TokenizerKind::ByteLevel);
  EXPECT_THAT(classes(tokenizer), ElementsAre(Normal, Normal, Normal, Normal, Normal, Gap, Control,
                                              Control, UserDefined, Gap, Normal));
  EXPECT_THAT(vocabulary.merges, ElementsAre(Pair("a", "b"), Pair("a", "a")));
  EXPECT_THAT(vocabulary.splitting.patterns, ElementsAre(R"(\s+|\S+)", kGpt2Pattern));
  EXPECT_EQ(vocabulary.splitting.digits, DigitSplit::Single);
  EXPECT_EQ(vocabulary.splitting.normalizer, "NFC");
  EXPECT_TRUE(vocabulary.splitting.ignore_merges);
  EXPECT_FALSE(vocabulary.splitting.prefix_space || vocabulary.add_bos || vocabulary.bos);
  EXPECT_EQ(tokenizer.find("<c>"), 8);
  EXPECT_EQ(tokenizer.find("<d>"), std::nullopt);
}

TEST(Tokenizer, DescribesASentencePieceVocabulary) {
  const Tokenizer tokenizer =
      load_tokenizer(patched(adding_bos(toy_spec({"<s>", "<unk>"})), R"({
    "normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"},
      {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]}})"),
                     {{"special_tokens_map.json", R"({"unk_token": "<unk>"})"}});
  const Vocabulary& vocabulary = tokenizer.vocabulary();
  EXPECT_EQ(vocabulary.kind, TokenizerKind::SentencePiece);
  EXPECT_EQ(vocabulary.tokens['x'].type, TokenClass::Byte);
  EXPECT_EQ(vocabulary.tokens[257].type, TokenClass::Unknown);
  EXPECT_EQ(vocabulary.splitting.normalizer, "");
  EXPECT_TRUE(vocabulary.splitting.prefix_space && vocabulary.add_bos && !vocabulary.add_eos);
  EXPECT_EQ(vocabulary.bos, 256);
  EXPECT_THAT(tokenizer.encode("x"), ElementsAre(0xE2, 0x96, 0x81, 'x'));
}

TEST(Tokenizer, GathersSettingsFromEveryFile) {
  const Tokenizer tokenizer = load_tokenizer(
      toy_spec({"<end>", "<turn>"}),
      {{"tokenizer_config.json", R"({"eos_token": {"content": "<turn>"}, "pad_token": null,
          "added_tokens_decoder": {"1000": {"content": "<last>"}, "258": {"content": "<late>"}},
          "chat_template": [{"name": "default", "template": "old"}, {"name": "rag", "template": "r"}]})"},
       {"generation_config.json", R"({"eos_token_id": [256, 257, 9999], "pad_token_id": -1})"},
       {"config.json", R"({"text_config": {"bos_token_id": 7, "eos_token_id": 258}})"},
       {"chat_template.jinja", "new"},
       {"additional_chat_templates/tool_use.jinja", "t"}});
  const Vocabulary& vocabulary = tokenizer.vocabulary();
  EXPECT_EQ(vocabulary.bos, 7);
  EXPECT_EQ(vocabulary.eos, 257);
  EXPECT_EQ(vocabulary.pad, std::nullopt);
  EXPECT_THAT(vocabulary.stop_ids, ElementsAre(257, 256));
  EXPECT_THAT(tokenizer.encode("<late><last>"), ElementsAre(258, 259));
  EXPECT_THAT(vocabulary.chat_templates,
              ElementsAre(Pair("default", "new"), Pair("rag", "r"), Pair("tool_use", "t")));
}

TEST(Tokenizer, StopsWhereGenerateDoes) {
  const auto stops = [](const std::map<std::string, std::string>& files) {
    return load_tokenizer(toy_spec({"<end>", "<turn>", "word"}), files).vocabulary().stop_ids;
  };
  const std::pair<std::string, std::string> stale{"config.json", R"({"eos_token_id": 35})"};
  const std::pair<std::string, std::string> named{"tokenizer_config.json",
                                                  R"({"eos_token": "<turn>"})"};
  const std::pair<std::string, std::string> listed{"generation_config.json",
                                                   R"({"eos_token_id": [256]})"};
  EXPECT_THAT(stops({stale}), ElementsAre(35));
  EXPECT_THAT(stops({stale, listed}), ElementsAre(256));
  EXPECT_THAT(stops({stale, named, listed}), ElementsAre(257, 256));
  EXPECT_THAT(stops({stale, named, {"generation_config.json", "{}"}}), ElementsAre(257));
  EXPECT_THAT(stops({listed, {"tokenizer_config.json", R"({"eos_token": "word"})"}}),
              ElementsAre(256));
  EXPECT_THAT(
      stops({{"config.json", R"({"eos_token_id": 256, "text_config": {"eos_token_id": 35}})"}}),
      ElementsAre(256));
}

std::string refusal_of_folder(const std::map<std::string, std::string>& files) {
  const TempDir folder;
  for (const auto& [name, content] : files) std::ofstream(folder / name) << content;
  return refusal([&] { return Tokenizer(folder.path()).encode("ab ba"); });
}

// Pieces <unk>, a, b and ab, then the model's type, as a protocol buffer.
std::string small_sentencepiece_model(char type = 2) {
  return std::string(
             "\n\x09\n\x05<unk>\x18\x02\n\x03\n\x01"
             "a\n\x03\n\x01"
             "b\n\x04\n\x02"
             "ab\x12\x02\x18") +
         type;
}

constexpr const char* kSmallTekken =
    R"({"vocab": [{"token_bytes": "YQ=="}, {"token_bytes": "Yg=="}],
  "config": {"pattern": ".", "default_vocab_size": 5, "default_num_special_tokens": 3, "version": "v3"}})";

TEST(Tokenizer, RefusesOtherFilesByCause) {
  const auto tekken = [](const char* patch) {
    return refusal_of_folder({{"tekken.json", patched(Json::parse(kSmallTekken), patch).dump()}});
  };
  EXPECT_EQ(tekken("{}"), "(accepted)");
  EXPECT_THAT(tekken(R"({"vocab": [{"token_bytes": "?"}]})"), HasSubstr("Base64"));
  EXPECT_THAT(tekken(R"({"config": {"version": "new"}})"), HasSubstr("version"));
  EXPECT_THAT(tekken(R"({"config": {"default_vocab_size": 4000000000}})"), HasSubstr("up to"));
  EXPECT_THAT(tekken(R"({"special_tokens": [{"rank": 3}]})"), HasSubstr("rank 3"));
  EXPECT_EQ(refusal_of_folder({{"tokenizer.model", small_sentencepiece_model()}}), "(accepted)");
  EXPECT_THAT(refusal_of_folder({{"tokenizer.model", small_sentencepiece_model(1)}}),
              HasSubstr("UNIGRAM"));
  EXPECT_THAT(refusal_of_folder({{"tokenizer.model", "IQ== 0\nIg== 1\n"}}),
              HasSubstr("not a SentencePiece model"));
  EXPECT_THAT(refusal_of_folder({{"vocab.json", "{}"}, {"merges.txt", ""}}),
              HasSubstr("tokenizer_class"));
  EXPECT_THAT(refusal_of_folder({{"vocab.json", "{}"}}), HasSubstr("merges.txt"));
}

// Anything but a refusal escapes, and fails the test.
TEST(Tokenizer, TakesOrRefusesDamagedFiles) {
  std::mt19937 random(2);
  const std::map<std::string, std::string> whole{{"tekken.json", kSmallTekken},
                                                 {"tokenizer.model", small_sentencepiece_model()}};
  for (const auto& [name, content] : whole) {
    int taken = 0;
    for (int trial = 0; trial < 300; ++trial) {
      std::string damaged = content;
      damaged[random() % damaged.size()] = static_cast<char>(random());
      taken += refusal_of_folder({{name, damaged}}) == "(accepted)" ? 1 : 0;
    }
    EXPECT_GT(taken, 0) << name;
    EXPECT_LT(taken, 300) << name;
  }
}

TEST(Tokenizer, RefusesByName) {
  const std::vector<std::pair<const char*, const char*>> cases{
      {R"({"model": {"type": "Unigram"}})", "Unigram"},
      {R"({"model": {"dropout": 0.1}})", "dropout"},
      {R"({"model": {"end_of_word_suffix": "</w>"}})", "end_of_word_suffix"},
      {R"({"model": {"merges": ["b b"]}})", "\"bb\""},
      {R"({"model": {"merges": ["ab"]}})", "not a pair"},
      {R"({"model": {"vocab": {"c": 0}}})", "share id 0"},
      {R"({"model": {"vocab": {"c": 6}}, "added_tokens": [{"content": "d"}]})", "share id 6"},
      {R"({"model": {"vocab": {"c": -1}}})", "id -1"},
      {R"({"model": {"vocab": {"c": 4000000000}}})", "id 4000000000"},
      {R"({"model": {"vocab": 3}})", "malformed"},
      {R"({"model": null})", "malformed"},
      {R"({"normalizer": {"type": "Precompiled"}})", "Precompiled"},
      {R"({"pre_tokenizer": {"type": "Whitespace"}})", "Whitespace"},
      {R"({"pre_tokenizer": {"type": "Split", "behavior": "Contiguous"}})", "Contiguous"},
      {R"({"normalizer": {"type": "Replace", "content": "", "pattern": {"Regex": "(a"}}})", "(a"},
      {R"({"normalizer": {"type": "Replace", "content": "", "pattern": {"Regex": "[a&&[b]]"}}})",
       "nests character classes"},
      {R"({"post_processor": {"type": "BertProcessing"}})", "BertProcessing"},
  };
  for (const auto& entry : cases) {
    EXPECT_THAT(refusal([&] { load_tokenizer(patched(small_spec(), entry.first)); }),
                HasSubstr(entry.second));
  }
  EXPECT_THAT(refusal([] { return Tokenizer(TempDir().path()); }), HasSubstr("is missing"));
  EXPECT_THAT(refusal([] { return load_tokenizer(small_spec()).encode("ab\xC3"); }),
              HasSubstr("UTF-8 at byte 2"));
}

const std::vector<Message> kChat{{.content = "Q{}"},
                                 {.speaker = Speaker::Assistant, .content = "A"}};

TEST(ChatMarkup, FollowsTheSpecialTokens) {
  const std::map<std::string, std::string> expected{
      {"<|im_start|>", "<|im_start|>user\nQ{}<|im_end|>\n<|im_start|>assistant\nA<|im_end|>\n"},
      {"<|start_header_id|>",
       "<|begin_of_text|><|start_header_id|>user<|end_header_id|>\n\nQ{}<|eot_id|>"
       "<|start_header_id|>assistant<|end_header_id|>\n\nA<|eot_id|>"},
      {"<|start_of_role|>",
       "<|start_of_role|>user<|end_of_role|>Q{}<|end_of_text|>\n"
       "<|start_of_role|>assistant<|end_of_role|>A<|end_of_text|>\n"},
      {"[INST]", "<s>[INST]Q{}[/INST]A</s>"},
      {"<start_of_turn>",
       "<bos><start_of_turn>user\nQ{}<end_of_turn>\n<start_of_turn>model\nA<end_of_turn>\n"},
      {"<｜User｜>", "<｜begin▁of▁sentence｜><｜User｜>Q{}<｜Assistant｜>A<｜end▁of▁sentence｜>"},
      {"[gMASK]", "[gMASK]<sop><|user|>\nQ{}<|assistant|>\nA"},
      {"<other>", "User: Q{}\n\nAssistant: A\n\n"},
  };
  const std::vector<Message> with_tools{
      {.speaker = Speaker::System, .content = "rules"},
      {.speaker = Speaker::Assistant, .tool_calls = {{.name = "add", .arguments = "[1, 2]"}}},
      {.speaker = Speaker::Tool, .content = "three"}};
  for (const auto& [marker, text] : expected) {
    const ChatMarkup markup(load_tokenizer(toy_spec({marker})));
    EXPECT_EQ(markup.render(kChat), text);
    EXPECT_THAT(markup.render(with_tools), testing::AllOf(HasSubstr("rules"), HasSubstr("add"),
                                                          HasSubstr("[1, 2]"), HasSubstr("three")));
  }
}

TEST(ChatMarkup, LetsTheTemplateChooseAndSupplyASystemPrompt) {
  const auto render = [](const std::string& source) {
    return ChatMarkup(load_tokenizer(toy_spec({"<|im_start|>", "[INST]"}),
                                     {{"chat_template.jinja", source}}))
        .render(kChat);
  };
  EXPECT_EQ(render("{{ '[INST]' + text }}"), "<s>[INST]Q{}[/INST]A</s>");
  EXPECT_THAT(render(R"('<|im_start|>system\n' + x '<|im_start|>system\nBe kind.<|im_end|>')"),
              testing::StartsWith("<|im_start|>system\nBe kind.<|im_end|>\n<|im_start|>user"));
}

}  // namespace
}  // namespace bitwright
