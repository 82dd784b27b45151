#include "model/device.h"

namespace bitwright {

void edit_on_host(const Tensor& tensor, const std::function<void(const Tensor&)>& edit) {
  const Tensor copy = tensor.cpu();
  edit(copy);
  if (!tensor.is_cpu()) tensor.copy_(copy);
}

void add_other_ranks(const Ranks& ranks, const Tensor& tensor) {
  if (ranks.count() > 1) edit_on_host(tensor, [&](const Tensor& own) { ranks.sum(elements(own)); });
}

void take_from_leader(const Ranks& ranks, const Tensor& tensor) {
  if (ranks.count() > 1)
    edit_on_host(tensor, [&](const Tensor& own) { ranks.copy_from_leader(elements(own)); });
}

}  // namespace bitwright
