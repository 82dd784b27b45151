#pragma once

#include <array>
#include <string_view>

#include "text/tokenizer.h"

namespace bitwright {

/// What surrounds and separates the definitions of tools.
struct ToolList {
  std::string_view before = "<tools>\n";
  std::string_view between = "\n";
  std::string_view after = "\n</tools>";
  bool follows_system_turn = false;  ///< Otherwise it ends that turn's text.
};

/// Format strings, each of a name and what it is given. With no `argument`, arguments are JSON.
struct CallForm {
  std::string_view call = "<tool_call>\n{{\"name\": \"{}\", \"arguments\": {}}}\n</tool_call>";
  std::string_view argument;
  std::string_view string_argument;  ///< Where it differs from `argument`.
  std::string_view between;          ///< Separates arguments.
};

/// `turns`, `last_answer` and `reasoning` are format strings. In a turn, {1} is the tool last
/// called.
struct ChatStyle {
  std::string_view marker;  ///< The token by which the style is known.
  std::string_view also;    ///< If set, it is known only by a template that has this text too.
  bool after_bos = false;   ///< The tokenizer's BOS comes before `start`.
  std::string_view start;
  std::array<std::string_view, 4> turns;  ///< By Speaker.
  std::string_view last_answer;           ///< The assistant's turn, if it differs at a chat's end.
  std::string_view settings;              ///< Follows the system turn and tools, or their place.
  CallForm calls;
  std::string_view default_system;  ///< Finds, in a template, the prompt of a chat that has none.
  std::string_view reasoning = "<think>\n{}\n</think>\n\n";
  std::string_view no_reasoning;  ///< Starts an answer that has none.
  bool parts_are_turns = false;   ///< Reasoning precedes the assistant's turn, and calls follow it.
  ToolList tools;
};

/// `source` is the chat template, or empty. An unknown model gets plain "User:" and "Assistant:".
const ChatStyle& choose_style(const Tokenizer& tokenizer, std::string_view source);

const CallForm& choose_calls(const ChatStyle& style, std::string_view source);

}  // namespace bitwright
