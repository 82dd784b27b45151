#include "target/gguf/rope.h"

#include <cmath>

namespace bitwright::gguf {
namespace {

using Scaling = Rope::Scaling;

constexpr float kUnturned = 1e30F;

// The channels of a head that the rope applies to.
std::int64_t head_width(const Architecture& model) {
  const auto* latent = model.find<LatentAttention>();
  return latent != nullptr ? latent->rope_width : model.attention.width;
}

bool needs_divisors(const Graph& graph, const Architecture& model) {
  const Rope& rope = model.attention.rope;
  if (rope.scaling == Scaling::Proportional || graph.divisors == Divisors::Always) return true;
  if (rope.scaling != Scaling::Yarn) return rope.scaling == Scaling::Llama3;
  Rope stock = rope;
  if (!graph.yarn_betas) {
    stock.beta_fast = 32;
    stock.beta_slow = 1;
  }
  if (!graph.rounds_ramp) stock.truncate = true;
  return rope_frequencies(stock, head_width(model)) != rope_frequencies(rope, head_width(model));
}

}  // namespace

std::vector<float> rope_divisors(const Graph& graph, const Architecture& model) {
  if (!needs_divisors(graph, model)) return {};
  const Rope& rope = model.attention.rope;
  const std::vector<double> plain =
      rope_frequencies({.theta = rope.theta}, rope.width(head_width(model)));
  const std::vector<double> scaled = rope_frequencies(rope, head_width(model));
  std::vector<float> divisors(plain.size());
  for (std::size_t i = 0; i < plain.size(); ++i) {
    divisors[i] = scaled[i] == 0 ? kUnturned : static_cast<float>(plain[i] / scaled[i]);
  }
  return divisors;
}

void add_rope_base(Keys& keys) {
  const Rope& rope = keys.model.attention.rope;
  keys.count("rope.dimension_count", rope.width(head_width(keys.model)));
  keys.real("rope.freq_base", rope.theta);
}

void add_rope_scaling(Keys& keys, float log_multiplier, std::optional<double> gain) {
  const Rope& rope = keys.model.attention.rope;
  if (std::vector sections = rope.sections; !sections.empty()) {
    sections.push_back(0);
    keys.metadata.add_list(keys.name("rope.dimension_sections"), sections);
  }
  const bool by_keys = rope.scaling != Scaling::None && rope.scaling != Scaling::Long &&
                       !needs_divisors(keys.graph, keys.model);
  const bool yarn = by_keys && rope.scaling == Scaling::Yarn;
  double magnitude = rope.attention_factor;
  if (by_keys) {
    keys.metadata.add_text(keys.name("rope.scaling.type"), yarn ? "yarn" : "linear");
    keys.real("rope.scaling.factor", rope.factor);
    if (log_multiplier != 0) {
      keys.real("rope.scaling.yarn_log_multiplier", log_multiplier);
      magnitude = gain.value_or(magnitude);
    } else if (yarn) {
      // Without that key, llama.cpp applies YaRN's usual factor by itself, on top of attn_factor.
      magnitude /= yarn_gain(rope.factor, 1);
    }
  }
  if (yarn && keys.graph.yarn_betas) {
    keys.real("rope.scaling.yarn_beta_fast", rope.beta_fast);
    keys.real("rope.scaling.yarn_beta_slow", rope.beta_slow);
  }
  if (yarn && keys.graph.rounds_ramp && !rope.truncate) {
    keys.progress.warn(
        "llama.cpp rounds the ends of this model's YaRN ramp, as in any GGUF of it, so a few of "
        "its slow pairs turn faster than the source's");
  }
  if (yarn || rope.scaling == Scaling::Long || rope.query_growth != 0)
    keys.count("rope.scaling.original_context_length", rope.original_context);
  if (static_cast<float>(magnitude) != 1) keys.real("rope.scaling.attn_factor", magnitude);
}

void add_rope(Keys& keys) {
  add_rope_base(keys);
  add_rope_scaling(keys);
}

}  // namespace bitwright::gguf
