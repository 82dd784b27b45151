// Prints the registry as JSON.

#include <iostream>

#include "base/json.h"
#include "family/registry.h"
#include "target/formats.h"

int main() try {
  using bitwright::Json;
  Json all = Json::array();
  for (const bitwright::Family* family : bitwright::families()) {
    const bitwright::Formats& formats = *family->formats;
    const char* mlx_lm = family->wrapper != nullptr ? "mlx-lm, mlx-vlm" : "mlx-lm";
    all.push_back({{"title", family->title},
                   {"decoder", family->name},
                   {"wrapper", family->wrapper != nullptr ? family->wrapper->name : ""},
                   {"gguf", formats.gguf != nullptr || family->read == nullptr},
                   {"mlx", formats.mlx.needs_vlm || family->read == nullptr ? "mlx-vlm" : mlx_lm},
                   {"compressed-tensors", formats.not_served.empty()}});
  }
  std::cout << all.dump() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
