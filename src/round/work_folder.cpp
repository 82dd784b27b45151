#include "round/work_folder.h"

#include <array>

namespace bitwright {

fs::path WorkFolder::path_of(Kept what, Role role) const {
  constexpr std::array kNames{"stream", "token-weights", "fold", "output-blocks", "hessian"};
  return folder_ / fmt::format("{}.{}", to_string(role), kNames.at(static_cast<int>(what)));
}

void WorkFolder::save(Kept what, Role role, const Tensor& tensor) const {
  const Tensor dense = tensor.contiguous();
  RandomAccessFile file(path_of(what, role), 0);
  file.write(0, {static_cast<const std::byte*>(dense.data_ptr()), dense.nbytes()});
}

bool WorkFolder::has(Kept what, Role role) const { return fs::exists(path_of(what, role)); }

Tensor WorkFolder::load(Kept what, Role role, at::IntArrayRef shape, at::ScalarType type) const {
  const MappedFile file(path_of(what, role));
  const Tensor bytes = at::empty({std::ssize(file.bytes())}, at::kByte);
  std::ranges::copy(file.bytes(), static_cast<std::byte*>(bytes.data_ptr()));
  return bytes.view(type).view(shape);
}

void WorkFolder::remove(Kept what, Role role) const { fs::remove(path_of(what, role)); }

}  // namespace bitwright
