// The only code that sees Arrow.
#include <arrow/array.h>
#include <arrow/csv/parser.h>
#include <arrow/extension_type.h>
#include <arrow/io/compressed.h>
#include <arrow/io/file.h>
#include <arrow/memory_pool.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/util/compression.h>
#include <parquet/arrow/reader.h>
#include <parquet/file_reader.h>

#include <stdexcept>

#include "text/tables.h"

namespace bitwright {
namespace {

constexpr std::int64_t kRowsAtOnce = 16;
constexpr std::int64_t kBufferBytes = 1 << 16;

void check(const arrow::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message());
}

template <class T>
T checked(arrow::Result<T> result) {
  check(result.status());
  return std::move(result).ValueUnsafe();
}

auto open_file(const fs::path& path) {
  return checked(arrow::io::ReadableFile::Open(path.string()));
}

ByteSource decompress(const fs::path& path, const std::string& codec) {
  using arrow::util::Codec;
  const std::shared_ptr<Codec> owned =
      checked(Codec::Create(checked(Codec::GetCompressionType(codec))));
  const auto stream = checked(arrow::io::CompressedInputStream::Make(owned.get(), open_file(path)));
  return [owned, stream](std::span<char> buffer) {
    return static_cast<std::size_t>(checked(stream->Read(std::ssize(buffer), buffer.data())));
  };
}

Json to_json(const arrow::Scalar& value) {
  if (!value.is_valid) return {};
  if (const auto* bytes = dynamic_cast<const arrow::BaseBinaryScalar*>(&value)) {
    return bytes->view();
  }
  if (const auto* list = dynamic_cast<const arrow::BaseListScalar*>(&value)) {
    Json items = Json::array();
    for (std::int64_t i = 0; i < list->value->length(); ++i) {
      items.push_back(to_json(*checked(list->value->GetScalar(i))));
    }
    return items;
  }
  if (const auto* fields = dynamic_cast<const arrow::StructScalar*>(&value)) {
    Json object = Json::object();
    for (int i = 0; i < value.type->num_fields(); ++i) {
      object[value.type->field(i)->name()] = to_json(*fields->value[i]);
    }
    return object;
  }
  if (const auto* entry = dynamic_cast<const arrow::DictionaryScalar*>(&value)) {
    return to_json(*checked(entry->GetEncodedValue()));
  }
  if (const auto* extension = dynamic_cast<const arrow::ExtensionScalar*>(&value)) {
    return to_json(*extension->value);
  }
  // A number or a truth value is spelled as in JSON. Anything else, such as a date, is text.
  Json plain = Json::parse(value.ToString(), nullptr, /*allow_exceptions=*/false);
  return plain.is_discarded() ? Json(value.ToString()) : plain;
}

void read_parquet(const fs::path& path, const std::function<bool(const std::string&)>& wanted,
                  const std::function<void(const Json&)>& take) {
  // Page by page, since one row group may be the whole file.
  parquet::ReaderProperties pages;
  pages.enable_buffered_stream();
  pages.set_buffer_size(kBufferBytes);
  parquet::ArrowReaderProperties batches(/*use_threads=*/false);
  batches.set_pre_buffer(false);
  batches.set_batch_size(kRowsAtOnce);
  parquet::arrow::FileReaderBuilder builder;
  check(builder.Open(open_file(path), pages));
  const auto file = checked(builder.properties(batches)->Build());

  const parquet::SchemaDescriptor& schema = *file->parquet_reader()->metadata()->schema();
  Json row = Json::object();
  std::vector<int> leaves;
  for (int leaf = 0; leaf < schema.num_columns(); ++leaf) {
    const std::string& name = schema.GetColumnRoot(leaf)->name();
    row[name] = nullptr;
    if (wanted(name)) leaves.push_back(leaf);
  }
  for (int group = 0; group < file->num_row_groups(); ++group) {
    const auto reader = checked(file->GetRecordBatchReader({group}, leaves));
    while (const auto batch = checked(reader->Next())) {
      for (std::int64_t i = 0; i < batch->num_rows(); ++i) {
        for (int column = 0; column < batch->num_columns(); ++column) {
          row[batch->column_name(column)] = to_json(*checked(batch->column(column)->GetScalar(i)));
        }
        take(row);
      }
    }
  }
  arrow::default_memory_pool()->ReleaseUnused();
}

// A parser wants rows of one width, so each row has its own.
std::vector<CsvRow> split_rows(std::string_view text, char separator) {
  arrow::csv::ParseOptions options;
  options.delimiter = separator;
  options.newlines_in_values = true;
  std::vector<CsvRow> rows;
  for (std::size_t start = 0; (start = text.find_first_not_of('\n', start)) < text.size();) {
    arrow::csv::BlockParser parser(options, /*num_cols=*/-1, /*first_row=*/-1, /*max_num_rows=*/1);
    std::uint32_t length = 0;
    const arrow::Status status = parser.Parse(text.substr(start), &length);
    if (status.IsInvalid() || (status.ok() && length == 0)) break;  // the row is unfinished
    check(status);
    CsvRow& row = rows.emplace_back(CsvRow{.end = start += length});
    check(parser.VisitLastRow([&](const std::uint8_t* data, std::uint32_t size, bool /*quoted*/) {
      row.cells.emplace_back(reinterpret_cast<const char*>(data), size);
      return arrow::Status::OK();
    }));
  }
  return rows;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const Tables kBitwrightTables{decompress, read_parquet,
                                                                        split_rows};

}  // namespace bitwright
