// An input is a JSON object with the contents of each file under its name.

#include "base/error.h"
#include "base/json.h"
#include "fuzz.h"
#include "text/tokenizer.h"

void bitwright::read_input(std::string_view input, const fs::path& folder) {
  const Json files = parse_json(input, "input");
  for (const char* name : {"tokenizer.json", "tokenizer_config.json", "config.json",
                           "generation_config.json", "special_tokens_map.json"}) {
    put(folder / name, files.contains(name) ? files[name].dump() : "{}");
  }
  const Tokenizer tokenizer(folder);
  const Vocabulary& vocabulary = tokenizer.vocabulary();
  std::vector<TokenId> ids = tokenizer.encode(" the <s> 123 e\u0301\u4e2d\n\n<|end|>thing's  ");
  ids.insert(ids.end(), vocabulary.stop_ids.begin(), vocabulary.stop_ids.end());
  for (const auto& id : {vocabulary.bos, vocabulary.eos, vocabulary.pad, vocabulary.unk}) {
    if (id) ids.push_back(*id);
  }
  for (const TokenId id : ids) {
    if (id < 0 || id >= std::ssize(vocabulary.tokens)) fail("id {} has no token", id);
  }
}
