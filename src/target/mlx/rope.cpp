#include "target/mlx/rope.h"

#include <cmath>

#include "base/json.h"
#include "target/mlx/config.h"

namespace bitwright::mlx {
namespace {

// mlx-lm ignores attention_factor, and multiplies by gain(mscale) / gain(mscale_all_dim) instead,
// where gain(x) = 1 + 0.1 x ln(factor).
Json yarn_scaling(const Rope& rope) {
  require(rope.truncate, "its yarn ignores truncate = false");
  require(rope.factor > 1 || rope.attention_factor == 1,
          "its yarn has no attention_factor unless factor is above 1");
  Json scaling{{"rope_type", "yarn"},
               {"factor", rope.factor},
               {"original_max_position_embeddings", rope.original_context},
               {"beta_fast", rope.beta_fast},
               {"beta_slow", rope.beta_slow},
               {"attention_factor", rope.attention_factor}};
  if (rope.factor > 1) {
    const double slope = 0.1 * std::log(rope.factor);
    scaling["mscale"] = (rope.attention_factor * (1 + slope * rope.mscale_all_dim) - 1) / slope;
    if (rope.mscale_all_dim != 0) scaling["mscale_all_dim"] = rope.mscale_all_dim;
  }
  return scaling;
}

}  // namespace

Json rope_scaling(const Rope& rope) {
  switch (rope.scaling) {
    case Rope::Scaling::None: break;
    case Rope::Scaling::Linear: return {{"rope_type", "linear"}, {"factor", rope.factor}};
    case Rope::Scaling::Llama3:
      return {{"rope_type", "llama3"},
              {"factor", rope.factor},
              {"original_max_position_embeddings", rope.original_context},
              {"low_freq_factor", rope.low_frequency_factor},
              {"high_freq_factor", rope.high_frequency_factor}};
    case Rope::Scaling::Yarn: return yarn_scaling(rope);
    case Rope::Scaling::Long:  // mlx-lm always takes the long factors, so it is given the short
                               // ones
      return {{"type", "longrope"},
              {"short_factor", rope.short_factors},
              {"long_factor", rope.short_factors}};
    case Rope::Scaling::Proportional:
      return {{"rope_type", "proportional"}, {"partial_rotary_factor", rope.share}};
  }
  return nullptr;
}

Json rope_parameters(const Rope& rope) {
  Json parameters = rope_scaling(rope);
  if (parameters.is_null()) parameters["rope_type"] = "default";
  parameters["rope_theta"] = rope.theta;
  if (rope.sections.empty()) return parameters;
  parameters.update({{"type", parameters["rope_type"]},
                     {"partial_rotary_factor", rope.share},
                     {"mrope_section", rope.sections},
                     {"mrope_interleaved", true}});
  return parameters;
}

}  // namespace bitwright::mlx
