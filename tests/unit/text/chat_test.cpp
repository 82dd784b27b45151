#include "text/chat.h"

#include <gmock/gmock.h>

#include "toy_tokenizer.h"

namespace bitwright {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

const std::vector<Message> kChat{{.speaker = Speaker::System, .content = "S"},
                                 {.content = "Q"},
                                 {.speaker = Speaker::Assistant, .content = "A"},
                                 {.content = "R"},
                                 {.speaker = Speaker::Assistant, .content = "B"}};

ChatMarkup markup_of(const std::string& source) {
  return ChatMarkup(load_tokenizer(toy_spec(), {{"chat_template.jinja", source}}));
}

std::string by_tokens(const std::vector<std::string>& tokens) {
  return ChatMarkup(load_tokenizer(toy_spec(tokens))).render(kChat);
}

// test_chat_markers.py has the styles whose real templates are at hand.
TEST(ChatStyles, AreKnownByPartsOfTheirTemplates) {
  const std::map<std::string, std::string> expected{
      {"<|im_start|>user<|im_sep|>",
       "<|im_start|>system<|im_sep|>S<|im_end|><|im_start|>user<|im_sep|>Q<|im_end|>"
       "<|im_start|>assistant<|im_sep|>A<|im_end|><|im_start|>user<|im_sep|>R<|im_end|>"
       "<|im_start|>assistant<|im_sep|>B<|im_end|>"},
      {"'|>' + message['content'] + '<|end|>' '<|assistant|>'",
       "<|system|>S<|end|><|user|>Q<|end|><|assistant|>A<|end|><|user|>R<|end|>"
       "<|assistant|>B<|end|>"},
      {"<｜hy_User｜>",
       "<｜hy_begin▁of▁sentence｜>S<｜hy_place▁holder▁no▁3｜><｜hy_User｜>Q"
       "<｜hy_Assistant｜>A<｜hy_place▁holder▁no▁2｜><｜hy_User｜>R"
       "<｜hy_Assistant｜>B<｜hy_place▁holder▁no▁2｜>"},
      {"<|extra_4|> <|extra_0|>",
       "<|startoftext|>S<|extra_4|>Q<|extra_0|>A<|eos|><|startoftext|>R<|extra_0|>B<|eos|>"},
      {"[SYSTEM_PROMPT] [MODEL_SETTINGS]",
       R"(<s>[SYSTEM_PROMPT]S[/SYSTEM_PROMPT][MODEL_SETTINGS]{"reasoning_effort": "none"})"
       "[/MODEL_SETTINGS][INST]Q[/INST]A</s>[INST]R[/INST]B</s>"}};
  for (const auto& [source, text] : expected) EXPECT_EQ(markup_of(source).render(kChat), text);
}

TEST(ChatStyles, SpareTokensChooseNone) {
  EXPECT_THAT(by_tokens({"<|im_start|>", "<|im_sep|>"}), StartsWith("<|im_start|>system\nS"));
  EXPECT_THAT(by_tokens({"<|extra_0|>", "<|extra_4|>", "<SPECIAL_10>", "<SPECIAL_11>", "<|end|>"}),
              StartsWith("System: S"));
}

TEST(ChatStyles, DeepSeekV32NeedsNoTemplate) {
  EXPECT_THAT(by_tokens({"<｜User｜>", "｜DSML｜"}), HasSubstr("Q<｜Assistant｜></think>A"));
}

TEST(ChatStyles, OnlyWordsLieBetweenMarkup) {
  for (const char* source :
       {"<|channel|><|message|>", "<|eom|><|message|>", "<|extra_0|><|extra_4|>", "｜DSML｜",
        "[SYSTEM_PROMPT][MODEL_SETTINGS]", "〈|EOS|〉<user>", "]~b]"}) {
    const ChatMarkup markup = markup_of(source);
    const std::string text = markup.render(kChat);
    EXPECT_THAT(markup.words_of(text), ElementsAre("S", "Q", "A", "R", "B")) << source;
  }
}

}  // namespace
}  // namespace bitwright
