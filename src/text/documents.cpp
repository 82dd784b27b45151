#include "text/documents.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "text/blanks.h"
#include "text/records.h"
#include "text/rows.h"
#include "text/text_files.h"
#include "text/text_stream.h"
#include "text/unicode.h"

namespace bitwright {
namespace {

using DocumentSink = std::function<void(const Document&)>;

constexpr std::size_t kPieceBytes = std::size_t{1} << 18;

// Removes and returns what precedes the next `separator`, and removes that too.
std::string_view take_until(std::string_view& text, std::string_view separator) {
  const std::string_view head = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), head.size() + separator.size()));
  return head;
}

// Blank lines at either end of the file are left out. Cuts depend on the text alone.
void read_plain(const fs::path& path, const DocumentSink& take) {
  TextStream stream(path);
  for (bool started = false, more = true; more || !stream.held().empty();) {
    if (!started) {
      stream.drop(stream.held().rfind('\n', stream.held().find_first_not_of(kBlanks)) + 1);
    }
    if (more && stream.held().size() <= kPieceBytes) {
      more = stream.read_more();
      continue;
    }
    std::string_view piece = stream.held().substr(0, cut_point(stream.held(), kPieceBytes));
    stream.drop(piece.size());
    if (is_blank(piece)) continue;
    const std::size_t last_line_end = piece.find('\n', piece.find_last_not_of(kBlanks));
    if (stream.held().empty() && last_line_end < piece.size()) {
      piece = piece.substr(0, last_line_end + 1);
    }
    take({.text = std::string(piece), .continues = std::exchange(started, true)});
  }
}

// Gives the number of empty rows.
std::int64_t read_file(const fs::path& path, std::string_view column, const ChatMarkup& markup,
                       const DocumentSink& take) {
  std::int64_t empty_rows = 0;
  const RowSink take_row = [&](const Json& row, const std::string& place) {
    const Document document = read_record(row, place, column, markup);
    if (is_blank(document.text)) {
      ++empty_rows;
    } else {
      take(document);
    }
  };
  const auto wanted = [&](const std::string& name) { return is_text_column(name, column); };
  switch (text_format(path).layout.value_or(TextLayout::Plain)) {
    case TextLayout::Plain: read_plain(path, take); break;
    case TextLayout::Json: read_json_values(path, take_row); break;
    case TextLayout::JsonLines: read_json_lines(path, take_row); break;
    case TextLayout::Csv: read_csv(path, wanted, take_row); break;
    case TextLayout::Parquet: read_parquet(path, wanted, take_row); break;
  }
  return empty_rows;
}

}  // namespace

void read_documents(const std::vector<fs::path>& given, std::string_view column,
                    const ChatMarkup& markup, Progress& progress, const DocumentSink& take) {
  std::int64_t documents = 0;
  std::int64_t empty_rows = 0;
  std::int64_t empty_files = 0;
  const std::vector<fs::path> files = text_files(given);
  for (const fs::path& path : files) {
    const std::int64_t before = documents;
    empty_rows += read_file(path, column, markup, [&](const Document& document) {
      ++documents;
      take(document);
    });
    if (documents == before) ++empty_files;
  }
  if (documents == 0) {
    refuse("{}{} is empty{}", empty_rows > 0 ? "every record of " : "", files.at(0).string(),
           files.size() > 1 ? ", as are the other files" : "");
  }
  for (const auto& [count, what] : {std::pair(empty_rows, "row"), std::pair(empty_files, "file")}) {
    if (count == 0) continue;
    progress.note(fmt::format("skipped {} empty {}{}", count, what, count == 1 ? "" : "s"));
  }
}

std::vector<Document> read_documents(const CorpusFile& file, const ChatMarkup& markup) {
  const bool has_records = file.name.ends_with(".jsonl");
  std::vector<Document> documents;
  for (std::string_view rest = file.content; !rest.empty();) {
    const std::string_view text = take_until(rest, has_records ? "\n" : "\n%%%\n");
    if (is_blank(text)) continue;
    documents.push_back(has_records
                            ? read_record(parse_json(text, file.name), file.name, {}, markup)
                            : Document{.text = std::string(text)});
  }
  return documents;
}

std::size_t cut_point(std::string_view text, std::size_t max_bytes) {
  if (text.size() <= max_bytes) return text.size();
  const std::size_t half = max_bytes / 2;
  for (const std::string_view boundary : {"\n\n", "\n", " "}) {
    const std::size_t found = text.substr(half, half).rfind(boundary);
    if (found != std::string_view::npos) return half + found;
  }
  return character_start(text, max_bytes);
}

}  // namespace bitwright
