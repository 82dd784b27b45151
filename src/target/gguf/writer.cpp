#include "target/gguf/writer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"

namespace bitwright::gguf {
namespace {

class FileWriter : public Writer {
 public:
  FileWriter(const fs::path& path, const Metadata& metadata, Layout layout,
             std::function<void()> afterwards)
      : afterwards_(std::move(afterwards)),
        layout_(std::move(layout)),
        header_(metadata.header(layout_.tensors)),
        file_(path, std::ssize(header_) + layout_.data_bytes()) {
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

  void finish() override {
    for (std::size_t i = 0; i < written_.size(); ++i) {
      if (std::ranges::count(written_[i], false) > 0) {
        fail("{} was not written in full", layout_.tensors[i].name);
      }
    }
    file_.write(0, std::as_bytes(std::span(header_)));
    file_.sync();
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
    file_.write(std::ssize(header_) + tensor.offset + row * tensor.row_bytes(), bytes);
    std::fill_n(written_[index].begin() + row, std::ssize(bytes) / tensor.row_bytes(), true);
  }

  std::function<void()> afterwards_;
  Layout layout_;
  std::string header_;
  RandomAccessFile file_;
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

std::unique_ptr<Writer> make_writer(const fs::path& path, const Metadata& metadata, Layout layout,
                                    std::function<void()> afterwards) {
  return std::make_unique<FileWriter>(path, metadata, std::move(layout), std::move(afterwards));
}

}  // namespace bitwright::gguf
