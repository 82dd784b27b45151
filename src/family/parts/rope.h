#pragma once

#include "source/config.h"
#include "source/rope.h"

namespace bitwright {

/// Reads `rope_theta` with `rope_scaling`, or `rope_parameters`, in transformers' order of
/// precedence. `context` is the model's, and stands in for an original context that is not given.
/// Without a `default_share`, only a proportional rope may leave channels unturned.
Rope read_rope(const Config& config, std::int64_t context, double default_theta,
               std::optional<double> default_share = {});

/// The object that holds those settings, if there is one.
std::optional<Config> rope_settings(const Config& config);

/// `mrope_section`, of a model whose pictures have three positions.
std::vector<std::int32_t> read_rope_sections(const Config& config,
                                             const std::vector<std::int64_t>& absent);

/// LongRoPE, from the object that holds its factors. `rope` has the base and the share that turns.
void read_long_rope(const Config& scaling, std::int64_t context, std::int64_t original_context,
                    std::int64_t head_dim, Rope& rope);

/// LongRoPE's magnitude, where the config gives none.
double long_rope_gain(double factor, std::int64_t original_context);

/// Reads `llama_4_scaling_beta` and the span that goes with it, both of which must be there.
void read_query_growth(const Config& config, Rope& rope);

}  // namespace bitwright
