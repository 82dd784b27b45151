#include "source/quantized_source.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/json.h"
#include "source/stored_matrix.h"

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
      "from, in FP8, BF16, F16 or F32",
      method, evidence);
}

bool declares_fp8(const Config& quantization) {
  const auto method = quantization.text("quant_method");
  if (method == "compressed-tensors") {
    const auto format = quantization.text("format");
    return (format == "float-quantized" || format == "naive-quantized") &&
           !quantization.object("transform_config");
  }
  return method == "fp8" || method == "fbgemm_fp8" ||
         (method == "modelopt" && quantization.text("quant_algo") == "FP8");
}

std::optional<Shape> read_block(const Config& place, std::string_view key) {
  const auto sizes = place.counts(key);
  if (!sizes) return std::nullopt;
  if (sizes->size() != 2 || std::ranges::min(*sizes) == 0) {
    place.reject(fmt::format("{} must be two sizes above 0", key));
  }
  return Shape{sizes->front(), sizes->back()};
}

// compressed-tensors gives each group of modules its own block.
std::optional<Shape> read_group_block(const Config& groups) {
  std::optional<Shape> common;
  for (const auto& entry : groups.json().items()) {
    const auto group = groups.object(entry.key());
    const auto weights = group ? group->object("weights") : std::nullopt;
    const auto block = weights ? read_block(*weights, "block_structure") : std::nullopt;
    if (block && common && block != common)
      groups.reject("FP8 blocks of two sizes are not supported");
    if (block) common = block;
  }
  return common;
}

// How much of an axis one scale covers, if `scales` of them lie along it.
std::optional<std::int64_t> span_of_scale(std::int64_t extent, std::int64_t scales,
                                          std::int64_t block) {
  for (const std::int64_t span : {extent, std::int64_t{1}, block}) {
    if (blocks_in(extent, span) == scales) return span;
  }
  return std::nullopt;
}

struct Declaration {
  std::string method;
  std::string_view key;
  bool rotates = false;  ///< which changes floats too
};

std::optional<Declaration> declared_quantization(const Config& config) {
  if (config.object("quantization")) return Declaration{"MLX", "quantization"};
  const auto quantization = config.object("quantization_config");
  if (!quantization || declares_fp8(*quantization) || quantization->text("quant_method") == "mxfp4")
    return std::nullopt;
  const bool early_bitsandbytes = quantization->mentions("load_in_8bit");
  return Declaration{quantization->text("quant_method")
                         .value_or(early_bitsandbytes ? "bitsandbytes" : "an unnamed method"),
                     "quantization_config", quantization->object("transform_config").has_value()};
}

bool is_plain(const StoredTensor& tensor) {
  if (tensor.name.ends_with("position_ids") || tensor.bytes.empty()) return true;
  return to_float_type(tensor.dtype) && !tensor.name.ends_with(".weight_scale") &&
         !tensor.name.ends_with(".scales");
}

}  // namespace

std::optional<Shape> read_fp8_block(const Config& config) {
  const auto quantization = config.object("quantization_config");
  if (!quantization || !declares_fp8(*quantization)) return std::nullopt;
  const auto groups = quantization->object("config_groups");
  return groups ? read_group_block(*groups) : read_block(*quantization, "weight_block_size");
}

// Both names hold multipliers, whatever the first suggests.
const StoredTensor* find_scales(const Checkpoint& checkpoint, const StoredTensor& weights) {
  const StoredTensor* scales = checkpoint.find(weights.name + "_scale_inv");
  return scales != nullptr ? scales : checkpoint.find(weights.name + "_scale");
}

std::optional<Shape> scaled_block(const StoredTensor& weights, const StoredTensor& scales,
                                  bool transposed, Shape block) {
  const Shape matrix{weights.shape[weights.shape.size() - 2], weights.shape.back()};
  if (scales.elements() == 1) return matrix;
  std::span<const std::int64_t> axes = scales.shape;
  if (weights.shape.size() == 3) {
    if (axes.front() != weights.shape.front()) return std::nullopt;
    axes = axes.subspan(1);
  }
  Shape grid{1, 1};
  if (axes.size() > 2) return std::nullopt;
  if (axes.size() == 2) grid = {axes.front(), axes.back()};
  if (axes.size() == 1) (transposed ? grid.cols : grid.rows) = axes.front();
  const auto rows = span_of_scale(matrix.rows, grid.rows, block.rows);
  const auto cols = span_of_scale(matrix.cols, grid.cols, block.cols);
  if (!rows || !cols) return std::nullopt;
  return Shape{*rows, *cols};
}

void check_source_quantization(std::span<const Config> configs, const Checkpoint& checkpoint) {
  for (const Config& config : configs) {
    const std::optional<Declaration> declared = declared_quantization(config);
    if (!declared) continue;
    if (declared->rotates || !std::ranges::all_of(checkpoint.tensors(), is_plain)) {
      refuse_quantized(declared->method, fmt::format("{} in config.json", declared->key));
    }
    config.warn(fmt::format(
        "ignored a stale {} in config.json: it names {}, but the weights are plain floats",
        declared->key, declared->method));
    break;
  }
  for (const StoredTensor& tensor : checkpoint.tensors()) {
    for (const auto& [suffix, method] : kSigns) {
      if (tensor.name.ends_with(suffix)) refuse_quantized(method, tensor.name);
    }
  }
}

}  // namespace bitwright
