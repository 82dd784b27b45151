#include "family/experts.h"

#include <fmt/format.h>

namespace bitwright {

Experts read_experts(const Config& config, int layers, std::int64_t width,
                     ExpertDefaults defaults) {
  std::int64_t count = defaults.count;
  for (const char* key : {"n_routed_experts", "num_local_experts", "num_experts"}) {
    count = config.count(key).value_or(count);
  }
  if (count > kMaxExperts) {
    config.reject(fmt::format("a layer has {} experts, and the limit is {}", count, kMaxExperts));
  }
  const std::int64_t used = config.count("num_experts_per_tok").value_or(defaults.used);
  if (used > count) {
    config.reject(
        fmt::format("num_experts_per_tok is {}, but a layer has {} experts", used, count));
  }
  return {.count = static_cast<int>(count),
          .used = static_cast<int>(used),
          .width = width,
          .in_layer = std::vector<bool>(layers, true)};
}

Modules sparse_mlp_modules(const Architecture& model, int layer) {
  if (!model.experts.replace_mlp(layer)) return mlp_modules(false);
  if (model.experts.shared_width > 0) return mlp_modules(false, "mlp.shared_experts");
  return {mlp_norm_module()};
}

}  // namespace bitwright
