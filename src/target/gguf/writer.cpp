#include "target/gguf/writer.h"

#include <algorithm>
#include <cmath>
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
    for (const TensorRecord& tensor : layout_.tensors) written_.emplace_back(tensor.rows());
    for (const auto& [tensor, values] : layout_.constants) {
      write_whole({.tensor = tensor}, values);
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
    const std::int64_t run = place.order.run(rows.rows);
    for (std::int64_t row = 0; row < rows.rows; row += run) {
      store(place.tensor, place.first_row + place.order(first_row + row),
            std::span(bytes).subspan(row * tensor.row_bytes(), run * tensor.row_bytes()));
    }
  }

  void write_floats(Role role, std::span<const float> values) override {
    if (is_matrix(role)) fail("{} is written by rows", to_string(role));
    if (role.kind != Kind::DeltaDecay) return write_whole(placement(role), values);
    std::vector<float> rates(values.size());
    std::ranges::transform(values, rates.begin(), [](float value) { return -std::exp(value); });
    write_whole(placement(role), rates);
  }

  void adopt(Role role) override {
    const Placement& place = placement(role);
    std::fill_n(written_[place.tensor].begin() + place.first_row, place.rows, true);
  }

  void sync() override {
    for (const auto& file : files_) file->sync();
  }

  void finish() override {
    for (std::size_t i = 0; i < written_.size(); ++i) {
      if (std::ranges::count(written_[i], false) > 0) {
        fail("{} was not written in full", layout_.tensors[i].name);
      }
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

  void write_whole(const Placement& place, std::span<const float> values) {
    const TensorRecord& tensor = layout_.tensors[place.tensor];
    const Codec* codec = find_ggml_codec(tensor.type.name);
    if (!codec->plain || tensor.rows() * tensor.cols() != std::ssize(values)) {
      fail("{} does not hold {} floats", tensor.name, values.size());
    }
    std::vector<float> ordered(values.size());
    for (std::int64_t i = 0; i < std::ssize(values); ++i) ordered[place.order(i)] = values[i];
    std::vector<std::byte> bytes(tensor.bytes());
    store_floats(*codec->plain, ordered, bytes);
    store(place.tensor, 0, bytes);
  }

  // Writes whole rows.
  void store(std::size_t index, std::int64_t row, std::span<const std::byte> bytes) {
    const TensorRecord& tensor = layout_.tensors[index];
    const auto shard = std::ranges::upper_bound(shards_, index, {}, &Shard::first) - 1;
    const std::int64_t start =
        std::ssize(shard->header) + tensor.offset - layout_.tensors[shard->first].offset;
    files_[shard - shards_.begin()]->write(start + row * tensor.row_bytes(), bytes);
    std::fill_n(written_[index].begin() + row, std::ssize(bytes) / tensor.row_bytes(), true);
  }

  std::function<void()> afterwards_;
  Layout layout_;
  std::vector<Shard> shards_;
  std::vector<std::unique_ptr<RandomAccessFile>> files_;
  std::vector<std::vector<bool>> written_;  // by tensor and row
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
