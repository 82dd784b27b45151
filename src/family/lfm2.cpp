#include "family/parts/lfm.h"

namespace bitwright {
namespace {

std::int64_t read_width(const Config& config, std::int64_t intermediate) {
  const std::int64_t given = config.count("block_ff_dim").value_or(intermediate);
  if (!config.flag("block_auto_adjust_ff_dim").value_or(true)) return given;
  const std::int64_t two_thirds = 2 * given / 3;
  const double width =
      config.positive("block_ffn_dim_multiplier").value_or(1) * static_cast<double>(two_thirds);
  if (width < 1 || width > kMaxConfigCount)
    config.reject("block_ffn_dim_multiplier leaves no usable width");
  const std::int64_t step = config.count("block_multiple_of").value_or(256);
  return (static_cast<std::int64_t>(width) + step - 1) / step * step;
}

Blueprint read(const Config& config) {
  Architecture model = read_lfm(config, /*hidden=*/2560, /*intermediate=*/12288);
  model.mlp.width = read_width(config, model.mlp.width);
  return lfm_decoder(config, model, /*dense_layers=*/model.layers);
}

std::vector<gguf::Graph> graphs(const Source& source) {
  return {lfm_graph("lfm2", source.architecture())};
}

void spell_out(const Architecture& model, Json& config) {
  config.erase("tie_embedding");
  config.update({{"block_dim", model.hidden},
                 {"conv_dim", model.hidden},
                 {"block_ff_dim", model.mlp.width},
                 {"intermediate_size", model.mlp.width},
                 {"block_auto_adjust_ff_dim", false},
                 {"block_ffn_dim_multiplier", 1.0},
                 {"block_multiple_of", 256}});
}

constexpr Formats kFormats{.gguf = graphs, .mlx = {configure_lfm}, .spell_out = spell_out};

}  // namespace

extern constexpr Family kLfm2{"LFM2, LFM2.5", "lfm2", read, nullptr, &kFormats};

}  // namespace bitwright
