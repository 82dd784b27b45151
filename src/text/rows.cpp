#include "text/rows.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "text/blanks.h"
#include "text/tables.h"
#include "text/text_stream.h"

namespace bitwright {
namespace {

constexpr std::size_t kNone = std::string_view::npos;
constexpr int kMaxTitleLines = 16;
constexpr std::string_view kSeparators = ",\t;|";
constexpr char kNoSeparator = '\x01';

// False if nothing else is left.
bool skip_blanks(TextStream& stream) {
  while (is_blank(stream.held())) {
    stream.drop(kNone);
    if (!stream.read_more()) return false;
  }
  stream.drop(stream.held().find_first_not_of(kBlanks));
  return true;
}

// Reads on until `find_end` gives an offset in what is held. Failing that, gives all that is left.
std::string_view read_until(TextStream& stream, const auto& find_end) {
  std::size_t end = find_end(stream.held());
  while (end == kNone && stream.read_more()) end = find_end(stream.held());
  return stream.held().substr(0, end);
}

std::string_view read_line(TextStream& stream) {
  return read_until(stream, [](std::string_view text) { return text.find('\n'); });
}

// Where the JSON value that starts `text` ends. Whether it is well formed is for the parser to say.
std::size_t end_of_value(std::string_view text) {
  if (!text.starts_with('"') && !text.starts_with('{') && !text.starts_with('[')) {
    return text.find_first_of(",] \t\n", 1);
  }
  int depth = 0;
  bool quoted = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '\\') ++i;
    if (c == '"') quoted = !quoted;
    if (quoted) continue;
    if (c == '[' || c == '{') ++depth;
    if (c == ']' || c == '}') --depth;
    if (depth == 0) return i + 1;
  }
  return kNone;
}

void take_value(TextStream& stream, std::int64_t number, const RowSink& take) {
  const std::string_view text = read_until(stream, end_of_value);
  const std::string place = fmt::format("{} record {},", stream.place(), number);
  take(parse_json(text, place), place);
  stream.drop(text.size());
}

// Drops `mark` if it comes next.
bool accept(TextStream& stream, char mark) {
  const bool found = skip_blanks(stream) && stream.held().starts_with(mark);
  if (found) stream.drop(1);
  return found;
}

struct Header {
  char separator = ',';
  std::vector<std::string> names;
};

// As the first separator that gives a wanted name splits it, or else as the one that gives most.
Header split_header(const Tables& arrow, std::string_view line, const ColumnFilter& wanted) {
  const auto merit = [&](const Header& header) {
    return std::pair(std::ranges::any_of(header.names, wanted), header.names.size());
  };
  Header best;
  for (const char separator : kSeparators) {
    std::vector<CsvRow> rows = arrow.split_rows(std::string(line) + '\n', separator);
    if (rows.empty()) continue;
    Header header{separator, std::move(rows.front().cells)};
    if (merit(header) > merit(best)) best = std::move(header);
  }
  // Whatever wrote a single column had no reason to quote the separator that we might guess.
  if (best.names.size() == 1) best.separator = kNoSeparator;
  return best;
}

// A title has one cell, or fewer than the header. If no line will do, `take` is shown the first, so
// that it can say what it looked for.
std::optional<Header> find_header(TextStream& stream, const Tables& arrow,
                                  const ColumnFilter& wanted, const RowSink& take) {
  Json first = Json::object();
  std::string place;
  std::ptrdiff_t widest_title = 0;
  for (int lines = 0; lines <= kMaxTitleLines && skip_blanks(stream); ++lines) {
    if (lines == 0) place = stream.place();
    const std::string_view line = read_line(stream);
    Header header = split_header(arrow, line, wanted);
    stream.drop(line.size() + 1);
    const auto cells = std::ranges::count_if(header.names, std::not_fn(is_blank));
    const bool follows_titles = widest_title <= 1 || widest_title < cells;
    if (follows_titles && std::ranges::any_of(header.names, wanted)) return header;
    widest_title = std::max(widest_title, cells);
    if (lines > 0) continue;
    for (const std::string& name : header.names) first[name] = nullptr;
  }
  if (!first.empty()) take(first, place);
  return std::nullopt;
}

void take_cells(std::vector<std::string> cells, const Header& header, const std::string& place,
                const RowSink& take) {
  const std::vector<std::string>& names = header.names;
  if (header.separator == kNoSeparator)  // which the text may have all the same
    cells = {fmt::to_string(fmt::join(cells, std::string(1, kNoSeparator)))};
  if (cells == names) return;  // files that were joined end to end
  while (!cells.empty() && is_blank(cells.back())) cells.pop_back();
  if (cells.size() > names.size()) {
    refuse("{} has {} cells under a header of {}; put text that holds {:?} in double quotes", place,
           cells.size(), names.size(), header.separator);
  }
  cells.resize(names.size());
  Json row = Json::object();
  for (std::size_t i = 0; i < names.size(); ++i) row.emplace(names[i], std::move(cells[i]));
  take(row, place);
}

}  // namespace

void read_json_lines(const fs::path& path, const RowSink& take) {
  TextStream stream(path);
  while (skip_blanks(stream)) {
    const std::string_view line = read_line(stream);
    const std::string place = stream.place();
    if (strip(line) == "[") refuse("{} starts one JSON array, so name the file .json", place);
    take(parse_json(line, place), place);
    stream.drop(line.size());
  }
}

void read_json_values(const fs::path& path, const RowSink& take) {
  TextStream stream(path);
  std::int64_t number = 0;
  if (!accept(stream, '[')) {
    while (skip_blanks(stream)) take_value(stream, ++number, take);
    return;
  }
  while (!accept(stream, ']')) {
    if ((number > 0 && !accept(stream, ',')) || !skip_blanks(stream)) {
      refuse("{} is not valid JSON: a comma and a record, or ], must follow record {}",
             stream.place(), number);
    }
    take_value(stream, ++number, take);
  }
  if (skip_blanks(stream)) {
    refuse("{} goes on after the array; a file with one list a line must be named .jsonl",
           stream.place());
  }
}

void read_csv(const fs::path& path, const ColumnFilter& wanted, const RowSink& take) {
  const Tables& arrow = tables(path);
  TextStream stream(path);
  const std::optional<Header> header = find_header(stream, arrow, wanted, take);
  if (!header) return;
  const auto take_empty_lines = [&] {
    for (; stream.held().starts_with('\n'); stream.drop(1))
      take_cells({}, *header, stream.place(), take);
  };
  for (bool more = true; more;) {
    more = stream.read_more();
    const std::size_t held = stream.held().size();
    // The last row may lack its newline.
    const std::string text = std::string(stream.held()) + (more ? "" : "\n");
    for (CsvRow& row : arrow.split_rows(text, header->separator)) {
      take_empty_lines();
      const std::string place = stream.place();
      stream.drop(row.end - (held - stream.held().size()));
      take_cells(std::move(row.cells), *header, place, take);
    }
    take_empty_lines();
  }
  if (!stream.held().empty()) refuse("{} opens a quote that is never closed", stream.place());
}

void read_parquet(const fs::path& path, const ColumnFilter& wanted, const RowSink& take) {
  std::int64_t number = 0;
  try {
    tables(path).read_parquet(path, wanted, [&](const Json& row) {
      take(row, fmt::format("{}, row {},", path.string(), ++number));
    });
  } catch (const InputError&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    const std::string_view cause = error.what();
    refuse("{} is not a whole Parquet file ({:.200}); copy it again, or correct its name",
           path.string(), cause.substr(0, cause.find('\n')));
  }
}

}  // namespace bitwright
