#include "family/quantized_source.h"

#include <array>

#include "base/error.h"

namespace bitwright {
namespace {

struct Sign {
  std::string_view suffix;
  std::string_view method;
};

constexpr std::array kSigns{
    Sign{".qweight", "GPTQ or AWQ"}, Sign{".absmax", "bitsandbytes"},
    Sign{".SCB", "bitsandbytes"},    Sign{".weight_packed", "compressed-tensors"},
    Sign{".biases", "MLX"},
};

[[noreturn]] void refuse_quantized(std::string_view method, std::string_view evidence) {
  refuse(
      "the source is already quantized with {} (see {}); start from the model that it was made "
      "from, in BF16, F16 or F32",
      method, evidence);
}

}  // namespace

void check_unquantized(const Config& config) {
  if (config.object("quantization")) refuse_quantized("MLX", "quantization in config.json");
  if (const auto quantization = config.object("quantization_config")) {
    const bool early_bitsandbytes = quantization->mentions("load_in_8bit");
    refuse_quantized(quantization->text("quant_method")
                         .value_or(early_bitsandbytes ? "bitsandbytes" : "an unnamed method"),
                     "quantization_config in config.json");
  }
}

void check_unquantized(const Checkpoint& checkpoint) {
  for (const StoredTensor& tensor : checkpoint.tensors()) {
    if (tensor.dtype == Dtype::F8_E4M3 || tensor.dtype == Dtype::F8_E5M2) {
      refuse_quantized("FP8", tensor.name);
    }
    for (const auto& [suffix, method] : kSigns) {
      if (tensor.name.ends_with(suffix)) refuse_quantized(method, tensor.name);
    }
  }
}

}  // namespace bitwright
