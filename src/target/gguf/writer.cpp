#include "target/gguf/writer.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "target/gguf/file.h"

namespace bitwright::gguf {
namespace {

class FileWriter : public Writer {
 public:
  FileWriter(const fs::path& path, std::vector<Shard> shards, Layout layout,
             std::function<void()> afterwards)
      : afterwards_(std::move(afterwards)), layout_(std::move(layout)), shards_(std::move(shards)) {
    for (const Shard& shard : shards_) {
      fs::path own = path;
      if (shards_.size() > 1) own.replace_extension() += part_suffix(files_.size(), shards_.size());
      files_.push_back(
          std::make_unique<RandomAccessFile>(own, shard.bytes(), RandomAccessFile::Old::Keep));
    }
    for (const auto& [role, own] : layout_.roles) written_[role].resize(own.rows);
    for (const auto& [tensor, values] : layout_.constants)
      store(tensor, 0, std::as_bytes(std::span(values)));
    for (const auto& [tensor, bytes] : layout_.copies) {
      store(tensor, 0, bytes);
      release_pages(bytes);
    }
  }

  void write_rows(Role role, std::int64_t first_row, const Quantized& rows) override {
    const Placement& place = placement(role);
    const TensorRecord& tensor = layout_.tensors[place.tensor];
    if (!is_matrix(role) || rows.codec.name != tensor.type.name || rows.cols != tensor.cols() ||
        first_row < 0 || first_row + rows.rows > place.rows) {
      fail("{} x {} weights of {} from row {} are not part of {}", rows.rows, rows.cols,
           rows.codec.name, first_row, tensor.name);
    }
    std::vector<std::byte> bytes(rows.rows * tensor.row_bytes());
    pack_ggml(rows, bytes);
    store_rows(role, first_row, rows.rows, bytes);
  }

  void write_floats(Role role, std::span<const float> values) override {
    const Placement& own = placement(role);
    const Codec* codec = find_ggml_codec(layout_.tensors[own.tensor].type.name);
    if (is_matrix(role) || own.rows * own.place.shape.cols != std::ssize(values))
      fail("{} does not hold {} floats", own.place.name, values.size());
    std::vector<float> stored(values.begin(), values.end());
    own.place.values.to_stored(stored);
    std::vector<std::byte> bytes(stored.size() * byte_width(*codec->plain));
    store_floats(*codec->plain, stored, bytes);
    store_rows(role, 0, own.rows, bytes);
  }

  void adopt(Role role) override { written_.at(role).assign(placement(role).rows, true); }

  void sync() override {
    for (const auto& file : files_) file->sync();
  }

  void finish() override {
    for (const auto& [role, rows] : written_) {
      if (std::ranges::count(rows, false) > 0)
        fail("{} was not written in full", placement(role).place.name);
    }
    for (std::size_t i = 0; i < files_.size(); ++i)
      files_[i]->write(0, std::as_bytes(std::span(shards_[i].header)));
    sync();
    afterwards_();
  }

 private:
  [[nodiscard]] const Placement& placement(Role role) const {
    const auto found = layout_.roles.find(role);
    if (found == layout_.roles.end()) fail("the model has no {}", to_string(role));
    return found->second;
  }

  void store_rows(Role role, std::int64_t first_row, std::int64_t count,
                  std::span<const std::byte> bytes) {
    const Placement& own = placement(role);
    const std::int64_t width = layout_.tensors[own.tensor].type.bytes(own.place.shape.cols);
    own.place.rows.for_each_run(
        first_row, count, [&](std::int64_t row, std::int64_t stored, std::int64_t rows) {
          store(own.tensor, stored * width, bytes.subspan((row - first_row) * width, rows * width));
        });
    std::fill_n(written_.at(role).begin() + first_row, count, true);
  }

  void store(std::size_t index, std::int64_t offset, std::span<const std::byte> bytes) {
    const TensorRecord& tensor = layout_.tensors[index];
    const auto shard = std::ranges::upper_bound(shards_, index, {}, &Shard::first) - 1;
    const std::int64_t start =
        std::ssize(shard->header) + tensor.offset - layout_.tensors[shard->first].offset;
    files_[shard - shards_.begin()]->write(start + offset, bytes);
  }

  std::function<void()> afterwards_;
  Layout layout_;
  std::vector<Shard> shards_;
  std::vector<std::unique_ptr<RandomAccessFile>> files_;
  std::map<Role, std::vector<bool>> written_;  // by row
};

}  // namespace

std::size_t Layout::append(std::string name, std::vector<std::int64_t> shape,
                           const GgmlType& type) {
  tensors.push_back(
      {.name = std::move(name), .shape = std::move(shape), .type = type, .offset = data_bytes()});
  return tensors.size() - 1;
}

std::int64_t Layout::data_bytes() const {
  return tensors.empty() ? 0 : tensors.back().offset + padded(tensors.back().bytes());
}

std::vector<Shard> shards_of(const Metadata& metadata, const Layout& layout,
                             std::int64_t shard_bytes) {
  std::vector<Layout> parts(1);
  for (const TensorRecord& tensor : layout.tensors) {
    const std::int64_t used = parts.back().data_bytes();
    if (used > 0 && used + tensor.bytes() > shard_bytes) parts.emplace_back();
    parts.back().append(tensor.name, tensor.shape, tensor.type);
  }
  std::vector<Shard> shards;
  std::size_t first = 0;
  for (const Layout& part : parts) {
    Metadata own = shards.empty() ? metadata : Metadata();
    if (parts.size() > 1) own.add_split(shards.size(), parts.size(), layout.tensors.size());
    shards.push_back(
        {.first = first, .header = own.header(part.tensors), .data_bytes = part.data_bytes()});
    first += part.tensors.size();
  }
  return shards;
}

std::unique_ptr<Writer> make_writer(const fs::path& path, std::vector<Shard> shards, Layout layout,
                                    std::function<void()> afterwards) {
  return std::make_unique<FileWriter>(path, std::move(shards), std::move(layout),
                                      std::move(afterwards));
}

}  // namespace bitwright::gguf
