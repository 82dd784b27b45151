#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "target/gguf/graph.h"
#include "target/gguf/header.h"
#include "target/target.h"

namespace bitwright::gguf {

/// Where the rows of one role go.
struct Placement {
  std::size_t tensor = 0;      ///< an index into Layout::tensors
  std::int64_t first_row = 0;  ///< in that tensor
  std::int64_t rows = 1;
  RowOrder order;
};

/// The tensors of one file, in order and end to end.
struct Layout {
  std::vector<TensorRecord> tensors;
  std::map<Role, Placement> roles;
  std::map<std::size_t, std::vector<float>> constants;  ///< F32 tensors that no role supplies

  /// Adds a tensor at the end, and returns its index.
  std::size_t append(std::string name, std::vector<std::int64_t> shape, const GgmlType& type);

  [[nodiscard]] std::int64_t data_bytes() const;
};

/// The header is written last, so that an unfinished file is not a GGUF file. `finish` ends by
/// calling `afterwards`.
std::unique_ptr<Writer> make_writer(const fs::path& path, const Metadata& metadata, Layout layout,
                                    std::function<void()> afterwards);

}  // namespace bitwright::gguf
