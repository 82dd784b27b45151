#include "text/tokenizer_class.h"

#include <algorithm>
#include <array>

#include "text/split_patterns.h"

namespace bitwright {
namespace {

void prepare_pieces(Json& file, const Json& normalizer, const Json& pre_tokenizer) {
  file["normalizer"] = normalizer;
  file["pre_tokenizer"] = pre_tokenizer;
  file["model"].update({{"byte_fallback", true}, {"fuse_unk", true}, {"ignore_merges", false}});
}

void prepare_code_llama(Json& file, const Json& config) {
  const bool space = value_or(config, "add_prefix_space", true);
  prepare_pieces(file, Json(), metaspace_step(space ? "first" : "never"));
}

void prepare_llama(Json& file, const Json& config) {
  prepare_code_llama(file, config);
  if (value_or(config, "add_prefix_space", true) && value_or(config, "legacy", false)) {
    file["pre_tokenizer"] = metaspace_step("always");
  }
}

void prepare_gemma(Json& file, const Json& /*config*/) {
  prepare_pieces(file, mark_spaces_step(), Json());
}

template <const std::string_view& kPattern>
void prepare_qwen(Json& file, const Json& config) {
  file["normalizer"] = {{"type", "NFC"}};
  file["pre_tokenizer"] = byte_level_step(kPattern, value_or(config, "add_prefix_space", false));
  file["model"]["ignore_merges"] = false;
}

// Many models name this class for a tokenizer.json that splits otherwise than GPT-2 (SmolLM2 cuts
// out digits). transformers 5 loses that, but they were trained with it, so it stays.
void prepare_gpt2(Json& file, const Json& config) {
  Json& step = file["pre_tokenizer"];
  if (step.is_null() || step.at("type") == "ByteLevel") {
    step = byte_level_step("", value_or(config, "add_prefix_space", false));
  }
}

constexpr std::string_view kQwenDefaults =
    R"({"eos_token": "<|endoftext|>", "unk_token": "<|endoftext|>", "pad_token": "<|endoftext|>"})";

using enum TokenizerKind;
constexpr auto kClasses = std::to_array<TokenizerClass>({
    {"LlamaTokenizer", SentencePiece, prepare_llama,
     R"({"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"})"},
    {"CodeLlamaTokenizer", SentencePiece, prepare_code_llama,
     R"({"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "prefix_token": "\u2581<PRE>",
         "middle_token": "\u2581<MID>", "suffix_token": "\u2581<SUF>", "eot_token": "\u2581<EOT>"})"},
    {"GemmaTokenizer", SentencePiece, prepare_gemma,
     R"({"bos_token": "<bos>", "eos_token": "<eos>", "unk_token": "<unk>", "pad_token": "<pad>",
         "mask_token": "<mask>"})"},
    {"Qwen2Tokenizer", ByteLevel, prepare_qwen<kQwen2Pattern>, kQwenDefaults},
    {"Qwen3_5Tokenizer", ByteLevel, prepare_qwen<kQwen35Pattern>, kQwenDefaults},
    {"GPT2Tokenizer", ByteLevel, prepare_gpt2,
     R"({"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>", "unk_token": "<|endoftext|>"})"},
});

const TokenizerClass* find_class(std::string_view name) {
  if (name.ends_with("Fast")) name.remove_suffix(4);
  const auto* found = std::ranges::find(kClasses, name, &TokenizerClass::name);
  return found == kClasses.end() ? nullptr : found;
}

}  // namespace

const TokenizerClass* named_class(const Json& config, const Json& model,
                                  const TokenizerRule& rule) {
  const Json name =
      value_or(config, "tokenizer_class", value_or(model, "tokenizer_class", rule.usual_class));
  return find_class(name.get<std::string>());
}

const TokenizerClass* loading_class(const Json& config, const Json& model,
                                    const TokenizerRule& rule) {
  return rule.overrides ? find_class(rule.usual_class) : named_class(config, model, rule);
}

}  // namespace bitwright
