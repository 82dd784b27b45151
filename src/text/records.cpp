#include "text/records.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "base/error.h"
#include "base/letters.h"
#include "text/blanks.h"
#include "text/unicode.h"

namespace bitwright {
namespace {

using Keys = std::span<const std::string_view>;
using Chat = std::vector<Message>;

template <class... Names>
constexpr auto keys(Names... names) {
  return std::array<std::string_view, sizeof...(Names)>{names...};
}

// Of a row.
constexpr auto kTurns = keys("messages", "conversations", "conversation");
constexpr auto kText = keys("text");
constexpr auto kRendered = keys("rendered_chat");
constexpr auto kQuestion = keys("instruction", "prompt", "question", "input", "context");
constexpr auto kAnswer = keys("output", "completion", "response", "answer");
constexpr auto kSystem = keys("system", "system_prompt");
constexpr auto kTools = keys("tools", "functions");

// Of a turn, or of a part of one.
constexpr auto kRole = keys("role", "from");
constexpr auto kWords = keys("content", "value", "text", "parts");
constexpr auto kReasoning = keys("reasoning_content", "reasoning", "thinking");
constexpr auto kCalls = keys("tool_calls", "function_call");
constexpr auto kArguments = keys("arguments", "input");

// The order in which a tool's definition is usually written, which parsing has lost.
constexpr auto kToolOrder =
    keys("type", "function", "name", "description", "parameters", "properties", "required");

// Any other name, such as "human" or a character's, is a user.
constexpr std::array<std::pair<std::string_view, Speaker>, 11> kSpeakers{{
    {"system", Speaker::System},
    {"developer", Speaker::System},
    {"assistant", Speaker::Assistant},
    {"gpt", Speaker::Assistant},
    {"model", Speaker::Assistant},
    {"bot", Speaker::Assistant},
    {"function_call", Speaker::Assistant},
    {"tool", Speaker::Tool},
    {"function", Speaker::Tool},
    {"ipython", Speaker::Tool},
    {"observation", Speaker::Tool},
}};

bool same_name(std::string_view a, std::string_view b) {
  return strip(a).size() == strip(b).size() && lowercase(strip(a)) == lowercase(strip(b));
}

bool is_among(std::string_view name, Keys names) {
  return std::ranges::any_of(names, [&](std::string_view key) { return same_name(name, key); });
}

bool has_key(const Json& object, Keys names) {
  if (!object.is_object()) return false;
  for (const auto& item : object.items()) {
    if (is_among(item.key(), names)) return true;
  }
  return false;
}

// pandas writes a missing value as NaN.
bool is_missing(const Json& value) {
  if (value.is_string()) return value.get_ref<const std::string&>().empty();
  return value.empty() || (value.is_number_float() && std::isnan(value.get<double>()));
}

// Under the first of `names` that has a value; null if none has.
const Json& field(const Json& object, Keys names) {
  static const Json none;
  if (!object.is_object()) return none;
  for (const std::string_view name : names) {
    for (auto item = object.begin(); item != object.end(); ++item) {
      if (same_name(item.key(), name) && !is_missing(*item)) return *item;
    }
  }
  return none;
}

std::string keys_of(const Json& object) {
  std::vector<std::string> names;
  for (const auto& item : object.items()) names.push_back(fmt::format("{:.40?}", item.key()));
  return fmt::format("{:.300}", fmt::to_string(fmt::join(names, ", ")));
}

std::string dump(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

// On one line with a space after each comma and colon, as chat templates write it. A table gives
// every object the keys of all, so null members are left out.
std::string template_json(const Json& value, Keys order = {}) {
  if (!value.is_structured()) return dump(value);
  std::vector<std::pair<std::ptrdiff_t, std::string>> members;
  for (const auto& item : value.items()) {
    const std::string text = template_json(item.value(), order);
    if (value.is_array()) {
      members.emplace_back(0, text);
    } else if (!item.value().is_null()) {
      members.emplace_back(std::ranges::find(order, item.key()) - order.begin(),
                           dump(item.key()) + ": " + text);
    }
  }
  std::ranges::stable_sort(members, {}, [](const auto& member) { return member.first; });
  std::string inner;
  for (const auto& [rank, text] : members) inner += (inner.empty() ? "" : ", ") + text;
  return value.is_object() ? "{" + inner + "}" : "[" + inner + "]";
}

std::string as_text(const Json& value) {
  if (value.is_null()) return {};
  return value.is_string() ? value.get<std::string>() : template_json(value);
}

// A table's cell holds a list as JSON text.
Json unpacked(const Json& value) {
  if (!value.is_string()) return value;
  const std::string_view text = strip(value.get_ref<const std::string&>());
  if (!text.starts_with('[') && !text.starts_with('{')) return value;
  try {
    return parse_json(text, "");
  } catch (const InputError&) {
    return value;
  }
}

Json as_list(const Json& value) {
  Json list = unpacked(value);
  return list.is_array() || list.is_null() ? list : Json::array({std::move(list)});
}

bool has_message(const Json& turn) {
  return has_key(turn, kWords) || has_key(turn, kCalls) || has_key(turn, kReasoning);
}

bool is_chat(const Json& value) {
  return value.is_array() && !value.empty() && has_key(unpacked(value.front()), kRole);
}

// Null unless `value` is a chat. Text that is JSON may speak of roles too, as data.
Json turns_in(const Json& value) {
  Json turns = unpacked(value);
  const bool is_data = value.is_string() && is_chat(turns) && !has_message(unpacked(turns.front()));
  return is_chat(turns) && !is_data ? turns : Json();
}

// By default pandas writes one object of columns, each keyed by the numbers of its rows.
void check_not_by_columns(const Json& record, std::string_view place) {
  const auto is_column = [](const Json& value) {
    if (!value.is_object() || value.empty()) return false;
    return value.begin().key().find_first_not_of("0123456789") == std::string::npos;
  };
  if (!std::ranges::all_of(record, is_column)) return;
  refuse(R"({} is a table by columns; save it by rows, in pandas with orient="records")", place);
}

void add_line(std::string& text, const std::string& more) {
  if (!text.empty() && !more.empty()) text += '\n';
  text += more;
}

ToolCall read_call(const Json& entry) {
  const Json& inner = field(entry, keys("function"));
  const Json& call = inner.is_null() ? entry : inner;
  const Json& arguments = field(call, kArguments);
  return {.name = as_text(field(call, keys("name"))),
          .arguments = arguments.is_null() ? "{}" : as_text(arguments)};
}

// Content is text or a list of parts, which may be words, thoughts or calls. An image has no text.
void add_content(const Json& content, Message& message) {
  if (!content.is_array()) return add_line(message.content, as_text(content));
  for (const Json& part : content) {
    if (field(part, keys("type")) == "tool_use") message.tool_calls.push_back(read_call(part));
    add_line(message.reasoning, as_text(field(part, kReasoning)));
    add_content(part.is_object() ? field(part, kWords) : part, message);
  }
}

Message read_message(const Json& turn, std::string_view place) {
  const Json& role = field(turn, kRole);
  if (!role.is_string()) refuse(R"({} has a turn with no "role" or "from")", place);
  if (!has_message(turn) && turn.size() > 1) {
    refuse(R"({} has a turn with no "content", "value" or "text", only {})", place, keys_of(turn));
  }
  Message message{.reasoning = as_text(field(turn, kReasoning))};
  add_content(field(turn, kWords), message);
  for (const auto& [known, speaker] : kSpeakers) {
    if (same_name(role.get_ref<const std::string&>(), known)) message.speaker = speaker;
  }
  for (const Json& call : as_list(field(turn, kCalls))) {
    message.tool_calls.push_back(read_call(call));
  }
  return message;
}

void add_turns(const Json& turns, std::string_view place, Chat& chat) {
  if (!turns.is_array() && !turns.is_null()) {
    refuse("{} needs its turns as a JSON list, not as {:.60}", place, dump(turns));
  }
  for (const Json& turn : turns) chat.push_back(read_message(unpacked(turn), place));
}

// Alpaca's instruction and input make one turn. A prompt or a completion may itself be turns.
Chat read_exchange(const Json& record, std::string_view place) {
  Chat chat;
  const auto add = [&](Speaker speaker, const Json& value) {
    if (const Json turns = turns_in(value); !turns.is_null()) return add_turns(turns, place, chat);
    if (value.is_null()) return;
    if (chat.empty() || chat.back().speaker != speaker) chat.push_back({.speaker = speaker});
    add_content(value, chat.back());
  };
  for (const std::string_view key : kQuestion) add(Speaker::User, field(record, keys(key)));
  add(Speaker::Assistant, field(record, kAnswer));
  return chat;
}

Document render(Chat chat, const Json& record, const ChatMarkup& markup) {
  const bool is_empty = std::ranges::all_of(chat, [](const Message& message) {
    return is_blank(message.content) && is_blank(message.reasoning) && message.tool_calls.empty();
  });
  if (is_empty) return {};
  const std::string system = as_text(field(record, kSystem));
  if (!is_blank(system) && chat.front().speaker != Speaker::System) {
    chat.insert(chat.begin(), {.speaker = Speaker::System, .content = system});
  }
  std::vector<std::string> tools;
  for (const Json& tool : as_list(field(record, kTools))) {
    const Json definition = unpacked(tool);
    tools.push_back(definition.is_string() ? as_text(definition)
                                           : template_json(definition, kToolOrder));
  }
  return {.text = markup.render(std::move(chat), tools), .is_chat = true};
}

// A column's value is a chat or text.
Document read_value(const Json& value, const Json& record, std::string_view place,
                    const ChatMarkup& markup) {
  if (const Json turns = turns_in(value); !turns.is_null()) {
    Chat chat;
    add_turns(turns, place, chat);
    return render(std::move(chat), record, markup);
  }
  Message words;
  add_content(value, words);
  return {.text = std::move(words.content)};
}

Document read_object(const Json& record, std::string_view place, std::string_view column,
                     const ChatMarkup& markup) {
  check_not_by_columns(record, place);
  if (const Json& chat = field(record, kRendered); chat.is_string())
    return {.text = chat.get<std::string>(), .is_chat = true};
  if (!column.empty()) {
    if (!has_key(record, keys(column))) {
      refuse("{} has no {:?}; give --column one of {}", place, column, keys_of(record));
    }
    return read_value(field(record, keys(column)), record, place, markup);
  }
  const bool is_exchange = has_key(record, kQuestion) && has_key(record, kAnswer);
  if (!is_exchange && !has_key(record, kTurns) && !has_key(record, kText) &&
      !has_key(record, kRendered)) {
    refuse(
        R"({} has no "text", "messages", or "prompt" with "completion"; give --column one of {})",
        place, keys_of(record));
  }
  Chat chat;
  const Json& text = field(record, kText);
  const Json turns = unpacked(field(record, kTurns));
  if (turns.is_array() || (!turns.is_null() && text.is_null())) {
    add_turns(turns, place, chat);
  } else if (!text.is_null()) {
    return read_value(text, record, place, markup);
  } else if (is_exchange) {
    chat = read_exchange(record, place);
  }
  return render(std::move(chat), record, markup);
}

}  // namespace

bool is_text_column(std::string_view name, std::string_view column) {
  if (is_among(name, kSystem) || is_among(name, kTools) || is_among(name, kRendered)) return true;
  if (!column.empty()) return same_name(name, column);
  return is_among(name, kTurns) || is_among(name, kText) || is_among(name, kQuestion) ||
         is_among(name, kAnswer);
}

Document read_record(const Json& record, std::string_view place, std::string_view column,
                     const ChatMarkup& markup) {
  if (is_missing(record)) return {};
  if (!record.is_object() && !record.is_string() && !is_chat(record)) {
    refuse("{} is not a string, an object or a list of turns; one JSON array must be named .json",
           place);
  }
  Document document = record.is_object() ? read_object(record, place, column, markup)
                                         : read_value(record, Json(), place, markup);
  if (valid_utf8_length(document.text) < document.text.size()) {
    refuse("{} is not UTF-8; save the file with UTF-8 text", place);
  }
  return document;
}

}  // namespace bitwright
