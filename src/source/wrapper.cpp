#include "source/wrapper.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace bitwright {
namespace {

constexpr std::string_view kModel = "model.";

std::string_view from_module(std::string_view name) {
  return name.substr(name.starts_with(kModel) ? kModel.size() : 0);
}

std::string published_name(const Wrapper& wrapper, std::string_view stored) {
  std::string name(from_module(stored));
  const std::size_t parts = name.find('.') + 1;
  if (name.starts_with(wrapper.modules.front()) && !name.substr(parts).starts_with(wrapper.inner)) {
    name.insert(parts, wrapper.inner);
  }
  return name;
}

}  // namespace

bool is_in_tower(const Wrapper& wrapper, std::string_view name) {
  name = from_module(name);
  const std::size_t dot = name.find('.');
  return dot > 0 && dot != std::string_view::npos &&
         std::ranges::count(wrapper.modules, name.substr(0, dot)) > 0;
}

std::vector<float> TowerTensor::read() const {
  std::vector<float> values(stored->elements());
  load_floats(to_float_type(stored->dtype).value_or(FloatType::F32), stored->bytes, values);
  release_pages(stored->bytes);
  if (update.rank > 0) update.add_to(values, stored->elements() / stored->shape.front());
  const bool bound = values.size() == 1;
  const auto bad = std::ranges::find_if(
      values, [&](float value) { return bound ? std::isnan(value) : !std::isfinite(value); });
  if (bad != values.end()) {
    refuse("{} holds {} at index {}; the checkpoint is damaged", stored->name, *bad,
           bad - values.begin());
  }
  return values;
}

std::vector<TowerTensor> tower_tensors(const Wrapper& wrapper, const Checkpoint& checkpoint) {
  std::vector<TowerTensor> tensors;
  for (const StoredTensor& stored : checkpoint.tensors()) {
    if (!is_in_tower(wrapper, stored.name) || stored.bytes.empty() ||
        stored.name.ends_with("position_ids") || stored.name.ends_with("inv_freq")) {
      continue;
    }
    if (!to_float_type(stored.dtype)) {
      refuse("{} is {}, and a tower must be BF16, F16 or F32; --vision strip leaves it out",
             stored.name, to_string(stored.dtype));
    }
    tensors.push_back({published_name(wrapper, stored.name), &stored});
  }
  return tensors;
}

}  // namespace bitwright
