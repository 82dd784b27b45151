#include "text/chat.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/json.h"
#include "text/blanks.h"
#include "text/pattern.h"

namespace bitwright {

/// What surrounds and separates the definitions of tools.
struct ToolList {
  std::string_view before = "<tools>\n";
  std::string_view between = "\n";
  std::string_view after = "\n</tools>";
  bool follows_system_turn = false;  ///< Otherwise it ends that turn's text.
};

/// `turns`, `tool_call` and `reasoning` are format strings.
struct ChatStyle {
  std::string_view marker;  ///< The token by which the style is known.
  std::string_view start;
  std::array<std::string_view, 4> turns;  ///< By Speaker.
  std::string_view tool_call = "<tool_call>\n{{\"name\": \"{}\", \"arguments\": {}}}\n</tool_call>";
  std::string_view default_system;  ///< Finds, in a template, the prompt of a chat that has none.
  std::string_view reasoning = "<think>\n{}\n</think>\n\n";
  ToolList tools;
};

/// Calls as later models of a style write them. `call` and `argument` are format strings; with no
/// `argument`, the arguments are JSON.
struct CallDialect {
  std::string_view marker;  ///< The text by which a template shows it.
  std::string_view call;
  std::string_view argument;
};

namespace {

constexpr std::array kDialects{
    CallDialect{"<parameter=", "<tool_call>\n<function={}>\n{}</function>\n</tool_call>",
                "<parameter={}>\n{}\n</parameter>\n"},  // Qwen3.5 and Qwen3-Coder
    CallDialect{"</arg_key><arg_value>", "<tool_call>{}{}</tool_call>",
                "<arg_key>{}</arg_key><arg_value>{}</arg_value>"},  // GLM from 4.7
    CallDialect{"<arg_key>", "<tool_call>{}\n{}</tool_call>",
                "<arg_key>{}</arg_key>\n<arg_value>{}</arg_value>\n"},
    CallDialect{"[ARGS]", "[TOOL_CALLS]{}[ARGS]{}", ""},  // Mistral from 2025
};

constexpr std::array kStyles{
    ChatStyle{.marker = "<｜User｜>",  // DeepSeek, ahead of the models that it was distilled into
              .start = "<｜begin▁of▁sentence｜>",
              .turns = {"{}", "<｜User｜>{}", "<｜Assistant｜>{}<｜end▁of▁sentence｜>",
                        "<｜tool▁output▁begin｜>{}<｜tool▁output▁end｜>"},
              .tool_call = "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>{}<｜tool▁sep｜>{}"
                           "<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
              .reasoning = "<think>{}</think>",
              .tools = {"## Tools\n", "\n\n", ""}},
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
              .tool_call = R"({{"name": "{}", "parameters": {}}})",
              .tools = {"", "\n\n", ""}},
    ChatStyle{.marker = "<|start_of_role|>",  // Granite
              .turns = {"<|start_of_role|>system<|end_of_role|>{}<|end_of_text|>\n",
                        "<|start_of_role|>user<|end_of_role|>{}<|end_of_text|>\n",
                        "<|start_of_role|>assistant<|end_of_role|>{}<|end_of_text|>\n",
                        "<|start_of_role|>user<|end_of_role|>\n<tool_response>\n{}\n"
                        "</tool_response><|end_of_text|>\n"},
              .default_system = R"(default_system_message = '\K[^'\\]+(?='))"},
    ChatStyle{.marker = "[SYSTEM_PROMPT]",  // later Mistral models
              .start = "<s>",
              .turns = {"[SYSTEM_PROMPT]{}[/SYSTEM_PROMPT]", "[INST]{}[/INST]", "{}</s>",
                        "[TOOL_RESULTS]{}[/TOOL_RESULTS]"},
              .tool_call = R"([TOOL_CALLS][{{"name": "{}", "arguments": {}}}])",
              .reasoning = "[THINK]{}[/THINK]",
              .tools = {"[AVAILABLE_TOOLS][", ", ", "][/AVAILABLE_TOOLS]", true}},
    ChatStyle{.marker = "[INST]",  // Mistral and Llama 2
              .start = "<s>",
              .turns = {"{}\n\n", "[INST]{}[/INST]", "{}</s>", "[TOOL_RESULTS]{}[/TOOL_RESULTS]"},
              .tool_call = R"([TOOL_CALLS][{{"name": "{}", "arguments": {}}}])",
              .reasoning = "[THINK]{}[/THINK]",
              .tools = {"[AVAILABLE_TOOLS][", ", ", "][/AVAILABLE_TOOLS]", true}},
    ChatStyle{.marker = "<start_of_turn>",  // Gemma
              .start = "<bos>",
              .turns = {"<start_of_turn>user\n{}<end_of_turn>\n",
                        "<start_of_turn>user\n{}<end_of_turn>\n",
                        "<start_of_turn>model\n{}<end_of_turn>\n",
                        "<start_of_turn>user\n{}<end_of_turn>\n"}},
    ChatStyle{.marker = "<|turn>",  // Gemma 4
              .start = "<bos>",
              .turns = {"<|turn>system\n{}<turn|>\n", "<|turn>user\n{}<turn|>\n",
                        "<|turn>model\n{}<turn|>\n", "<|turn>user\n{}<turn|>\n"},
              .reasoning = "<|channel>thought\n{}\n<channel|>",
              .tools = {"<|tool>", "<tool|><|tool>", "<tool|>"}},
    ChatStyle{.marker = "[gMASK]",  // GLM
              .start = "[gMASK]<sop>",
              .turns = {"<|system|>\n{}", "<|user|>\n{}", "<|assistant|>\n{}",
                        "<|observation|>\n<tool_response>\n{}\n</tool_response>"},
              .reasoning = "<think>{}</think>\n"},
};

constexpr ChatStyle kPlain{
    .turns = {"System: {}\n\n", "User: {}\n\n", "Assistant: {}\n\n", "Tool: {}\n\n"}};

// The quoted strings of a template that end with <tools> and start with </tools>: what it tells
// the model about them.
constexpr std::string_view kBeforeTools =
    R"((["'])(?:\\n)*+\K(?:(?!\1)[^\\\n]|\\.)*+(?<=<tools>)(?=\1))";
constexpr std::string_view kAfterTools =
    R"((["'])\K\\n</tools>(?:(?!\1|<\|im_end\|>)[^\\\n]|\\.)*+)";

std::string find_in(std::string_view source, std::string_view pattern) {
  const auto match = Pattern(pattern).find(source);
  return match ? std::string(source.substr(match->begin, match->end - match->begin)) : "";
}

std::string unescaped(std::string_view quoted) {
  std::string text;
  for (std::size_t i = 0; i < quoted.size(); ++i) {
    const bool escape = quoted[i] == '\\' && i + 1 < quoted.size();
    if (escape) ++i;
    text += escape && quoted[i] == 'n' ? '\n' : quoted[i];
  }
  return text;
}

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

// A string is written bare, and any other value as JSON.
std::string spelled_out(const std::string& arguments, std::string_view format) {
  if (format.empty()) return arguments;
  Json values;
  try {
    values = parse_json(arguments, "");
  } catch (const InputError&) {
    return arguments;  // a model's own call may be malformed
  }
  if (!values.is_object()) return arguments;
  std::string text;
  for (const auto& [name, value] : values.items()) {
    text += fmt::format(fmt::runtime(format), name,
                        value.is_string() ? value.get<std::string>() : value.dump());
  }
  return text;
}

}  // namespace

ChatMarkup::ChatMarkup(const Tokenizer& tokenizer) {
  const auto& templates = tokenizer.vocabulary().chat_templates;
  const std::string source = templates.contains("default") ? templates.at("default") : "";
  style_ = choose_style(tokenizer, source);
  const auto* dialect = std::ranges::find_if(kDialects, [&](const CallDialect& each) {
    return source.find(each.marker) != std::string::npos;
  });
  if (dialect != kDialects.end()) dialect_ = dialect;
  default_system_ = find_in(source, style_->default_system);
  const std::string before = unescaped(find_in(source, kBeforeTools));
  const std::string after = unescaped(find_in(source, kAfterTools));
  const bool has_own = !before.empty() && !after.empty();
  before_tools_ = has_own ? before + '\n' : std::string(style_->tools.before);
  after_tools_ = has_own ? after : std::string(style_->tools.after);

  markers_ = {std::string(style_->start), default_system_, before_tools_, after_tools_};
  const auto add_markers = [&](std::string_view format) {
    markers_.emplace_back(format.substr(0, format.find("{}")));
    markers_.emplace_back(format.substr(format.find("{}") + 2));
  };
  std::ranges::for_each(style_->turns, add_markers);
  add_markers(style_->reasoning);
  std::erase_if(markers_, is_blank);
}

std::string ChatMarkup::render_turn(const Message& message) const {
  std::string body = message.content;
  for (const ToolCall& call : message.tool_calls) {
    if (!body.empty()) body += '\n';
    const CallDialect dialect =
        dialect_ != nullptr ? *dialect_ : CallDialect{.call = style_->tool_call};
    body += fmt::format(fmt::runtime(dialect.call), call.name,
                        spelled_out(call.arguments, dialect.argument));
  }
  if (!is_blank(message.reasoning)) {
    body.insert(0, fmt::format(fmt::runtime(style_->reasoning), strip(message.reasoning)));
  }
  return fmt::format(fmt::runtime(style_->turns[static_cast<std::size_t>(message.speaker)]), body);
}

std::string ChatMarkup::render_tools(const std::vector<std::string>& tools) const {
  if (tools.empty()) return {};
  return fmt::format("{}{}{}", before_tools_, fmt::join(tools, style_->tools.between),
                     after_tools_);
}

std::string ChatMarkup::render(std::vector<Message> chat,
                               const std::vector<std::string>& tools) const {
  if (chat.empty()) return {};
  Message system{.speaker = Speaker::System, .content = default_system_};
  const bool has_system = chat.front().speaker == Speaker::System;
  if (has_system) {
    system = std::move(chat.front());
    chat.erase(chat.begin());
  }
  const bool follows = style_->tools.follows_system_turn;
  if (!tools.empty() && !follows) {
    system.content += (system.content.empty() ? "" : "\n\n") + render_tools(tools);
  }
  std::string text(style_->start);
  if (has_system || !system.content.empty()) text += render_turn(system);
  if (follows) text += render_tools(tools);
  for (const Message& message : chat) text += render_turn(message);
  return text;
}

std::vector<std::string_view> ChatMarkup::words_of(std::string_view text) const {
  std::string is_markup(text.size(), 0);
  for (const std::string& marker : markers_) {
    for (auto at = text.find(marker); at != std::string::npos; at = text.find(marker, at + 1)) {
      is_markup.replace(at, marker.size(), marker.size(), 1);
    }
  }
  std::vector<std::string_view> words;
  for (std::size_t start = is_markup.find('\0'); start != std::string::npos;) {
    words.push_back(text.substr(start, is_markup.find(1, start) - start));
    start = is_markup.find('\0', start + words.back().size());
  }
  return words;
}

}  // namespace bitwright
