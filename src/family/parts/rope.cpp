#include "family/parts/rope.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace bitwright {
namespace {

double required(const Config& scaling, std::string_view key) {
  const auto value = scaling.positive(key);
  if (!value) scaling.reject(fmt::format("{} is missing", key));
  return *value;
}

double read_theta(const Config& config, const Config& scaling, double default_theta) {
  auto theta = scaling.positive("rope_theta");
  if (!theta) theta = config.positive("rope_theta");
  if (theta) {
    if (*theta <= 1) config.reject("rope_theta must be above 1");
    return *theta;
  }
  const auto hidden = config.object("rope_parameters");
  if (hidden && hidden->mentions("rope_theta")) {
    config.reject("rope_scaling hides the rope_theta in rope_parameters; merge the two objects");
  }
  config.warn(
      fmt::format("the config gives no rope_theta; using {}, as transformers does", default_theta));
  return default_theta;
}

void read_llama3(const Config& scaling, Rope& rope) {
  rope.scaling = Rope::Scaling::Llama3;
  rope.factor = required(scaling, "factor");
  rope.low_frequency_factor = required(scaling, "low_freq_factor");
  rope.high_frequency_factor = required(scaling, "high_freq_factor");
  if (rope.high_frequency_factor <= rope.low_frequency_factor) {
    scaling.reject("high_freq_factor must be above low_freq_factor");
  }
}

double read_mscale(const Config& scaling, std::string_view key) {
  const double weight = scaling.number(key).value_or(0);
  if (weight < 0) scaling.reject("mscale and mscale_all_dim must not be negative");
  return weight;
}

double yarn_attention_factor(const Config& scaling, const Rope& rope) {
  if (const auto given = scaling.positive("attention_factor")) return *given;
  const double own = read_mscale(scaling, "mscale");
  if (own == 0 || rope.mscale_all_dim == 0) return yarn_gain(rope.factor, 1);
  return yarn_gain(rope.factor, own) / yarn_gain(rope.factor, rope.mscale_all_dim);
}

void read_yarn(const Config& scaling, std::int64_t context, Rope& rope) {
  rope.scaling = Rope::Scaling::Yarn;
  rope.factor = scaling.positive("factor").value_or(static_cast<double>(context) /
                                                    static_cast<double>(rope.original_context));
  rope.beta_fast = scaling.positive("beta_fast").value_or(rope.beta_fast);
  rope.beta_slow = scaling.positive("beta_slow").value_or(rope.beta_slow);
  rope.truncate = scaling.flag("truncate").value_or(rope.truncate);
  rope.attention_factor = yarn_attention_factor(scaling, rope);
}

void read_scaling(const Config& config, const Config& scaling, std::int64_t context, Rope& rope) {
  if (scaling.mentions("full_attention") || scaling.mentions("sliding_attention")) {
    scaling.reject("rope that differs by layer type is not supported");
  }
  const std::string type =
      scaling.text("rope_type").value_or(scaling.text("type").value_or("default"));
  if (type == "default" || type == "mrope") return;
  if (type == "proportional" && scaling.number("factor").value_or(1) == 1) {
    rope.scaling = Rope::Scaling::Proportional;
    return;
  }
  if (type == "dynamic") {
    rope.dynamic_factor = required(scaling, "factor");
    return;
  }
  constexpr std::string_view kOriginal = "original_max_position_embeddings";
  rope.original_context =
      config.count(kOriginal).value_or(scaling.count(kOriginal).value_or(context));
  rope.mscale_all_dim = read_mscale(scaling, "mscale_all_dim");
  if (type == "linear") {
    rope.scaling = Rope::Scaling::Linear;
    rope.factor = required(scaling, "factor");
  } else if (type == "llama3") {
    read_llama3(scaling, rope);
  } else if (type == "yarn") {
    read_yarn(scaling, context, rope);
  } else {
    scaling.reject(fmt::format(
        "rope of type {:?} is not supported; default, linear, dynamic, llama3 and yarn are", type));
  }
}

}  // namespace

std::optional<Config> rope_settings(const Config& config) {
  const auto scaling = config.object("rope_scaling");
  return scaling ? scaling : config.object("rope_parameters");
}

Rope read_rope(const Config& config, std::int64_t context, double default_theta,
               std::optional<double> default_share) {
  const auto scaling = rope_settings(config);
  Rope rope{.share = default_share.value_or(1)};
  if (scaling) read_scaling(config, *scaling, context, rope);
  const bool partial = default_share || rope.scaling == Rope::Scaling::Proportional;
  for (const Config& place : {config, scaling.value_or(config)}) {
    rope.share = place.positive("partial_rotary_factor").value_or(rope.share);
    if (rope.share > 1 || (!partial && rope.share != 1)) {
      place.reject(fmt::format("a partial_rotary_factor of {} is not supported", rope.share));
    }
  }
  rope.theta = read_theta(config, scaling.value_or(config), default_theta);
  return rope;
}

std::vector<std::int32_t> read_rope_sections(const Config& config,
                                             const std::vector<std::int64_t>& absent) {
  const auto sections =
      rope_settings(config).value_or(config).counts("mrope_section").value_or(absent);
  if (sections.size() != 3) config.reject("mrope_section must have three entries");
  return {sections.begin(), sections.end()};
}

double long_rope_gain(double factor, std::int64_t original_context) {
  return factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(original_context));
}

void read_long_rope(const Config& scaling, std::int64_t context, std::int64_t original_context,
                    std::int64_t head_dim, Rope& rope) {
  const auto factors = [&](std::string_view key) {
    const auto values = scaling.numbers(key).value_or(std::vector<double>{});
    const std::int64_t pairs = rope.width(head_dim) / 2;
    if (std::ssize(values) != pairs || std::ranges::min(values) <= 0)
      scaling.reject(fmt::format("{} must be {} numbers above 0", key, pairs));
    return std::vector<float>(values.begin(), values.end());
  };
  rope.scaling = Rope::Scaling::Long;
  rope.original_context = original_context;
  rope.short_factors = factors("short_factor");
  rope.long_factors = factors("long_factor");
  rope.factor = scaling.positive("factor").value_or(static_cast<double>(context) /
                                                    static_cast<double>(original_context));
  rope.attention_factor =
      scaling.positive("attention_factor").value_or(long_rope_gain(rope.factor, original_context));
}

void read_query_growth(const Config& config, Rope& rope) {
  const auto settings = rope_settings(config);
  const auto growth = settings ? settings->number("llama_4_scaling_beta") : std::nullopt;
  const auto span = settings ? settings->count("original_max_position_embeddings") : std::nullopt;
  if (!growth || !span) {
    config.reject(
        "rope_parameters needs llama_4_scaling_beta and original_max_position_embeddings");
  }
  rope.query_growth = *growth;
  rope.original_context = *span;
}

}  // namespace bitwright
