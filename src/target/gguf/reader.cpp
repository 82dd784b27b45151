#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.h"
#include "target/gguf/file.h"
#include "target/gguf/gguf.h"
#include "target/gguf/graph.h"
#include "target/gguf/hadamard.h"
#include "target/gguf/names.h"
#include "target/gguf/rope.h"
#include "target/names.h"

namespace bitwright {
namespace gguf {
namespace {

struct Entry {
  const StoredTensor* tensor = nullptr;
  Shape shape;
  Place place;
  std::shared_ptr<const Rotation> rotation;
};

// Of the graphs with the file's name, the first whose tensors are all there.
Graph graph_of(const File& file, const std::string& path, const Source& source) {
  std::vector<Graph> graphs = graphs_of(source);
  std::erase_if(graphs, [&](const Graph& graph) {
    return graph.name != file.architecture &&
           std::ranges::count(graph.aliases, file.architecture) == 0;
  });
  if (graphs.empty()) {
    refuse("{} has the architecture {:?}, so it was not made from this {} model", path,
           file.architecture, source.family().name);
  }
  std::set<std::string_view> names;
  for (const StoredTensor& tensor : file.tensors) names.insert(tensor.record.name);
  const auto is_there = [&](const auto& entry) { return names.contains(entry.second.name); };
  for (const Graph& graph : graphs) {
    if (graphs.size() == 1 || std::ranges::all_of(places_in(graph, source), is_there)) return graph;
  }
  return graphs.front();
}

class GgufModel : public StoredModel {
 public:
  GgufModel(const fs::path& path, const Source& source)
      : path_(path.string()), file_(open_file(path)), graph_(graph_of(file_, path_, source)) {
    for (const StoredTensor& tensor : file_.tensors) by_name_[tensor.record.name] = &tensor;
    SourceOptions view = source.options();
    if (source.architecture().find<LatentAttention>() != nullptr)
      view.split_latent = by_name_.contains("blk.0.attn_k_b.weight");
    claim_all(source.with(view));
    refuse_surplus(source);
  }

  [[nodiscard]] std::set<Role> half_inputs() const override {
    std::set<Role> roles;
    for (const auto& [role, entry] : entries_) {
      if (is_matrix(role) && entry.tensor->record.type.name == "f16") roles.insert(role);
    }
    return roles;
  }

  [[nodiscard]] std::map<Role, InputRounding> input_roundings() const override {
    std::map<Role, InputRounding> roundings;
    for (const auto& [role, entry] : entries_) {
      const InputKind kind = entry.tensor->record.type.inputs();
      if (is_matrix(role) && kind != InputKind::Float)
        roundings[role] = {.kind = kind, .rotation = entry.rotation};
    }
    return roundings;
  }

  [[nodiscard]] std::int64_t bytes() const override { return file_.bytes(); }
  [[nodiscard]] bool tiles_value_heads() const override { return graph_.tiles_value_heads; }
  [[nodiscard]] bool has(Role role) const override { return entries_.contains(role); }
  [[nodiscard]] Shape shape(Role role) const override { return entries_.at(role).shape; }

  void read(Role role, std::int64_t first_row, std::span<float> values) const override {
    const Entry& entry = entries_.at(role);
    const std::int64_t rows = std::ssize(values) / entry.shape.cols;
    if (first_row < 0 || first_row + rows > entry.shape.rows ||
        rows * entry.shape.cols != std::ssize(values)) {
      fail("{} values from row {} are not rows of {}", values.size(), first_row, to_string(role));
    }
    decode_rows(entry, first_row, values);
    if (entry.rotation) unrotate(*entry.rotation, values, entry.shape.cols);
    entry.place.values.from_stored(values);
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
  void claim_all(const Source& source) {
    for (const auto& [role, place] : places_in(graph_, source)) {
      if (!claim(role, source.shape(role), place) && role.layer < source.architecture().layers)
        mismatch("it lacks " + place.name);
    }
    const Shape table = source.shape(kEmbedding);
    if (!source.has(kHead)) claim(kHead, table, {.name = "output.weight", .shape = table});
  }

  void refuse_surplus(const Source& source) const {
    std::set<const StoredTensor*> used;
    for (const auto& [role, entry] : entries_) used.insert(entry.tensor);
    for (const auto& [name, tensor] : by_name_) {
      if (!used.contains(tensor) && name != kRopeDivisorsName &&
          std::ranges::count(graph_.constants, name, &Constant::name) == 0 &&
          !is_in_mtp_layer(name, "blk.", source) &&
          !is_unused_by_sharing(name, "blk.{}.attn_{}", source.architecture())) {
        mismatch(fmt::format("it has {}, and the source does not", name));
      }
    }
  }

  // Takes the tensor that holds `role`, if there is one.
  bool claim(Role role, Shape shape, const Place& place) {
    const auto found = by_name_.find(place.name);
    if (found == by_name_.end()) return false;
    const StoredTensor& tensor = *found->second;
    const TensorRecord& record = tensor.record;
    if (const auto expected = place.axes(); !same_axes(record.shape, expected)) {
      mismatch(fmt::format("{} is {}, not {}", record.name, record.shape, expected));
    }
    if (!is_decodable(record.type))
      refuse("{} stores {} as {}, which is no type for weights", path_, record.name,
             record.type.name);
    entries_[role] = {&tensor, shape, place, is_matrix(role) ? rotations_[record.name] : nullptr};
    return true;
  }

  // A vector may be stored in blocks too, so it is decoded whole.
  static void decode_rows(const Entry& entry, std::int64_t first_row, std::span<float> values) {
    const auto& [record, bytes] = *entry.tensor;
    const Place& place = entry.place;
    if (place.vector) {
      std::vector<float> stored(place.shape.rows);
      decode_ggml(record.type, bytes, stored);
      for (std::int64_t i = 0; i < std::ssize(values); ++i) values[i] = stored[place.rows(i)];
    } else {
      const std::int64_t width = record.type.bytes(place.shape.cols);
      std::int64_t low = place.rows(first_row);
      std::int64_t end = low;
      std::vector<std::byte> ordered(record.type.bytes(std::ssize(values)));
      place.rows.for_each_run(first_row, std::ssize(values) / place.shape.cols,
                              [&](std::int64_t row, std::int64_t stored, std::int64_t rows) {
                                std::ranges::copy(bytes.subspan(stored * width, rows * width),
                                                  ordered.begin() + (row - first_row) * width);
                                low = std::min(low, stored);
                                end = std::max(end, stored + rows);
                              });
      decode_ggml(record.type, ordered, values);
      release_pages(bytes.subspan(low * width, (end - low) * width));
    }
  }

  std::string path_;
  File file_;
  Graph graph_;
  std::map<std::string_view, const StoredTensor*> by_name_;
  std::map<std::string, std::shared_ptr<const Rotation>> rotations_ = read_rotations(file_);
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
