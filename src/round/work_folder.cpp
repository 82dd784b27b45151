#include "round/work_folder.h"

#include <array>

#include "base/error.h"
#include "round/tensor_files.h"

namespace bitwright {

fs::path WorkFolder::path_of(Kept what, Role role) const {
  constexpr std::array kNames{"stream", "output",        "token-weights",
                              "fold",   "output-blocks", "hessian"};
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

void WorkFolder::save_rows(Kept what, Role role, std::int64_t first, const Tensor& rows) const {
  const Tensor dense = to_host(rows);
  const std::int64_t offset = first * rows.size(1) * rows.element_size();
  RandomAccessFile(path_of(what, role), offset, RandomAccessFile::Old::Keep)
      .write(offset, {static_cast<const std::byte*>(dense.data_ptr()), dense.nbytes()});
}

Tensor WorkFolder::load_rows(Kept what, Role role, std::int64_t first, at::IntArrayRef shape,
                             at::ScalarType type) const {
  const MappedFile file(path_of(what, role));
  const Tensor rows = at::empty(shape, type);
  const std::size_t offset = first * rows.size(1) * rows.element_size();
  if (offset + rows.nbytes() > file.bytes().size())
    fail("{} is damaged; remove its folder", path_of(what, role).string());
  std::ranges::copy(file.bytes().subspan(offset, rows.nbytes()),
                    static_cast<std::byte*>(rows.data_ptr()));
  return to_device(context_, rows);
}

void WorkFolder::remove(Kept what, Role role) const { fs::remove(path_of(what, role)); }

}  // namespace bitwright
