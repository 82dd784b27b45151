#pragma once

#include "base/windows.h"
#include "text/chat.h"

namespace bitwright {

/// A model is never asked to predict a prompt, but it must still read one well.
inline constexpr float kPromptWeight = 0.25F;

/// Gives the turns of the system, the user and tools that weight, and all other text 1.
void weigh_by_speaker(const Tokenizer& tokenizer, const ChatMarkup& markup, Windows& windows);

}  // namespace bitwright
