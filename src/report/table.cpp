#include "report/table.h"

#include <fmt/format.h>

#include <algorithm>

namespace bitwright {

std::string format_table(const TextRows& rows) {
  std::vector<std::size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t column = 0; column + 1 < row.size(); ++column) {
      widths[column] = std::max(widths[column], row[column].size() + 2);
    }
  }
  std::string text;
  for (const auto& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      std::string cell = row[column];
      std::ranges::replace_if(cell, [](unsigned char c) { return c < ' '; }, '?');
      if (column + 1 < row.size()) cell.resize(widths[column], ' ');
      text += cell;
    }
    text += '\n';
  }
  return text;
}

std::string format_bytes(std::int64_t bytes) {
  const auto count = static_cast<double>(bytes);
  if (count < 1e6) return fmt::to_string(bytes);
  return count < 1e9 ? fmt::format("{} ({:.1f} MB)", bytes, count / 1e6)
                     : fmt::format("{} ({:.2f} GB)", bytes, count / 1e9);
}

}  // namespace bitwright
