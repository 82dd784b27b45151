#pragma once

#include <string>
#include <vector>

#include "base/json.h"
#include "support/temp_dir.h"
#include "text/tokenizer.h"

namespace bitwright {

/// A tokenizer.json in which byte b has id b, followed by `specials`, so that ids read as text.
inline Json toy_spec(const std::vector<std::string>& specials = {}) {
  Json spec = Json::parse(R"({"added_tokens": [],
    "model": {"type": "BPE", "byte_fallback": true, "vocab": {}, "merges": []}})");
  for (int byte = 0; byte < 256; ++byte)
    spec["model"]["vocab"][fmt::format("<0x{:02X}>", byte)] = byte;
  for (const std::string& text : specials) {
    spec["added_tokens"].push_back({{"content", text}, {"special", true}});
  }
  return spec;
}

/// Makes the first special token of a toy_spec a BOS that is added.
inline Json adding_bos(Json spec) {
  spec["post_processor"] = Json::parse(R"({"type": "Sequence", "processors": [{"type": "ByteLevel"},
    {"type": "TemplateProcessing", "special_tokens": {"bos": {"ids": [256]}},
     "single": [{"SpecialToken": {"id": "bos"}}, {"Sequence": {"id": "A"}}]}]})");
  return spec;
}

/// `files` are written beside tokenizer.json.
inline Tokenizer load_tokenizer(const Json& spec,
                                const std::map<std::string, std::string>& files = {}) {
  const TempDir folder;
  write_json(folder / "tokenizer.json", spec);
  for (const auto& [name, content] : files) {
    fs::create_directories((folder / name).parent_path());
    write_text(folder / name, content);
  }
  return Tokenizer(folder.path());
}

/// The message with which `action` is refused.
std::string refusal(const auto& action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "(accepted)";
}

}  // namespace bitwright
