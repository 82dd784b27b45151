#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "text/tokenizer.h"

namespace bitwright {

enum class Speaker : std::uint8_t { System, User, Assistant, Tool };

struct ToolCall {
  std::string name;
  std::string arguments;  ///< JSON text.
};

struct Message {
  Speaker speaker = Speaker::User;
  std::string content;
  std::vector<ToolCall> tool_calls;
};

struct ChatStyle;

/// Writes chats with a model's own markers. It approximates the chat template, which it never runs.
class ChatMarkup {
 public:
  explicit ChatMarkup(const Tokenizer& tokenizer);

  /// Starts with BOS where the model's chats do.
  [[nodiscard]] std::string render(const std::vector<Message>& chat) const;

 private:
  [[nodiscard]] std::string render_turn(const Message& message) const;

  const ChatStyle* style_;
  std::string default_system_;
};

}  // namespace bitwright
