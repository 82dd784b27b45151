#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.h"
#include "target/gguf/file.h"
#include "target/gguf/gguf.h"
#include "target/gguf/graph.h"
#include "target/gguf/names.h"
#include "target/gguf/rope.h"
#include "target/names.h"

namespace bitwright {
namespace gguf {
namespace {

struct Entry {
  const StoredTensor* tensor = nullptr;
  std::span<const std::byte> bytes;  // of this role, which may be one expert of the tensor
  Shape shape;
  RowOrder order;
};

class GgufModel : public StoredModel {
 public:
  GgufModel(const fs::path& path, const Source& source)
      : path_(path.string()), file_(open_file(path)) {
    const Graph* graph = find_graph(file_.architecture);
    if (graph == nullptr) {
      refuse("{} has the architecture {:?}, so it was not made from this {} model", path_,
             file_.architecture, source.architecture().model_type);
    }
    for (const StoredTensor& tensor : file_.tensors) by_name_[tensor.record.name] = &tensor;
    const Architecture& model = source.architecture();
    SourceOptions view = source.options();
    if (model.latent.rank > 0) {
      view.split_latent = by_name_.contains(tensor_name({0, Kind::KeyUp}, model));
    }
    claim_all(view == source.options() ? source : source.with(view), *graph);
    refuse_surplus(source);
  }

  [[nodiscard]] std::int64_t bytes() const override { return file_.bytes(); }
  [[nodiscard]] bool tiles_value_heads() const override { return true; }
  [[nodiscard]] bool has(Role role) const override { return entries_.contains(role); }
  [[nodiscard]] Shape shape(Role role) const override { return entries_.at(role).shape; }

  void read(Role role, std::int64_t first_row, std::span<float> values) const override {
    const Entry& entry = entries_.at(role);
    const std::int64_t rows = std::ssize(values) / entry.shape.cols;
    if (first_row < 0 || first_row + rows > entry.shape.rows ||
        rows * entry.shape.cols != std::ssize(values)) {
      fail("{} values from row {} are not rows of {}", values.size(), first_row, to_string(role));
    }
    if (is_vector(role)) {
      read_vector(entry, values);
    } else {
      read_matrix(entry, first_row, rows, values);
    }
    release_pages(entry.bytes);
    if (role.kind == Kind::DeltaDecay) {
      for (float& value : values) value = std::log(-value);
    }
    const auto bad =
        std::ranges::find_if(values, [](float value) { return !std::isfinite(value); });
    if (bad != values.end()) {
      refuse("{} is damaged: {} holds {} at index {}", path_, entry.tensor->record.name, *bad,
             first_row * entry.shape.cols + (bad - values.begin()));
    }
  }

 private:
  [[noreturn]] void mismatch(std::string_view fault) const {
    refuse("{} was not made from this model: {}", path_, fault);
  }

  // Multi-token-prediction layers may have been left out, and a tied head may be stored.
  void claim_all(const Source& source, const Graph& graph) {
    const Architecture& model = source.architecture();
    for (const auto& [role, tensor] : source.tensors()) {
      if (!claim(role, tensor.shape, graph, model) && role.layer < model.layers) {
        mismatch("it lacks " + tensor_name(role, model));
      }
    }
    if (!source.has(kHead)) claim(kHead, source.shape(kEmbedding), graph, model);
  }

  void refuse_surplus(const Source& source) const {
    std::set<const StoredTensor*> used;
    for (const auto& [role, entry] : entries_) used.insert(entry.tensor);
    for (const auto& [name, tensor] : by_name_) {
      if (!used.contains(tensor) && name != kRopeDivisorsName &&
          !is_in_mtp_layer(name, "blk.", source) &&
          !is_unused_by_sharing(name, "blk.{}.attn_{}", source.architecture())) {
        mismatch(fmt::format("it has {}, and the source does not", name));
      }
    }
  }

  // Takes the tensor that holds `role`, if there is one.
  bool claim(Role role, Shape shape, const Graph& graph, const Architecture& model) {
    const auto found = by_name_.find(tensor_name(role, model));
    if (found == by_name_.end()) return false;
    const StoredTensor& tensor = *found->second;
    const TensorRecord& record = tensor.record;
    const TensorSlot slot = stacked_slot(role, shape, model);
    if (const auto expected = slot.axes(role); !same_axes(record.shape, expected)) {
      mismatch(fmt::format("{} is {}, not {}", record.name, record.shape, expected));
    }
    if (!is_decodable(record.type))
      refuse("{} stores {} as {}, which is no type for weights", path_, record.name,
             record.type.name);
    entries_[role] = {.tensor = &tensor,
                      .bytes = tensor.bytes.subspan(slot.first_row * record.row_bytes(),
                                                    record.type.bytes(shape.size())),
                      .shape = shape,
                      .order = {graph, model, role}};
    return true;
  }

  static void read_matrix(const Entry& entry, std::int64_t first_row, std::int64_t rows,
                          std::span<float> values) {
    const std::int64_t width = entry.tensor->record.row_bytes();
    const std::int64_t run = entry.order.run(rows);
    std::vector<std::byte> ordered(rows * width);
    for (std::int64_t row = 0; row < rows; row += run) {
      const auto stored = entry.bytes.subspan(entry.order(first_row + row) * width, run * width);
      std::ranges::copy(stored, ordered.begin() + row * width);
    }
    decode_ggml(entry.tensor->record.type, ordered, values);
  }

  static void read_vector(const Entry& entry, std::span<float> values) {
    std::vector<float> stored(entry.shape.size());
    decode_ggml(entry.tensor->record.type, entry.bytes, stored);
    for (std::int64_t i = 0; i < std::ssize(values); ++i) values[i] = stored[entry.order(i)];
  }

  std::string path_;
  File file_;
  std::map<std::string_view, const StoredTensor*> by_name_;
  std::map<Role, Entry> entries_;
};

}  // namespace
}  // namespace gguf

std::unique_ptr<StoredModel> open_gguf_model(const fs::path& file, const Source& source) {
  return std::make_unique<gguf::GgufModel>(file, source);
}

ModelSummary summarize_gguf(const fs::path& file) {
  const gguf::File opened = gguf::open_file(file);
  ModelSummary summary{
      .format = "gguf", .architecture = opened.architecture, .bytes = opened.bytes()};
  for (const auto& [record, bytes] : opened.tensors) {
    summary.tensors.push_back({.name = record.name,
                               .type = std::string(record.type.name),
                               .shape = record.shape,
                               .bytes = std::ssize(bytes)});
  }
  return summary;
}

}  // namespace bitwright
