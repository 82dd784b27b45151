#include "target/gguf/rope.h"

#include <fmt/format.h>

#include <cmath>

namespace bitwright::gguf {
namespace {

using Scaling = Rope::Scaling;

bool needs_divisors(const Architecture& model) {
  if (model.rope.scaling != Scaling::Yarn) return model.rope.scaling == Scaling::Llama3;
  Rope stock = model.rope;
  stock.beta_fast = 32;
  stock.beta_slow = 1;
  stock.truncate = true;
  return rope_frequencies(stock, model.head_dim) != rope_frequencies(model.rope, model.head_dim);
}

}  // namespace

std::vector<float> rope_divisors(const Architecture& model) {
  if (!needs_divisors(model)) return {};
  const std::vector<double> plain = rope_frequencies({.theta = model.rope.theta}, model.head_dim);
  const std::vector<double> scaled = rope_frequencies(model.rope, model.head_dim);
  std::vector<float> divisors(plain.size());
  for (std::size_t i = 0; i < plain.size(); ++i) {
    divisors[i] = static_cast<float>(plain[i] / scaled[i]);
  }
  return divisors;
}

void add_rope(Metadata& metadata, std::string_view prefix, const Architecture& model) {
  const auto key = [&](std::string_view name) { return fmt::format("{}.rope.{}", prefix, name); };
  const Rope& rope = model.rope;
  metadata.add_count(key("dimension_count"), model.head_dim);
  metadata.add_real(key("freq_base"), rope.theta);

  double magnitude = rope.attention_factor;
  if (rope.scaling != Scaling::None && !needs_divisors(model)) {
    const bool yarn = rope.scaling == Scaling::Yarn;
    metadata.add_text(key("scaling.type"), yarn ? "yarn" : "linear");
    metadata.add_real(key("scaling.factor"), rope.factor);
    if (yarn) metadata.add_count(key("scaling.original_context_length"), rope.original_context);
    // llama.cpp applies YaRN's usual factor by itself, and multiplies it by the key.
    if (yarn && rope.factor > 1) magnitude /= 1 + 0.1 * std::log(rope.factor);
  }
  if (static_cast<float>(magnitude) != 1) metadata.add_real(key("scaling.attn_factor"), magnitude);
}

}  // namespace bitwright::gguf
