#pragma once

// What the Gemma families share: norms on both sides of each half of a layer, GELU, a scaled
// embedding, and windows with a rope of their own.

#include "family/parts/llama.h"
#include "target/gguf/projector_tensors.h"
#include "target/mlx/vision.h"

namespace bitwright {

/// What a family's config class in transformers assumes for an absent key.
struct GemmaDefaults {
  std::int64_t vocabulary = 0;
  std::int64_t layers = 0;
  std::int64_t window = 0;
  std::int64_t context = 131072;
  double full_rope_share = 1;  ///< below 1 for a proportional rope
};

/// `model.attention` is that of the layers that see everything.
struct Gemma {
  Architecture model;
  Attention sliding;
  std::vector<bool> slides;

  [[nodiscard]] const Attention& attention_in(int layer) const {
    return slides[layer] ? sliding : model.attention;
  }
};

Gemma read_gemma(const Config& config, const GemmaDefaults& defaults);

/// The rope of one type of layer, from `rope_parameters` or else from `settings`. Without a
/// `default_share`, only a proportional one may leave channels unturned.
Rope read_rope_of(const Config& config, std::string_view layer_type, Json settings,
                  std::int64_t context, std::optional<double> default_share = {});

/// Attention and an MLP, each with a norm after it.
Sublayers with_post_norms(Sublayer attention, Sublayer mlp);

/// Of the first layer with a window; the config's if there is none.
const Attention& sliding_attention(const Architecture& model);

/// The keys of the window's size and the cap on logits, and those of both ropes.
void add_window_and_cap(gguf::Keys& keys);
void add_two_ropes(gguf::Keys& keys);

/// For a graph with windows, whose rope it never scales.
gguf::Graph windowed_graph(std::string_view name, void (*describe)(gguf::Keys&),
                           const Architecture& model);

}  // namespace bitwright
