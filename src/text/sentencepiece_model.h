#pragma once

#include "text/tokenizer_spec.h"

namespace bitwright {

/// Reads SentencePiece's tokenizer.model, which must be BPE. `config` is tokenizer_config.json,
/// which may rename pieces. With `pieces_as_added`, user-defined pieces are added tokens, as the
/// classes of transformers have them; without, they are cut out after the leading space is put in.
TokenizerSpec read_sentencepiece_model(const fs::path& path, const Json& config,
                                       bool pieces_as_added);

}  // namespace bitwright
