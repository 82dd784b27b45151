#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer.h"

namespace bitwright {

enum class Speaker : std::uint8_t { System, User, Assistant, Tool };

enum class Turn : std::uint8_t { None, Prompt, Answer };

struct ToolCall {
  std::string name;
  std::string arguments;  ///< JSON text.
};

struct Message {
  Speaker speaker = Speaker::User;
  std::string content;
  std::vector<ToolCall> tool_calls;
  std::string reasoning;
};

struct CallForm;
struct ChatStyle;

/// Writes chats with a model's own markers. It approximates the chat template, which it never runs.
class ChatMarkup {
 public:
  explicit ChatMarkup(const Tokenizer& tokenizer);

  /// Starts with BOS where the model's chats do. `tools` are definitions, as JSON text.
  [[nodiscard]] std::string render(std::vector<Message> chat,
                                   const std::vector<std::string>& tools = {}) const;

  /// The stretches of a rendered chat, or of part of one, that lie between its markup.
  [[nodiscard]] std::vector<std::string_view> words_of(std::string_view text) const;

  /// Markup that opens or closes a turn, and what follows it.
  [[nodiscard]] std::vector<std::pair<std::string, Turn>> turn_markers() const;

 private:
  [[nodiscard]] std::string render_turn(const Message& message, std::string_view tool,
                                        bool is_last) const;
  [[nodiscard]] std::string render_tools(const std::vector<std::string>& tools) const;

  const ChatStyle* style_;
  const CallForm* calls_;
  std::string start_;
  std::string default_system_;
  std::string before_tools_;
  std::string after_tools_;
  std::vector<std::string> markers_;  ///< All the text that a chat has from its markup.
};

}  // namespace bitwright
