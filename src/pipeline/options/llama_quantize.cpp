#include "pipeline/options/llama_quantize.h"

#include <numeric>
#include <set>

#include "base/error.h"
#include "plan/names.h"
#include "target/gguf/file.h"
#include "target/gguf/imatrix.h"
#include "target/gguf/presets.h"

namespace bitwright {
namespace {

constexpr std::string_view kHeadName = "output.weight";
constexpr std::string_view kEmbeddingName = "token_embd.weight";
constexpr std::string_view kLayerEmbeddingName = "per_layer_token_embd.weight";

// Each slice is scaled to a mean of 1. Channels that never fired still count a little, and an
// expert that no token reached has all alike.
void normalize(std::span<float> slice) {
  constexpr double kFloor = 1e-4;
  const double mean = std::reduce(slice.begin(), slice.end(), 0.0) / std::ssize(slice);
  for (float& value : slice) value = mean > 0 ? static_cast<float>(value / mean + kFloor) : 1;
}

}  // namespace

TensorType parse_tensor_type(const std::string& text) {
  constexpr std::size_t kLongest = 4096;
  const std::size_t equals = text.rfind('=');
  if (equals == std::string::npos || equals == 0 || equals + 1 == text.size() ||
      text.size() > kLongest)
    refuse("--tensor-type takes REGEX=TYPE, such as attn_v=q6_k, of up to {} bytes, not {:?}",
           kLongest, text);
  try {
    return {text, std::regex(text.substr(0, equals), std::regex::icase),
            fold_word(text.substr(equals + 1))};
  } catch (const std::regex_error& error) {
    refuse("--tensor-type {:?} has no valid regular expression: {}", text, error.what());
  }
}

Assignment flagged_types(const QuantizeOptions& options, std::span<const TensorType> patterns,
                         const NamedWeights& source, const Target& target, Progress& progress) {
  const std::string embedding = fold_word(options.token_embedding_type);
  const std::string head = fold_word(options.output_tensor_type);
  std::set<std::string> matched;
  Assignment types;
  for (const auto& [role, tensor] : source.tensors()) {
    if (!is_matrix(role)) continue;
    const std::string name = target.gguf_name(role);
    std::string type;
    for (const TensorType& flag : patterns) {
      if (!std::regex_search(name, flag.pattern)) continue;
      matched.insert(flag.text);
      if (type.empty()) type = flag.type;
    }
    const bool is_tied = name == kEmbeddingName && !source.has(kHead);
    if (!head.empty() && (name == kHeadName || (is_tied && type.empty()))) type = head;
    if (!embedding.empty() &&
        (name == kEmbeddingName || (name == kLayerEmbeddingName && type.empty())))
      type = embedding;
    if (!type.empty()) types[role] = gguf::fitting_codec(target.codec(type), tensor.shape.cols);
  }
  for (const TensorType& flag : patterns) {
    static_cast<void>(target.codec(flag.type));  // refuses an unknown one
    if (!matched.contains(flag.text))
      progress.warn(fmt::format("--tensor-type {} matches no matrix", flag.text));
  }
  return types;
}

StoredTypes read_stored_types(const fs::path& file) {
  StoredTypes types;
  for (const gguf::File opened = gguf::open_file(file);
       const auto& [record, bytes] : opened.tensors)
    types[record.name] = {std::string(record.type.name), record.rows() * record.cols()};
  return types;
}

std::map<Role, std::vector<float>> read_importances(const fs::path& imatrix,
                                                    const NamedWeights& source,
                                                    const Target& target, Progress& progress) {
  const gguf::Imatrix all = gguf::read_imatrix(imatrix);
  std::map<Role, std::vector<float>> importances;
  std::set<std::string> lacking;
  for (const auto& [role, tensor] : source.tensors()) {
    if (!is_matrix(role)) continue;
    const auto found = all.find(target.gguf_name(role));
    if (found == all.end()) {
      if (role.layer >= 0 && !is_table(role)) lacking.insert(target.gguf_name(role));
      continue;
    }
    const auto [rows, cols] = tensor.shape;
    std::span values = found->second;
    // A checkpoint's experts each have a role of their own.
    if (source.checkpoint() != nullptr && role.expert >= 0 &&
        std::ssize(values) == source.extent().experts * cols)
      values = values.subspan(role.expert * cols, cols);
    const std::int64_t slices = std::ssize(values) / cols;
    if (slices == 0 || slices * cols != std::ssize(values) || rows % slices != 0) {
      refuse("{} is of another model: it has {} importances for {}, whose rows have {} weights",
             imatrix.string(), values.size(), found->first, cols);
    }
    const std::span own = importances[role] = {values.begin(), values.end()};
    for (std::int64_t slice = 0; slice < slices; ++slice)
      normalize(own.subspan(slice * cols, cols));
  }
  if (importances.empty())
    refuse("{} is of another model: it names none of this one's matrices", imatrix.string());
  if (!lacking.empty())
    progress.warn("the imatrix has nothing on " + some_of({lacking.begin(), lacking.end()}));
  return importances;
}

}  // namespace bitwright
