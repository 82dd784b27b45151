#include "round/tensor_files.h"

#include <fmt/format.h>

#include "base/error.h"
#include "source/role_json.h"

namespace bitwright {
namespace {

std::span<std::byte> bytes_of(const Tensor& dense) {
  return {static_cast<std::byte*>(dense.data_ptr()), dense.nbytes()};
}

}  // namespace

void write_tensor(const fs::path& path, const Tensor& tensor, at::ScalarType type) {
  RandomAccessFile file(path, 0);
  std::int64_t offset = 0;
  for_each_stretch(tensor, [&](const Tensor& rows, std::int64_t) {
    const Tensor dense = to_host(rows.to(type));
    file.write(offset, bytes_of(dense));
    offset += std::ssize(bytes_of(dense));
  });
}

void read_tensor(const fs::path& path, const Tensor& tensor) {
  const MappedFile file(path);
  if (file.bytes().size() != tensor.nbytes())
    fail("{} is damaged; remove its folder", path.string());
  std::span rest = file.bytes();
  for_each_stretch(tensor, [&](const Tensor& rows, std::int64_t) {
    const Tensor staged = rows.is_cpu() ? rows : at::empty(rows.sizes(), rows.scalar_type());
    std::ranges::copy(rest.first(rows.nbytes()), bytes_of(staged).begin());
    rows.copy_(staged);
    release_pages(rest.first(rows.nbytes()));
    rest = rest.subspan(rows.nbytes());
  });
}

Json save_tokens(const Tensor& tensor, const fs::path& folder, const std::string& name) {
  if (!tensor.defined()) return nullptr;
  write_tensor(folder / name, tensor, tensor.scalar_type());
  return {{"file", name}, {"sizes", tensor.sizes().vec()}, {"type", tensor.scalar_type()}};
}

Tensor restore_tokens(const Context& context, const Json& entry, const fs::path& folder) {
  if (entry.is_null()) return {};
  Tensor tensor = token_zeros(context, entry.at("sizes").get<std::vector<std::int64_t>>(),
                              entry.at("type").get<at::ScalarType>());
  read_tensor(folder / entry.at("file").get<std::string>(), tensor);
  return tensor;
}

Json save_stream(const Stream& stream, const fs::path& folder, const std::string& name) {
  std::map<Role, Json> sides;
  for (const auto& [key, side] : stream.sides) {
    sides[key] = save_tokens(side, folder, fmt::format("{}.{}", name, to_string(key)));
  }
  return {{"values", save_tokens(stream.values, folder, name)}, {"sides", sides}};
}

Stream restore_stream(const Context& context, const Json& entry, const fs::path& folder) {
  Stream stream{.values = restore_tokens(context, entry.at("values"), folder)};
  for (const Json& side : entry.at("sides")) {
    stream.sides[side.at(0).get<Role>()] = restore_tokens(context, side.at(1), folder);
  }
  return stream;
}

}  // namespace bitwright
