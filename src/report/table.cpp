#include "report/table.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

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
      std::string cell = printable(row[column]);
      if (column + 1 < row.size()) cell.resize(widths[column], ' ');
      text += cell;
    }
    text += '\n';
  }
  return text;
}

std::string format_bytes(std::int64_t bytes) {
  return bytes < 1'000'000 ? fmt::to_string(bytes)
                           : fmt::format("{} ({})", bytes, short_bytes(bytes));
}

std::string short_bytes(std::int64_t bytes) {
  const auto count = static_cast<double>(bytes);
  return count < 1e9 ? fmt::format("{:.1f} MB", count / 1e6)
                     : fmt::format("{:.2f} GB", count / 1e9);
}

std::string figure(std::optional<double> value) {
  return value ? fmt::format("{:.4g}", *value) : "-";
}

std::string percent(std::optional<double> share) {
  return share ? fmt::format("{:.1f}%", 100 * *share) : "-";
}

std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 0x7F; }, '?');
  return text;
}

std::string shell_word(const std::string& word) {
  const auto is_safe = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("@%+=:,./_-").find(c) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_safe)) return word;
  std::string quoted = "'";
  for (const char c : printable(word)) quoted += c == '\'' ? R"('\'')" : std::string(1, c);
  return quoted + "'";
}

}  // namespace bitwright
