#pragma once

#include "base/progress.h"
#include "text/tokenizer.h"

namespace bitwright::gguf {

/// llama.cpp puts a space before every run of text between added tokens, or before none, while a
/// SentencePiece-style tokenizer may do something in between. Returns the choice that suits the
/// model's chats, or its plain text if it has none, and retypes the tokens that would upset it.
bool choose_leading_space(Vocabulary& vocabulary, Progress& progress);

}  // namespace bitwright::gguf
