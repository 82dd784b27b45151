#include "family/decoder.h"
#include "family/rope.h"

namespace bitwright {

// Mistral, with queries that grow beyond the original context.
Blueprint ministral3_blueprint(const Config& config) {
  const auto rope = rope_settings(config);
  const auto growth = rope ? rope->number("llama_4_scaling_beta") : std::nullopt;
  const auto original = rope ? rope->count("original_max_position_embeddings") : std::nullopt;
  if (!growth || !original) {
    config.reject(
        "rope_parameters needs llama_4_scaling_beta and original_max_position_embeddings");
  }
  Architecture model = read_decoder(config, {.vocabulary = 131072,
                                             .intermediate = 14336,
                                             .context = 262144,
                                             .kv_heads = 8,
                                             .head_dim = 128,
                                             .layers = 34,
                                             .norm_epsilon = 1e-5});
  model.rope.query_growth = *growth;
  model.rope.original_context = *original;
  model.windows.assign(model.layers, config.count("sliding_window").value_or(0));
  return uniform_decoder(model, {attention_modules(false, false), mlp_modules(false)});
}

}  // namespace bitwright
