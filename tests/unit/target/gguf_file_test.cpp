// The container and the tokenizer's keys, neither of which needs a model.

#include <gmock/gmock.h>

#include "base/random.h"
#include "support/refusal.h"
#include "support/temp_dir.h"
#include "target/gguf/gguf.h"
#include "target/gguf/pre_tokenizer.h"
#include "target/gguf/vocabulary.h"
#include "target/gguf_support.h"

namespace bitwright::gguf {
namespace {

using namespace std::string_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;
using testing::IsEmpty;

std::vector<TensorRecord> two_tensors() {
  return {{.name = "a", .shape = {2, 3, 256}, .type = *find_ggml_type(16)},
          {.name = "b", .shape = {8}, .type = *find_ggml_type(0), .offset = 416}};
}

std::string image(const std::vector<TensorRecord>& tensors = two_tensors(), Metadata keys = {}) {
  keys.add_text("general.architecture", "other");
  keys.add_list("words", std::vector<std::string>{"x", "yz"});
  keys.add_list("reals", std::vector<float>{1, 2});
  return keys.header(tensors) + std::string(448, '\x55');
}

class GgufFile : public testing::Test {
 protected:
  fs::path saved(const std::string& bytes, const std::string& name = "model.gguf") {
    RandomAccessFile(scratch / name, 0).write(0, std::as_bytes(std::span(bytes)));
    return scratch / name;
  }
  std::string verdict(const std::string& bytes) {
    return refusal([&] { summarize_gguf(saved(bytes)); });
  }

  TempDir scratch;
};

TEST_F(GgufFile, HeaderHasTheseExactBytes) {
  Metadata keys;
  keys.add_count("k", 7);
  const std::vector<TensorRecord> tensors{{"t", {2, 32}, *find_ggml_type(8), 64}};
  std::string expected =
      "GGUF\3\0\0\0\1\0\0\0\0\0\0\0\1\0\0\0\0\0\0\0"                 // version, counts
      "\1\0\0\0\0\0\0\0k\4\0\0\0\7\0\0\0"                            // key, u32, value
      "\1\0\0\0\0\0\0\0t\2\0\0\0\x20\0\0\0\0\0\0\0\2\0\0\0\0\0\0\0"  // name, rank, sizes
      "\x08\0\0\0\x40\0\0\0\0\0\0\0"s;                               // type, offset
  expected.resize(96);
  EXPECT_EQ(keys.header(tensors), expected);
}

TEST_F(GgufFile, SummaryCoversAnyArchitectureAndType) {
  const ModelSummary summary = summarize_gguf(saved(image()));
  EXPECT_EQ(summary.architecture, "other");
  EXPECT_EQ(summary.bytes, image().size());
  EXPECT_THAT(summary.tensors, ElementsAre(FieldsAre("a", "IQ2_XXS", ElementsAre(2, 3, 256), 396),
                                           FieldsAre("b", "f32", ElementsAre(8), 32)));
}

TEST_F(GgufFile, EveryCutIsRefused) {
  const std::string whole = image();
  for (std::size_t size = 0; size < whole.size(); ++size) {
    ASSERT_THAT(verdict(whole.substr(0, size)), HasSubstr("model.gguf")) << size;
  }
}

TEST_F(GgufFile, AMutatedHeaderIsRefusedOrStaysWithinTheFile) {
  const std::string whole = image();
  int refused = 0;
  for (std::uint64_t trial = 0; trial < 3000; ++trial) {
    std::string bytes = whole;
    for (std::uint64_t i = 0; i <= trial % 3; ++i) {
      const std::uint64_t draw = keyed_bits({trial, i});
      const std::size_t run = draw >> 63 != 0 ? 8 : 1;
      bytes.replace(draw % (whole.size() - 448), run, run, static_cast<char>(draw >> 32));
    }
    try {
      const File file = open_file(saved(bytes));
      const auto mapped = file.parts[0]->bytes();
      for (const StoredTensor& tensor : file.tensors) {
        ASSERT_GE(tensor.bytes.data(), mapped.data());
        ASSERT_LE(tensor.bytes.size(), mapped.data() + mapped.size() - tensor.bytes.data());
      }
    } catch (const InputError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 1500);
}

TEST_F(GgufFile, EachFaultIsNamed) {
  const auto edited = [&](auto edit) {
    std::vector<TensorRecord> tensors = two_tensors();
    edit(tensors[1]);
    return verdict(image(tensors));
  };
  EXPECT_THAT(edited([](auto& t) { t.offset = 384; }), HasSubstr("b overlaps"));
  EXPECT_THAT(edited([](auto& t) { t.offset = -32; }), HasSubstr("b overlaps"));
  EXPECT_THAT(edited([](auto& t) { t.offset = 400; }), HasSubstr("misaligned"));
  EXPECT_THAT(edited([](auto& t) { t.offset = INT64_MAX - 31; }), HasSubstr("b passes the end"));
  EXPECT_THAT(edited([](auto& t) { t.name = "a"; }), HasSubstr("a comes twice"));
  EXPECT_THAT(edited([](auto& t) { t.name = "\x1b[2J"; }), HasSubstr(R"("\x1b[2J")"));
  EXPECT_THAT(edited([](auto& t) { t.type.id = 99; }), HasSubstr("type 99"));
  EXPECT_THAT(edited([](auto& t) { t.type.id = 8; }), HasSubstr("whole blocks of Q8_0"));
  EXPECT_THAT(edited([](auto& t) { t.shape.assign(4, 1 << 16); }), HasSubstr("the limit is"));
  EXPECT_THAT(edited([](auto& t) { t.shape.assign(5, 1); }), HasSubstr("5 dimensions"));
  EXPECT_THAT(verdict(image().replace(4, 4, "\0\0\0\3"s)), HasSubstr("little-endian"));
  EXPECT_THAT(verdict("version https://git-lfs.example/spec/v1\n"), HasSubstr("git lfs pull"));
}

TEST_F(GgufFile, AlignmentIsHonouredAndChecked) {
  Metadata keys;
  keys.add_count("general.alignment", 256);
  std::string bytes = keys.header(std::vector{TensorRecord{"t", {1}, *find_ggml_type(24)}});
  bytes.resize(256);
  EXPECT_EQ(open_file(saved(bytes + "!")).tensors.at(0).bytes[0], std::byte{'!'});
  for (const int alignment : {0, 24}) {
    Metadata bad;
    bad.add_count("general.alignment", alignment);
    EXPECT_THAT(verdict(image(two_tensors(), bad)), HasSubstr("its alignment is"));
  }
}

TEST_F(GgufFile, TensorsBeyondFourGigabytesAreFound) {
  const std::int64_t rows = std::int64_t{1} << 24;
  const std::vector<TensorRecord> tensors{{"big", {rows, 512}, *find_ggml_type(24)},
                                          {"last", {1}, *find_ggml_type(24), rows * 512}};
  const std::string header = Metadata().header(tensors);
  RandomAccessFile sparse(scratch / "big.gguf", 0);
  sparse.write(0, std::as_bytes(std::span(header)));
  sparse.write(std::ssize(header) + rows * 512, std::array{std::byte{7}});
  EXPECT_EQ(open_file(scratch / "big.gguf").tensors.at(1).bytes[0], std::byte{7});
}

TEST_F(GgufFile, ASplitModelOpensFromAnyPart) {
  std::vector<fs::path> parts;
  for (int i = 0; i < 2; ++i) {
    Metadata keys;
    keys.add_count("split.no", i);
    keys.add_count("split.count", 2);
    parts.push_back(
        saved(image({two_tensors()[i]}, keys), fmt::format("m-0000{}-of-00002.gguf", i + 1)));
  }
  for (const fs::path& part : parts) {
    EXPECT_EQ(summarize_gguf(part).tensors.size(), 2);
    EXPECT_EQ(summarize_gguf(part).bytes, fs::file_size(parts[0]) + fs::file_size(parts[1]));
  }
  fs::rename(parts[1], scratch / "m.gguf");
  EXPECT_THAT(refusal([&] { summarize_gguf(parts[0]); }), HasSubstr("m-00002-of-00002.gguf"));
  EXPECT_THAT(refusal([&] { summarize_gguf(scratch / "m.gguf"); }), HasSubstr("must end in"));
}

class GgufVocabulary : public GgufFile {
 protected:
  File written(std::int64_t rows) {
    Metadata keys;
    add_vocabulary(keys, Graph{}, vocabulary, rows, messages);
    return open_file(saved(keys.header({})));
  }
  void add(TokenClass type, const std::vector<std::string>& texts) {
    for (const std::string& text : texts) vocabulary.tokens.push_back({text, type});
  }
  void make_sentence_piece() {
    vocabulary = {.kind = TokenizerKind::SentencePiece, .stop_ids = {0}};
    add(TokenClass::Normal, {"a", "b", "ab", "aa", "aab"});
    for (int byte = 0; byte < 256; ++byte) add(TokenClass::Byte, {fmt::format("<0x{:02X}>", byte)});
    vocabulary.merges = {{"a", "a"}, {"a", "ab"}, {"aa", "b"}, {"a", "b"}};
  }

  Vocabulary vocabulary{.splitting = {.patterns = {std::string(kGpt2Pattern)}}, .stop_ids = {0}};
  Messages messages;
};

TEST_F(GgufVocabulary, EveryRowGetsADistinctToken) {
  add(TokenClass::Normal, {"a", "[PAD3]"});
  add(TokenClass::Control, {"<s>"});
  add(TokenClass::Gap, {""});
  add(TokenClass::UserDefined, {"a", "<think>"});
  const File file = written(7);
  EXPECT_THAT(list_of<std::string>(file, "tokenizer.ggml.tokens"),
              ElementsAre("a", "[PAD3]", "<s>", "[PAD3]_", "[PAD4]", "<think>", "[PAD6]"));
  EXPECT_THAT(list_of<std::int32_t>(file, "tokenizer.ggml.token_type"),
              ElementsAre(1, 1, 3, 5, 5, 4, 5));
  EXPECT_THAT(messages.warnings, IsEmpty());
}

TEST_F(GgufVocabulary, StrayIdsAreNamed) {
  add(TokenClass::Normal, {"a", "b"});
  add(TokenClass::Control, {"<s>"});
  vocabulary.bos = 2;
  vocabulary.add_bos = true;
  EXPECT_FALSE(value_of<bool>(written(2), "tokenizer.ggml.add_bos_token"));
  EXPECT_THAT(messages.warnings, ElementsAre(HasSubstr(R"(2 "<s>")")));
  EXPECT_THAT(refusal([&] { written(1); }), HasSubstr(R"(1 "b", 2 "<s>")"));
}

TEST_F(GgufVocabulary, EveryStopIdIsStoredOrReported) {
  vocabulary.stop_ids = {9, 8, 7, 6, 5, 4, 3};
  const File file = written(10);
  std::vector<std::uint32_t> stored;
  for (const char* name : {"eos", "eom", "fim_pad", "fim_sep", "fim_rep", "eot"}) {
    stored.push_back(value_of<std::uint32_t>(file, "tokenizer.ggml."s + name + "_token_id"));
  }
  EXPECT_THAT(stored, ElementsAre(9, 8, 7, 6, 5, 4));
  EXPECT_THAT(messages.warnings, ElementsAre(HasSubstr("3 is left out")));
}

TEST_F(GgufVocabulary, AChatMarkerThatSwallowsSpaceIsReported) {
  add(TokenClass::Control, {"<mask>", "<|user|>"});
  vocabulary.stripping_ids = {0, 1};
  vocabulary.chat_templates = {{"default", "<|user|>\n{{ text }}"}};
  written(2);
  EXPECT_THAT(messages.warnings, ElementsAre(HasSubstr(R"("<|user|>" swallows)")));
}

TEST_F(GgufVocabulary, ChatTemplatesAreUnchanged) {
  vocabulary.chat_templates = {{"default", "{{ é }}\r\n"}, {"tool use", "t"}, {"tool_use", "u"}};
  const File file = written(1);
  EXPECT_EQ(value_of<std::string>(file, "tokenizer.chat_template"), "{{ é }}\r\n");
  EXPECT_EQ(value_of<std::string>(file, "tokenizer.chat_template.tool_use"), "t");
  EXPECT_THAT(list_of<std::string>(file, "tokenizer.chat_templates"),
              ElementsAre("tool_use", "tool_use_"));
}

TEST_F(GgufVocabulary, ScoresFollowTheFirstMergeThatMakesAToken) {
  make_sentence_piece();
  const File file = written(261);
  const auto scores = list_of<float>(file, "tokenizer.ggml.scores");
  EXPECT_THAT(std::span(scores).first(5), ElementsAre(-4, -4, -3, 0, -1));
  EXPECT_EQ(value_of<std::string>(file, "tokenizer.ggml.model"), "llama");
  EXPECT_FALSE(value_of<bool>(file, "tokenizer.ggml.add_space_prefix"));
  EXPECT_THAT(messages.warnings, IsEmpty());
}

TEST_F(GgufVocabulary, WhatScoresCannotSayIsReported) {
  make_sentence_piece();
  vocabulary.merges.erase(vocabulary.merges.begin() + 1);
  written(261);
  EXPECT_THAT(messages.warnings, ElementsAre(HasSubstr("tokenize some text differently")));
  vocabulary.tokens.pop_back();
  EXPECT_THAT(refusal([&] { written(261); }), HasSubstr("<0x00> to <0xFF>"));
}

TEST_F(GgufVocabulary, PreTokenizersAreKnownByStructure) {
  const auto words = [](const std::string& digits, const std::string& ends = R"(\r\n)") {
    return R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|)" + digits +
           R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[)" + ends + R"(]+|\s+(?!\S)|\s+)";
  };
  const auto name = [&](const Splitting& how) { return pre_tokenizer_name(how, messages); };
  const std::string gpt2(kGpt2Pattern);
  EXPECT_EQ(name({.patterns = {gpt2}}), "gpt-2");
  EXPECT_EQ(name({.patterns = {gpt2}, .digits = DigitSplit::Single}), "smollm");
  EXPECT_EQ(name({.patterns = {words(R"(\p{N}{1,3})")}}), "dbrx");
  EXPECT_EQ(name({.patterns = {words(R"(\p{N}{1,3})")}, .ignore_merges = true}), "llama-bpe");
  EXPECT_EQ(name({.patterns = {words(R"(\p{N})", "\r\n")}}), "qwen2");
  const std::string deepseek =
      "[!\"#$%&'()*+,\\-./"
      ":;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
      "| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+";
  EXPECT_EQ(name({.patterns = {R"(\p{N}{1,3})", "[一-龥぀-ゟ゠-ヿ]+", deepseek}}),
            "deepseek-v3");
  EXPECT_THAT(messages.warnings, IsEmpty());

  EXPECT_EQ(name({.patterns = {gpt2}, .ignore_merges = true}), "gpt-2");
  EXPECT_THAT(messages.warnings, ElementsAre(HasSubstr("ignore_merges")));
  EXPECT_THAT(refusal([&] { name({.patterns = {words(R"(\p{N}{1,2})")}}); }),
              AllOf(HasSubstr("{1,2}"), HasSubstr("--format")));
  EXPECT_THAT(refusal([&] { name({.patterns = {gpt2}, .prefix_space = true}); }),
              HasSubstr("add_prefix_space"));
}

}  // namespace
}  // namespace bitwright::gguf
