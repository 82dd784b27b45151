#include "target/gguf/graph.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "base/error.h"
#include "target/gguf/rope.h"

namespace bitwright::gguf {
namespace {

constexpr auto kGraphs = std::to_array<Graph>({
    {.name = "llama",
     .adjacent_pairs = true,
     .all_biases = true,
     .any_head_size = true,
     .rope_divisors = true},
    {.name = "granite",
     .adjacent_pairs = true,
     .all_biases = true,
     .any_head_size = true,
     .rope_divisors = true,
     .multipliers = true},
    {.name = "qwen2"},
    {.name = "qwen3", .head_norms = true, .any_head_size = true},
});

struct Family {
  std::string_view model_type;
  std::string_view graph;
};

constexpr auto kFamilies = std::to_array<Family>({
    {"llama", "llama"},
    {"mistral", "llama"},
    {"qwen2", "qwen2"},
    {"qwen3", "qwen3"},
    {"granite", "granite"},
    {"granitemoehybrid", "granite"},
});

struct Name {
  Kind kind;
  std::string_view stem;
};

constexpr auto kNames = std::to_array<Name>({
    {Kind::Embedding, "token_embd"},
    {Kind::AttentionNorm, "attn_norm"},
    {Kind::Query, "attn_q"},
    {Kind::Key, "attn_k"},
    {Kind::Value, "attn_v"},
    {Kind::QueryNorm, "attn_q_norm"},
    {Kind::KeyNorm, "attn_k_norm"},
    {Kind::Output, "attn_output"},
    {Kind::MlpNorm, "ffn_norm"},
    {Kind::Gate, "ffn_gate"},
    {Kind::Up, "ffn_up"},
    {Kind::Down, "ffn_down"},
    {Kind::FinalNorm, "output_norm"},
    {Kind::Head, "output"},
});

bool loads(const Graph& graph, Role role) {
  using enum Kind;
  if (!role.bias) return graph.head_norms || (role.kind != QueryNorm && role.kind != KeyNorm);
  if (role.kind == Query || role.kind == Key || role.kind == Value) return true;
  return graph.all_biases &&
         (role.kind == Output || role.kind == Gate || role.kind == Up || role.kind == Down);
}

bool has_multipliers(const Architecture& model) {
  const double attention = model.attention_scale * std::sqrt(static_cast<double>(model.head_dim));
  return model.embedding_multiplier != 1 || model.residual_multiplier != 1 ||
         model.logits_divisor != 1 || std::abs(attention - 1) > 1e-6;
}

// What `source` has and `graph` does not compute.
std::optional<std::string> obstacle(const Graph& graph, const Source& source) {
  const Architecture& model = source.architecture();
  for (const auto& [role, tensor] : source.tensors()) {
    if (!loads(graph, role)) return "the tensor " + tensor.name;
  }
  if (graph.head_norms && !source.has({.layer = 0, .kind = Kind::QueryNorm})) {
    return "queries and keys without norms";
  }
  if (!graph.any_head_size && model.heads * model.head_dim != model.hidden) {
    return fmt::format("a head_dim of {}", model.head_dim);
  }
  if (!graph.rope_divisors && !rope_divisors(model).empty()) {
    return "this rope scaling (only linear, and yarn with its default ramp)";
  }
  if (!graph.multipliers && has_multipliers(model)) return "scaled attention, residuals or logits";
  return std::nullopt;
}

}  // namespace

const Graph* find_graph(std::string_view name) {
  const auto found = std::ranges::find(kGraphs, name, &Graph::name);
  return found == kGraphs.end() ? nullptr : &*found;
}

const Graph& choose_graph(const Source& source, Progress& progress) {
  const Architecture& model = source.architecture();
  const auto family = std::ranges::find(kFamilies, model.model_type, &Family::model_type);
  if (family == kFamilies.end()) {
    refuse("GGUF output does not support {} models; choose another --format", model.model_type);
  }
  if (!model.has_head) {
    refuse(
        "GGUF output needs a language-model head, and this model has none; choose another "
        "--format");
  }
  const Graph& own = *find_graph(family->graph);
  const std::optional<std::string> missing = obstacle(own, source);
  if (!missing) return own;
  const std::string reason = fmt::format("llama.cpp's {} does not support {}", own.name, *missing);
  for (const Graph& other : kGraphs) {
    if (obstacle(other, source)) continue;
    progress.note(fmt::format("{}, so the file is written as {}", reason, other.name));
    return other;
  }
  refuse("{}; choose another --format", reason);
}

std::string tensor_name(Role role) {
  const auto name = std::ranges::find(kNames, role.kind, &Name::kind);
  if (name == kNames.end())
    refuse("GGUF has no name for {}; choose another --format", to_string(role));
  const std::string prefix = role.layer < 0 ? "" : fmt::format("blk.{}.", role.layer);
  return fmt::format("{}{}.{}", prefix, name->stem, role.bias ? "bias" : "weight");
}

std::vector<std::int64_t> stored_shape(Role role, Shape shape) {
  if (is_matrix(role)) return {shape.rows, shape.cols};
  return {shape.size()};
}

RowOrder::RowOrder(const Graph& graph, const Architecture& architecture, Role role) {
  const bool turned = role.kind == Kind::Query || role.kind == Kind::Key;
  if (turned && graph.adjacent_pairs) head_ = architecture.head_dim;
}

std::int64_t RowOrder::operator()(std::int64_t row) const {
  if (head_ == 0) return row;
  const std::int64_t half = head_ / 2;
  const std::int64_t within = row % head_;
  return row - within + 2 * (within % half) + within / half;
}

}  // namespace bitwright::gguf
