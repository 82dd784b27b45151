#include "text/chat.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "base/json.h"
#include "text/blanks.h"
#include "text/chat_styles.h"
#include "text/pattern.h"

namespace bitwright {

namespace {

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

// A string is written bare, and any other value as JSON.
std::string spelled_out(const std::string& arguments, const CallForm& form) {
  if (form.argument.empty()) return arguments;
  Json values;
  try {
    values = parse_json(arguments, "");
  } catch (const InputError&) {
    return arguments;  // a model's own call may be malformed
  }
  if (!values.is_object()) return arguments;
  std::vector<std::string> parts;
  for (const auto& [name, value] : values.items()) {
    const bool differs = value.is_string() && !form.string_argument.empty();
    parts.push_back(fmt::format(fmt::runtime(differs ? form.string_argument : form.argument), name,
                                value.is_string() ? value.get<std::string>() : value.dump()));
  }
  return fmt::format("{}", fmt::join(parts, form.between));
}

}  // namespace

ChatMarkup::ChatMarkup(const Tokenizer& tokenizer) {
  const Vocabulary& vocabulary = tokenizer.vocabulary();
  const auto& templates = vocabulary.chat_templates;
  const std::string source = templates.contains("default") ? templates.at("default") : "";
  style_ = &choose_style(tokenizer, source);
  calls_ = &choose_calls(*style_, source);
  if (style_->after_bos && vocabulary.bos) start_ = vocabulary.tokens[*vocabulary.bos].text;
  start_ += style_->start;
  default_system_ = find_in(source, style_->default_system);
  const std::string before = unescaped(find_in(source, kBeforeTools));
  const std::string after = unescaped(find_in(source, kAfterTools));
  const bool has_own = !before.empty() && !after.empty();
  before_tools_ = has_own ? before + '\n' : std::string(style_->tools.before);
  after_tools_ = has_own ? after : std::string(style_->tools.after);

  markers_ = {start_, default_system_, before_tools_, after_tools_};
  markers_.emplace_back(style_->settings);
  markers_.emplace_back(style_->no_reasoning);
  const auto add_markers = [&](std::string_view format) {
    const std::string text = fmt::format(fmt::runtime(format), '\0', '\0');
    for (const auto part : std::views::split(text, '\0')) {
      markers_.emplace_back(part.begin(), part.end());
    }
  };
  std::ranges::for_each(style_->turns, add_markers);
  add_markers(style_->last_answer);
  add_markers(style_->reasoning);
  std::erase_if(markers_, is_blank);
}

std::string ChatMarkup::render_turn(const Message& message, std::string_view tool,
                                    bool is_last) const {
  const bool answers = message.speaker == Speaker::Assistant;
  const std::string_view format = answers && is_last && !style_->last_answer.empty()
                                      ? style_->last_answer
                                      : style_->turns[static_cast<std::size_t>(message.speaker)];
  const auto turn = [&](const std::string& body) {
    return fmt::format(fmt::runtime(format), body, tool);
  };
  std::string reasoning(answers ? style_->no_reasoning : "");
  if (!is_blank(message.reasoning)) {
    reasoning = fmt::format(fmt::runtime(style_->reasoning), strip(message.reasoning));
  }
  const bool apart = style_->parts_are_turns;
  std::string body = message.content;
  if (apart && (!body.empty() || message.tool_calls.empty())) body = turn(body);
  for (const ToolCall& call : message.tool_calls) {
    if (!apart && !body.empty()) body += '\n';
    body +=
        fmt::format(fmt::runtime(calls_->call), call.name, spelled_out(call.arguments, *calls_));
  }
  return apart ? reasoning + body : turn(reasoning + body);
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
  std::string text = start_;
  if (has_system || !system.content.empty()) text += render_turn(system, {}, false);
  if (follows) text += render_tools(tools);
  text += style_->settings;
  std::string_view tool = "tool";  // for results whose call is mere text
  for (const Message& message : chat) {
    text += render_turn(message, tool, &message == &chat.back());
    if (!message.tool_calls.empty()) tool = message.tool_calls.back().name;
  }
  return text;
}

std::vector<std::pair<std::string, Turn>> ChatMarkup::turn_markers() const {
  std::vector<std::pair<std::string, Turn>> markers;
  for (const Speaker speaker :
       {Speaker::System, Speaker::User, Speaker::Tool, Speaker::Assistant}) {
    const std::string_view format = style_->turns[static_cast<std::size_t>(speaker)];
    const std::string_view opening = strip(format.substr(0, format.find('{')));
    const std::string_view closing = strip(format.substr(format.rfind('}') + 1));
    if (!opening.empty())
      markers.emplace_back(opening, speaker == Speaker::Assistant ? Turn::Answer : Turn::Prompt);
    if (!closing.empty()) markers.emplace_back(closing, Turn::None);
  }
  return markers;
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
