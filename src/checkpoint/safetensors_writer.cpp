#include "checkpoint/safetensors_writer.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/error.h"
#include "base/json.h"

namespace bitwright {
namespace {

struct Placement {
  const TensorLayout* tensor;
  std::int64_t begin;
  std::int64_t end;
};

std::vector<Placement> place(const std::vector<TensorLayout>& tensors) {
  std::vector<Placement> placements;
  placements.reserve(tensors.size());
  std::int64_t next = 0;
  for (const int width : {8, 4, 2, 1}) {
    for (const TensorLayout& tensor : tensors) {
      if (byte_width(tensor.dtype) != width) continue;
      const auto bytes = tensor_bytes(tensor.dtype, tensor.shape);
      if (!bytes) fail("tensor {} has an impossible shape", tensor.name);
      placements.push_back({&tensor, next, next + *bytes});
      next += *bytes;
    }
  }
  return placements;
}

// Everything before the data: the length, then the JSON, padded with spaces to a multiple of 8.
std::string header_bytes(const std::vector<Placement>& placements,
                         const SafetensorsMetadata& metadata) {
  Json header = Json::object();
  if (!metadata.empty()) header["__metadata__"] = metadata;
  for (const auto& [tensor, begin, end] : placements) {
    if (header.contains(tensor->name)) fail("tensor {} is listed twice", tensor->name);
    header[tensor->name] = {{"dtype", to_string(tensor->dtype)},
                            {"shape", tensor->shape},
                            {"data_offsets", {begin, end}}};
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const auto length = std::bit_cast<std::array<char, 8>>(std::uint64_t{text.size()});
  return std::string(length.data(), length.size()) + text;
}

}  // namespace

std::int64_t safetensors_bytes(const std::vector<TensorLayout>& tensors,
                               const SafetensorsMetadata& metadata) {
  const std::vector<Placement> placements = place(tensors);
  const std::int64_t data = placements.empty() ? 0 : placements.back().end;
  return std::ssize(header_bytes(placements, metadata)) + data;
}

SafetensorsWriter::SafetensorsWriter(const fs::path& path, const std::vector<TensorLayout>& tensors,
                                     const SafetensorsMetadata& metadata)
    : file_(path, safetensors_bytes(tensors, metadata), RandomAccessFile::Old::Keep) {
  const std::vector<Placement> placements = place(tensors);
  const std::string header = header_bytes(placements, metadata);
  file_.write(0, std::as_bytes(std::span(header)));
  for (const auto& [tensor, begin, end] : placements) {
    slots_[tensor->name] = {.start = std::ssize(header) + begin, .size = end - begin};
  }
}

void SafetensorsWriter::write(std::string_view name, std::int64_t offset,
                              std::span<const std::byte> bytes) {
  const auto found = slots_.find(name);
  if (found == slots_.end()) fail("tensor {} is not part of this file", name);
  Slot& slot = found->second;
  if (offset < 0 || std::ssize(bytes) > slot.size - offset) {
    fail("{} bytes at {} do not fit in the {} of tensor {}", bytes.size(), offset, slot.size, name);
  }
  file_.write(slot.start + offset, bytes);
  slot.written.emplace_back(offset, offset + std::ssize(bytes));
}

void SafetensorsWriter::adopt(std::string_view name) {
  Slot& slot = slots_.at(std::string(name));
  slot.written = {{0, slot.size}};
}

void SafetensorsWriter::finish() {
  for (auto& [name, slot] : slots_) {
    std::ranges::sort(slot.written);
    std::int64_t covered = 0;
    for (const auto& [begin, end] : slot.written) {
      if (begin <= covered) covered = std::max(covered, end);
    }
    if (covered < slot.size) fail("byte {} of tensor {} was never written", covered, name);
  }
  file_.sync();
}

}  // namespace bitwright
