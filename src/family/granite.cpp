#include "family/parts/granite.h"

namespace bitwright {
namespace {

Blueprint read(const Config& config) {
  return plain_decoder(read_granite(config), read_biases(config, /*has_mlp_bias=*/true));
}

constexpr Formats kFormats{
    .tokenizer = kGraniteTokenizer, .gguf = granite_graphs, .mlx = {configure_granite}};

}  // namespace

extern constexpr Family kGranite{"Granite 3", "granite", read, nullptr, &kFormats};

}  // namespace bitwright
