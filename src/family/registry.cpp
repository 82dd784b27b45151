#include "family/registry.h"

#include <fmt/ranges.h>

#include <array>
#include <set>

#include "base/json.h"
#include "target/formats.h"

namespace bitwright {

#define FAMILY(name) extern const Family name;
#include "family/families.inc"
#undef FAMILY

namespace {

constexpr std::array kFamilies{
#define FAMILY(name) &(name),
#include "family/families.inc"  // NOLINT(readability-duplicate-include)
#undef FAMILY
};

const Family* find_decoder(std::string_view model_type) {
  for (const Family* family : kFamilies) {
    if (family->read != nullptr && family->name == model_type) return family;
  }
  return nullptr;
}

const Family* find_wrapper(std::string_view model_type) {
  for (const Family* family : kFamilies) {
    if (family->wrapper != nullptr && family->wrapper->name == model_type) return family;
  }
  return nullptr;
}

// A decoder's own type, such as gemma3_text, is listed under that of its vision model.
std::string refusal_of(std::string_view model_type) {
  std::set<std::string_view> names;
  for (const Family* family : kFamilies)
    names.insert(family->wrapper != nullptr ? family->wrapper->name : family->name);
  return fmt::format(
      "model_type {:?} is not supported; the supported ones are {}. Any other that llama.cpp runs "
      "takes two commands: `convert_hf_to_gguf.py MODEL --outtype bf16 --outfile model.gguf`, and "
      "then `bitwright quantize model.gguf`",
      model_type, fmt::join(names, ", "));
}

}  // namespace

std::span<const Family* const> families() { return kFamilies; }

// A flattened config may keep its wrapper's type, and a text_config may have none.
Identity identify(const Config& whole) {
  const std::optional<Config> nested = whole.object("text_config");
  const std::optional<std::string> outer_type = whole.text("model_type");
  const bool has_own = nested && nested->mentions("model_type");
  std::optional<std::string> type = has_own ? nested->text("model_type") : outer_type;
  if (!type) whole.reject("model_type is missing");
  if (const Family* same = find_wrapper(*type)) type = same->wrapper->decoder_type;

  Identity identity{.decoder = find_decoder(*type)};
  if (nested && outer_type) {
    identity.outer = find_wrapper(*outer_type);
    if (identity.outer == nullptr && type != outer_type)
      identity.stranger = refusal_of(*outer_type);
  }
  if (const Family* flat = find_wrapper(outer_type.value_or(""));
      flat != nullptr && flat->wrapper->may_be_flat && whole.object("vision_config"))
    identity.outer = flat;
  if (identity.decoder == nullptr)
    whole.reject(identity.stranger.empty() ? refusal_of(*type) : identity.stranger);
  return identity;
}

Tokenizer open_tokenizer(const fs::path& folder) {
  const fs::path file = folder / "config.json";
  std::vector<std::string> warnings;
  const Json config = fs::exists(file) ? read_json(file) : Json::object();
  const std::string type = Config(config, file.string(), warnings).text("model_type").value_or("");
  const Family* family = find_wrapper(type) != nullptr ? find_wrapper(type) : find_decoder(type);
  return Tokenizer(folder, family != nullptr ? family->formats->tokenizer : TokenizerRule{});
}

}  // namespace bitwright
