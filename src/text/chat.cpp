#include "text/chat.h"

#include <fmt/format.h>

#include <array>

#include "text/pattern.h"

namespace bitwright {

/// `turns` and `tool_call` are format strings.
struct ChatStyle {
  std::string_view marker;  ///< The token by which the style is known.
  std::string_view start;
  std::array<std::string_view, 4> turns;  ///< By Speaker.
  std::string_view tool_call = "<tool_call>\n{{\"name\": \"{}\", \"arguments\": {}}}\n</tool_call>";
  std::string_view default_system;  ///< Finds, in a template, the prompt of a chat that has none.
};

namespace {

constexpr std::array kStyles{
    ChatStyle{.marker = "<｜User｜>",  // DeepSeek, ahead of the models that it was distilled into
              .start = "<｜begin▁of▁sentence｜>",
              .turns = {"{}", "<｜User｜>{}", "<｜Assistant｜>{}<｜end▁of▁sentence｜>",
                        "<｜tool▁output▁begin｜>{}<｜tool▁output▁end｜>"},
              .tool_call = "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>{}<｜tool▁sep｜>{}"
                           "<｜tool▁call▁end｜><｜tool▁calls▁end｜>"},
    ChatStyle{.marker = "<end_of_utterance>",  // Idefics and SmolVLM, which start as ChatML does
              .start = "<|im_start|>",
              .turns = {"System: {}<end_of_utterance>\n", "User: {}<end_of_utterance>\n",
                        "Assistant: {}<end_of_utterance>\n", "Tool: {}<end_of_utterance>\n"}},
    ChatStyle{.marker = "<|im_start|>",  // ChatML
              .turns = {"<|im_start|>system\n{}<|im_end|>\n", "<|im_start|>user\n{}<|im_end|>\n",
                        "<|im_start|>assistant\n{}<|im_end|>\n",
                        "<|im_start|>user\n<tool_response>\n{}\n</tool_response><|im_end|>\n"},
              .default_system = R"(<\|im_start\|>system(\n|\\n)\K[^'"<{\\\n]+(?=<\|im_end\|>))"},
    ChatStyle{.marker = "<|start_header_id|>",  // Llama 3
              .start = "<|begin_of_text|>",
              .turns = {"<|start_header_id|>system<|end_header_id|>\n\n{}<|eot_id|>",
                        "<|start_header_id|>user<|end_header_id|>\n\n{}<|eot_id|>",
                        "<|start_header_id|>assistant<|end_header_id|>\n\n{}<|eot_id|>",
                        "<|start_header_id|>ipython<|end_header_id|>\n\n{}<|eot_id|>"},
              .tool_call = R"({{"name": "{}", "parameters": {}}})"},
    ChatStyle{.marker = "<|start_of_role|>",  // Granite
              .turns = {"<|start_of_role|>system<|end_of_role|>{}<|end_of_text|>\n",
                        "<|start_of_role|>user<|end_of_role|>{}<|end_of_text|>\n",
                        "<|start_of_role|>assistant<|end_of_role|>{}<|end_of_text|>\n",
                        "<|start_of_role|>user<|end_of_role|>\n<tool_response>\n{}\n"
                        "</tool_response><|end_of_text|>\n"},
              .default_system = R"(default_system_message = '\K[^'\\]+(?='))"},
    ChatStyle{.marker = "[INST]",  // Mistral and Llama 2
              .start = "<s>",
              .turns = {"{}\n\n", "[INST]{}[/INST]", "{}</s>", "[TOOL_RESULTS]{}[/TOOL_RESULTS]"},
              .tool_call = R"([TOOL_CALLS][{{"name": "{}", "arguments": {}}}])"},
    ChatStyle{.marker = "<start_of_turn>",  // Gemma
              .start = "<bos>",
              .turns = {"<start_of_turn>user\n{}<end_of_turn>\n",
                        "<start_of_turn>user\n{}<end_of_turn>\n",
                        "<start_of_turn>model\n{}<end_of_turn>\n",
                        "<start_of_turn>user\n{}<end_of_turn>\n"}},
    ChatStyle{.marker = "<|turn>",  // Gemma 4
              .start = "<bos>",
              .turns = {"<|turn>system\n{}<turn|>\n", "<|turn>user\n{}<turn|>\n",
                        "<|turn>model\n{}<turn|>\n", "<|turn>user\n{}<turn|>\n"}},
    ChatStyle{.marker = "[gMASK]",  // GLM
              .start = "[gMASK]<sop>",
              .turns = {"<|system|>\n{}", "<|user|>\n{}", "<|assistant|>\n{}",
                        "<|observation|>\n<tool_response>\n{}\n</tool_response>"}},
};

constexpr ChatStyle kPlain{
    .turns = {"System: {}\n\n", "User: {}\n\n", "Assistant: {}\n\n", "Tool: {}\n\n"}};

// A fine-tune often keeps its base model's markers as unused tokens, so the template decides first.
const ChatStyle* choose_style(const Tokenizer& tokenizer, std::string_view chat_template) {
  for (const ChatStyle& style : kStyles) {
    if (chat_template.find(style.marker) != std::string_view::npos) return &style;
  }
  for (const ChatStyle& style : kStyles) {
    if (tokenizer.find(style.marker)) return &style;
  }
  return &kPlain;
}

}  // namespace

ChatMarkup::ChatMarkup(const Tokenizer& tokenizer) {
  const auto& templates = tokenizer.vocabulary().chat_templates;
  const std::string source = templates.contains("default") ? templates.at("default") : "";
  style_ = choose_style(tokenizer, source);
  if (const auto match = Pattern(style_->default_system).find(source)) {
    default_system_ = source.substr(match->begin, match->end - match->begin);
  }
}

std::string ChatMarkup::render_turn(const Message& message) const {
  std::string body = message.content;
  for (const ToolCall& call : message.tool_calls) {
    if (!body.empty()) body += '\n';
    body += fmt::format(fmt::runtime(style_->tool_call), call.name, call.arguments);
  }
  return fmt::format(fmt::runtime(style_->turns[static_cast<std::size_t>(message.speaker)]), body);
}

std::string ChatMarkup::render(const std::vector<Message>& chat) const {
  if (chat.empty()) return {};
  std::string text(style_->start);
  if (chat.front().speaker != Speaker::System && !default_system_.empty()) {
    text += render_turn({.speaker = Speaker::System, .content = default_system_});
  }
  for (const Message& message : chat) text += render_turn(message);
  return text;
}

}  // namespace bitwright
