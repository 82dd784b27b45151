#pragma once

#include <string_view>

#include "text/tokenizer.h"
#include "text/tokenizer_spec.h"

namespace bitwright {

/// A tokenizer class of transformers. Each takes the tokens and merges from the files, and brings
/// its own way of preparing text and its own names for special tokens.
struct TokenizerClass {
  std::string_view name;
  TokenizerKind kind;
  void (*prepare)(Json& file, const Json& config);  ///< Rewrites tokenizer.json.
  std::string_view defaults;                        ///< For tokenizer_config.json, as JSON.
};

/// The class that the checkpoint names, or else that of its family; null if it is none of ours.
/// `config` is tokenizer_config.json, and `model` config.json.
const TokenizerClass* named_class(const Json& config, const Json& model, const TokenizerRule& rule);

/// The class with which AutoTokenizer loads it; null if that takes the files as they are.
const TokenizerClass* loading_class(const Json& config, const Json& model,
                                    const TokenizerRule& rule);

}  // namespace bitwright
