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
  std::size_t tensor = 0;  ///< an index into Layout::tensors
  std::int64_t rows = 0;   ///< the role's own, as `place` counts them
  Place place;
};

/// The tensors of one file, in order and end to end.
struct Layout {
  std::vector<TensorRecord> tensors;
  std::map<Role, Placement> roles;
  std::map<std::size_t, std::vector<float>> constants;       ///< F32 tensors that no role supplies
  std::map<std::size_t, std::span<const std::byte>> copies;  ///< tensors of a mapped file

  /// Adds a tensor at the end, and returns its index.
  std::size_t append(std::string name, std::vector<std::int64_t> shape, const GgmlType& type);

  [[nodiscard]] std::int64_t data_bytes() const;
};

/// One file of a model, with the tensors from `first` on.
struct Shard {
  std::size_t first = 0;
  std::string header;
  std::int64_t data_bytes = 0;

  [[nodiscard]] std::int64_t bytes() const { return std::ssize(header) + data_bytes; }
};

/// Cuts a model into files of at most `shard_bytes` of tensors. A larger tensor has one to itself.
std::vector<Shard> shards_of(const Metadata& metadata, const Layout& layout,
                             std::int64_t shard_bytes);

/// Several shards are numbered after `path`. Headers are written last, so that an unfinished file
/// is not a GGUF file. `finish` ends by calling `afterwards`.
std::unique_ptr<Writer> make_writer(const fs::path& path, std::vector<Shard> shards, Layout layout,
                                    std::function<void()> afterwards);

}  // namespace bitwright::gguf
