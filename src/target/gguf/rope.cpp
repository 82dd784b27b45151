#include "target/gguf/rope.h"

#include <fmt/format.h>

#include <cmath>

namespace bitwright::gguf {
namespace {

using Scaling = Rope::Scaling;

constexpr float kUnturned = 1e30F;

std::int64_t turned_width(const Architecture& model) {
  if (model.latent.rank > 0) return model.latent.rope_width;
  return model.rope.width(model.full_heads ? model.full_heads->width : model.head_dim);
}

bool needs_divisors(const Architecture& model) {
  // Gemma 4's graph requires them.
  if (model.rope.scaling == Scaling::Proportional || model.full_heads) return true;
  if (model.rope.scaling != Scaling::Yarn) return model.rope.scaling == Scaling::Llama3;
  Rope stock = model.rope;
  stock.beta_fast = 32;
  stock.beta_slow = 1;
  stock.truncate = true;
  const std::int64_t width = model.latent.rank > 0 ? model.latent.rope_width : model.head_dim;
  return rope_frequencies(stock, width) != rope_frequencies(model.rope, width);
}

// Under YaRN, llama.cpp multiplies latent attention's scores by the square of
// (the rope's magnitude) x (1 + this x ln(factor)).
float log_multiplier(const Architecture& model) {
  const double gain =
      std::sqrt(model.attention_scale * std::sqrt(static_cast<double>(model.head_dim)));
  return static_cast<float>((gain / model.rope.attention_factor - 1) / std::log(model.rope.factor));
}

}  // namespace

std::vector<float> rope_divisors(const Architecture& model) {
  if (!needs_divisors(model)) return {};
  const std::int64_t width = turned_width(model);
  const std::vector<double> plain = rope_frequencies({.theta = model.rope.theta}, width);
  Rope whole = model.rope;  // `width` is already the part that turns
  if (whole.scaling != Scaling::Proportional) whole.share = 1;
  const std::vector<double> scaled = rope_frequencies(whole, width);
  std::vector<float> divisors(plain.size());
  for (std::size_t i = 0; i < plain.size(); ++i) {
    divisors[i] = scaled[i] == 0 ? kUnturned : static_cast<float>(plain[i] / scaled[i]);
  }
  return divisors;
}

void add_rope(Metadata& metadata, std::string_view prefix, const Architecture& model) {
  const auto key = [&](std::string_view name) { return fmt::format("{}.rope.{}", prefix, name); };
  const Rope& rope = model.rope;
  metadata.add_count(key("dimension_count"), turned_width(model));
  metadata.add_real(key("freq_base"), rope.theta);

  if (model.window_rope) {
    metadata.add_count(key("dimension_count_swa"), model.head_dim);
    metadata.add_real(key("freq_base_swa"), model.window_rope->theta);
  }
  if (std::vector sections = rope.sections; !sections.empty()) {
    sections.push_back(0);
    metadata.add_list(key("dimension_sections"), sections);
  }

  double magnitude = rope.attention_factor;
  if (rope.scaling != Scaling::None && !needs_divisors(model)) {
    const bool yarn = rope.scaling == Scaling::Yarn;
    metadata.add_text(key("scaling.type"), yarn ? "yarn" : "linear");
    metadata.add_real(key("scaling.factor"), rope.factor);

    const float multiplier = model.latent.rank > 0 ? log_multiplier(model) : 0;
    if (multiplier != 0) {
      metadata.add_real(key("scaling.yarn_log_multiplier"), multiplier);
    } else if (yarn && rope.factor > 1) {
      // Without that key, llama.cpp applies YaRN's usual factor by itself, on top of attn_factor.
      magnitude /= 1 + 0.1 * std::log(rope.factor);
    }
  }
  if (rope.query_growth != 0 || (rope.scaling == Scaling::Yarn && !needs_divisors(model))) {
    metadata.add_count(key("scaling.original_context_length"), rope.original_context);
  }
  if (static_cast<float>(magnitude) != 1) metadata.add_real(key("scaling.attn_factor"), magnitude);

  // Ollama's own engine reads these instead. Two equal weights cancel YaRN's usual factor.
  if (prefix != "mistral3") return;
  metadata.add_real(key("scaling_beta"), rope.query_growth);
  if (rope.scaling == Scaling::Yarn && rope.attention_factor == 1) {
    metadata.add_real(key("scaling.mscale"), 1);
    metadata.add_real(key("scaling.mscale_all_dim"), 1);
  }
}

}  // namespace bitwright::gguf
