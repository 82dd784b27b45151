#include "round/work_folder.h"

#include <array>

#include "round/tensor_files.h"

namespace bitwright {

fs::path WorkFolder::path_of(Kept what, Role role) const {
  constexpr std::array kNames{"stream", "token-weights", "fold", "output-blocks", "hessian"};
  return folder_ / fmt::format("{}.{}", to_string(role), kNames.at(static_cast<int>(what)));
}

void WorkFolder::save(Kept what, Role role, const Tensor& tensor,
                      std::optional<at::ScalarType> type) const {
  write_tensor(path_of(what, role), tensor, type.value_or(tensor.scalar_type()));
}

bool WorkFolder::has(Kept what, Role role) const { return fs::exists(path_of(what, role)); }

Tensor WorkFolder::load(Kept what, Role role, at::IntArrayRef shape, at::ScalarType type) const {
  const MappedFile file(path_of(what, role));
  const Tensor bytes = at::empty({std::ssize(file.bytes())}, at::kByte);
  std::ranges::copy(file.bytes(), static_cast<std::byte*>(bytes.data_ptr()));
  return to_device(context_, bytes.view(type).view(shape));
}

Tensor WorkFolder::load_tokens(Kept what, Role role, at::IntArrayRef shape,
                               at::ScalarType type) const {
  Tensor tensor = token_zeros(context_, shape, type);
  read_tensor(path_of(what, role), tensor);
  return tensor;
}

void WorkFolder::remove(Kept what, Role role) const { fs::remove(path_of(what, role)); }

}  // namespace bitwright
