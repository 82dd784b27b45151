#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "checkpoint/safetensors.h"

namespace bitwright {

struct TensorLayout {
  std::string name;
  Dtype dtype = Dtype::F32;
  std::vector<std::int64_t> shape;
};

/// The exact size of the file that SafetensorsWriter makes from the same arguments.
std::int64_t safetensors_bytes(const std::vector<TensorLayout>& tensors,
                               const SafetensorsMetadata& metadata = {});

/// Streams tensors into one file, from one thread. They are stored in the order given, except that
/// wider types come first, which aligns every tensor without the gaps that the format forbids.
class SafetensorsWriter {
 public:
  SafetensorsWriter(const fs::path& path, const std::vector<TensorLayout>& tensors,
                    const SafetensorsMetadata& metadata = {});

  /// Writes part of a tensor, `offset` bytes into it. Parts may come in any order.
  void write(std::string_view name, std::int64_t offset, std::span<const std::byte> bytes);

  /// Counts a tensor as written, because the file already held it.
  void adopt(std::string_view name);

  void sync() { file_.sync(); }

  /// Flushes. Fails, naming the tensor, if any byte was not written.
  void finish();

 private:
  struct Slot {
    std::int64_t start = 0;  ///< in the file
    std::int64_t size = 0;
    std::vector<std::pair<std::int64_t, std::int64_t>> written;  ///< [begin, end) in the tensor
  };

  std::map<std::string, Slot, std::less<>> slots_;
  RandomAccessFile file_;
};

}  // namespace bitwright
