#include "text/tekken.h"

#include <absl/strings/escaping.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "base/error.h"
#include "text/bpe.h"
#include "text/pretokenizer.h"

namespace bitwright {
namespace {

// Files before version 7 do not list their special tokens.
constexpr auto kFirstSpecialTokens = std::to_array<std::string_view>({"<unk>",
                                                                      "<s>",
                                                                      "</s>",
                                                                      "[INST]",
                                                                      "[/INST]",
                                                                      "[AVAILABLE_TOOLS]",
                                                                      "[/AVAILABLE_TOOLS]",
                                                                      "[TOOL_RESULTS]",
                                                                      "[/TOOL_RESULTS]",
                                                                      "[TOOL_CALLS]",
                                                                      "[IMG]",
                                                                      "<pad>",
                                                                      "[IMG_BREAK]",
                                                                      "[IMG_END]",
                                                                      "[PREFIX]",
                                                                      "[MIDDLE]",
                                                                      "[SUFFIX]",
                                                                      "[SYSTEM_PROMPT]",
                                                                      "[/SYSTEM_PROMPT]",
                                                                      "[TOOL_CONTENT]"});

// The markup that mistral-common gives text and tools; `version` is set ahead of it.
constexpr std::string_view kChatTemplate = R"(
{%- macro words(content) -%}
  {%- if content is string -%}{{ content }}
  {%- elif content -%}
    {%- for part in content if part.type == 'text' -%}
      {{ '' if loop.first else '\n\n' }}{{ part.text }}
    {%- endfor -%}
  {%- endif -%}
{%- endmacro -%}
{%- macro json(value) -%}{{ value if value is string else value | tojson }}{%- endmacro -%}
{%- set chat = namespace(system='', first=-1, last=-1) -%}
{%- for message in messages -%}
  {%- if message.role == 'user' -%}
    {%- if chat.first < 0 -%}{%- set chat.first = loop.index0 -%}{%- endif -%}
    {%- set chat.last = loop.index0 -%}
  {%- elif message.role == 'system' and version < 7 -%}
    {%- set chat.system = chat.system + words(message.content) + '\n\n' -%}
  {%- endif -%}
{%- endfor -%}
{{ bos_token }}
{%- for message in messages -%}
  {%- if message.role == 'system' and version >= 7 -%}
    [SYSTEM_PROMPT]{{ words(message.content) }}[/SYSTEM_PROMPT]
  {%- elif message.role == 'user' -%}
    {%- if tools and loop.index0 == (chat.first if version >= 13 else chat.last) -%}
      [AVAILABLE_TOOLS]{{ tools | tojson }}[/AVAILABLE_TOOLS]
    {%- endif -%}
    [INST]{{ chat.system if loop.index0 == chat.last else '' }}{{ words(message.content) }}[/INST]
  {%- elif message.role == 'assistant' -%}
    {{ words(message.content) }}
    {%- for call in message.tool_calls or [] -%}
      {%- if version >= 11 -%}
        [TOOL_CALLS]{{ call.function.name }}
        {%- if version < 13 and call.id -%}[CALL_ID]{{ call.id }}{%- endif -%}
        [ARGS]{{ json(call.function.arguments) }}
      {%- else -%}
        {{ '[TOOL_CALLS][' if loop.first else ', ' }}{"name": {{ call.function.name | tojson -}}
        , "arguments": {{ json(call.function.arguments) }}
        {%- if call.id -%}, "id": {{ call.id | tojson }}{%- endif -%}
        }{{ ']' if loop.last else '' }}
      {%- endif -%}
    {%- endfor -%}
    {{ eos_token }}
  {%- elif message.role == 'tool' -%}
    [TOOL_RESULTS]
    {%- if version >= 13 -%}{{ words(message.content) }}
    {%- elif version >= 7 -%}{{ message.tool_call_id }}[TOOL_CONTENT]{{ words(message.content) }}
    {%- else -%}
      {"content": {{ words(message.content) | tojson }}, "call_id": "{{ message.tool_call_id }}"}
    {%- endif -%}
    [/TOOL_RESULTS]
  {%- endif -%}
{%- endfor -%})";

std::vector<std::string> special_tokens(const Json& tekken, std::size_t count) {
  std::vector<std::string> texts(count);
  const Json listed = value_or(tekken, "special_tokens", Json());
  for (std::size_t id = 0; id < count; ++id) {
    const bool usual = listed.is_null() && id < kFirstSpecialTokens.size();
    texts[id] = usual ? std::string(kFirstSpecialTokens[id]) : fmt::format("<SPECIAL_{}>", id);
  }
  for (const Json& token : listed) {
    const std::size_t id = token.at("rank");
    if (id >= count) refuse("tekken.json has {} special tokens, but one of rank {}", count, id);
    texts[id] = token.at("token_str");
  }
  return texts;
}

// The file may list more tokens than the model uses.
std::vector<std::string> ordinary_tokens(const Json& tekken, std::size_t count) {
  std::vector<std::string> texts;
  for (const Json& token : tekken.at("vocab")) {
    if (texts.size() == count) break;
    std::string bytes;
    if (!absl::Base64Unescape(token.at("token_bytes").get<std::string>(), &bytes) ||
        bytes.empty()) {
      refuse("tekken.json is malformed: its token of rank {} is not in Base64", texts.size());
    }
    texts.push_back(spell_bytes(bytes));
  }
  return texts;
}

int version_of(const Json& config) {
  const std::string name = config.at("version");
  int version = 0;
  if (name.starts_with('v')) std::from_chars(name.data() + 1, name.data() + name.size(), version);
  if (version <= 0) refuse("tekken.json is malformed: its version is {:?}, not one like v7", name);
  return version;
}

}  // namespace

TokenizerSpec read_tekken(const fs::path& path) {
  Json tekken = read_json(path);
  const Json config = tekken.at("config");
  const std::int64_t size = config.at("default_vocab_size");
  const std::int64_t specials = config.at("default_num_special_tokens");
  if (specials < 0 || specials > size || size > kMaxTokens) {
    refuse("{} counts {} special tokens among {}; there may be up to {} in all", path.string(),
           specials, size, kMaxTokens);
  }
  const std::vector<std::string> special = special_tokens(tekken, specials);
  const std::vector<std::string> ordinary = ordinary_tokens(tekken, size - specials);
  tekken = Json();  // the largest thing held

  TokenizerSpec spec;
  Json& model = spec.file["model"];
  model = {{"ignore_merges", true}, {"vocab", Json::object()}};
  model["merges"] = merges_of_ranked(ordinary);
  for (std::size_t rank = 0; rank < ordinary.size(); ++rank) {
    model["vocab"][ordinary[rank]] = special.size() + rank;
  }
  for (std::size_t id = 0; id < special.size(); ++id) {
    model["vocab"][special[id]] = id;
    spec.file["added_tokens"].push_back({{"id", id}, {"content", special[id]}, {"special", true}});
  }
  spec.file["pre_tokenizer"] = byte_level_step(config.at("pattern").get<std::string>(), false);
  spec.config = {{"bos_token", "<s>"},
                 {"eos_token", "</s>"},
                 {"unk_token", "<unk>"},
                 {"pad_token", "<pad>"},
                 {"chat_template",
                  fmt::format("{{%- set version = {} -%}}{}", version_of(config), kChatTemplate)}};
  return spec;
}

}  // namespace bitwright
