#pragma once

#include <numeric>
#include <vector>

#include "base/files.h"

namespace bitwright {

/// The numbers of some rows of a matrix.
using Rows = std::span<const std::int64_t>;

inline std::vector<std::int64_t> rows_from(std::int64_t first, std::int64_t count) {
  std::vector<std::int64_t> rows(count);
  std::iota(rows.begin(), rows.end(), first);
  return rows;
}

/// An array with a fixed number of bytes for each row of a matrix, in a file. It starts as zeros.
class RowFile {
 public:
  RowFile(const fs::path& path, std::int64_t rows, std::int64_t row_bytes)
      : file_(path, rows * row_bytes, RandomAccessFile::Old::Keep), row_bytes_(row_bytes) {}

  void read(Rows rows, std::span<std::byte> bytes) const {
    for_each_run(rows, bytes, [&](std::int64_t at, auto run) { file_.read(at, run); });
  }

  void write(Rows rows, std::span<const std::byte> bytes) {
    for_each_run(rows, bytes, [&](std::int64_t at, auto run) { file_.write(at, run); });
  }

 private:
  void for_each_run(Rows rows, auto bytes, const auto& body) const {
    for (std::size_t first = 0, end = 1; first < rows.size(); first = end++) {
      while (end < rows.size() && rows[end] == rows[end - 1] + 1) ++end;
      body(rows[first] * row_bytes_, bytes.subspan(first * row_bytes_, (end - first) * row_bytes_));
    }
  }

  RandomAccessFile file_;
  std::int64_t row_bytes_;
};

}  // namespace bitwright
