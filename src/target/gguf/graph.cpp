#include "target/gguf/graph.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "base/error.h"
#include "target/experts.h"
#include "target/gguf/rope.h"
#include "target/layer_pattern.h"

namespace bitwright::gguf {
namespace {

constexpr int kMaxExperts = 512;

constexpr auto kGraphs = std::to_array<Graph>({
    {.name = "llama",
     .adjacent_pairs = true,
     .all_biases = true,
     .any_head_size = true,
     .rope_divisors = true,
     .experts = true},
    {.name = "granite",
     .adjacent_pairs = true,
     .all_biases = true,
     .any_head_size = true,
     .rope_divisors = true,
     .multipliers = true},
    {.name = "qwen2"},
    {.name = "qwen3", .head_norms = true, .any_head_size = true, .classifier = true},
    {.name = "granitemoe",
     .adjacent_pairs = true,
     .all_biases = true,
     .any_head_size = true,
     .rope_divisors = true,
     .multipliers = true,
     .dense = false,
     .experts = true},
    {.name = "qwen3moe",
     .head_norms = true,
     .any_head_size = true,
     .dense = false,
     .experts = true},
    {.name = "deepseek2", .any_head_size = true, .dense = false, .experts = true, .latent = true},
    {.name = "glm-dsa",
     .any_head_size = true,
     .dense = false,
     .experts = true,
     .latent = true,
     .indexer = true},
    {.name = "gemma3", .head_norms = true, .any_head_size = true, .gemma = true, .exclusive = true},
    {.name = "gemma4",
     .head_norms = true,
     .any_head_size = true,
     .rope_divisors = true,
     .experts = true,
     .gemma = true,
     .exclusive = true},
    {.name = "mistral3",
     .adjacent_pairs = true,
     .any_head_size = true,
     .rope_divisors = true,
     .exclusive = true},
    {.name = "qwen3vl",
     .head_norms = true,
     .any_head_size = true,
     .classifier = true,
     .exclusive = true},
    {.name = "qwen35", .head_norms = true, .any_head_size = true, .exclusive = true},
    {.name = "qwen35moe",
     .head_norms = true,
     .any_head_size = true,
     .dense = false,
     .experts = true,
     .exclusive = true},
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
    {"granitemoe", "granitemoe"},
    {"mixtral", "llama"},
    {"qwen3_moe", "qwen3moe"},
    {"deepseek_v3", "deepseek2"},
    {"glm_moe_dsa", "glm-dsa"},
    {"gemma3_text", "gemma3"},
    {"gemma4_text", "gemma4"},
    {"ministral3", "mistral3"},
    {"qwen3_vl_text", "qwen3vl"},
    {"qwen3_5_text", "qwen35"},
    {"qwen3_5_moe_text", "qwen35moe"},
});

bool loads(const Graph& graph, Role role) {
  using enum Kind;
  if (!role.bias) return graph.head_norms || (role.kind != QueryNorm && role.kind != KeyNorm);
  if (role.kind == Router || role.kind == IndexKeyNorm) return graph.latent;
  if (role.kind == Query || role.kind == Key || role.kind == Value) return !graph.exclusive;
  return graph.all_biases &&
         (role.kind == Output || role.kind == Gate || role.kind == Up || role.kind == Down);
}

bool has_multipliers(const Architecture& model) {
  const double attention = model.attention_scale * std::sqrt(static_cast<double>(model.head_dim));
  return model.embedding_multiplier != 1 || model.residual_multiplier != 1 ||
         model.logits_divisor != 1 || std::abs(attention - 1) > 1e-6;
}

std::optional<std::string> experts_obstacle(const Graph& graph, const Architecture& model) {
  const Experts& experts = model.experts;
  if (experts.count == 0) {
    return graph.dense ? std::nullopt : std::optional<std::string>("a model without experts");
  }
  if (!graph.experts) return "experts";
  if (experts.count > kMaxExperts) return fmt::format("more than {} experts", kMaxExperts);
  if (graph.latent) {
    if (experts.shared_width == 0) return "a model without a shared expert";
    return beyond_deepseek(model);
  }
  if (!experts.normalize) return "norm_topk_prob = false";
  if (std::ranges::count(experts.in_layer, false) > 0) return "layers without experts";
  return std::nullopt;
}

// llama.cpp recognises the models that have no low-rank query by these sizes alone.
bool is_taken_for_lite(const Architecture& model) {
  return model.layers == 26 || model.layers == 27 ||
         (model.layers == 48 && model.vocabulary == 128256);
}

std::optional<std::string> latent_obstacle(const Graph& graph, const Architecture& model) {
  if (graph.latent != (model.latent.rank > 0) || graph.indexer != (model.indexer.top_k > 0)) {
    return "this kind of attention";
  }
  if (!graph.latent) return std::nullopt;
  if (!graph.indexer && model.latent.query_rank > 0 && is_taken_for_lite(model)) {
    return fmt::format("a q_lora_rank in a model of {} layers", model.layers);
  }
  for (int layer = 0; graph.indexer && layer < model.layers; ++layer) {
    if (!model.indexer.in_layer[layer]) {
      return "indexers that layers share, as --format mlx --runtime mlx-vlm does";
    }
  }
  // The graph rescales attention for any scaling as if it were yarn, and glm-dsa cannot undo that.
  const bool yarn = model.rope.scaling == Rope::Scaling::Yarn && model.rope.factor > 1;
  if (model.rope.scaling != Rope::Scaling::None && (graph.indexer || !yarn)) {
    return "this rope scaling";
  }
  return std::nullopt;
}

std::optional<std::string> gemma_obstacle(const Architecture& model) {
  using Scaling = Rope::Scaling;
  if (model.window_rope.value_or(Rope{}).scaling != Scaling::None) return "a window's rope scaling";
  if (model.full_heads) {
    const bool fits =
        model.rope.scaling == Scaling::None || model.rope.scaling == Scaling::Proportional;
    return fits ? std::nullopt : std::optional<std::string>("this rope scaling");
  }
  if (model.rope.scaling != Scaling::None && model.rope.scaling != Scaling::Linear)
    return "this rope scaling";
  if (!full_attention_period(model)) return "these layer_types";
  // llama.cpp reads no key for this. It knows the one model that differs by its depth.
  const std::int64_t scalar = model.layers == 62 ? model.hidden / model.heads : model.head_dim;
  if (std::abs(model.attention_scale * std::sqrt(scalar) - 1) > 1e-6) {
    return fmt::format("a query_pre_attn_scalar other than {}", scalar);
  }
  return std::nullopt;
}

std::optional<std::string> delta_obstacle(const Architecture& model) {
  if (model.delta.key_heads == 0) return std::nullopt;
  if (!full_attention_period(model)) return "these layer_types";
  if (model.delta.key_width != model.delta.value_width)
    return "linear keys and values of different widths";
  return std::nullopt;
}

std::optional<std::string> classifier_obstacle(const Graph& graph, const Source& source) {
  const Classifier& classifier = source.architecture().classifier;
  if (!source.has(kScore)) return std::nullopt;
  if (!graph.classifier) return "a classifier or reward head";
  if (classifier.by_token) return "a score for each token";
  if (classifier.chooses_one) return std::nullopt;
  return "a reward, or scores that are not one choice among labels, since it takes their softmax";
}

// What `source` has and `graph` does not compute.
std::optional<std::string> obstacle(const Graph& graph, const Source& source) {
  const Architecture& model = source.architecture();
  if (auto missing = classifier_obstacle(graph, source)) return missing;
  if (auto missing = latent_obstacle(graph, model)) return missing;
  if (auto missing = experts_obstacle(graph, model)) return missing;
  if (auto missing = graph.gemma ? gemma_obstacle(model) : delta_obstacle(model)) return missing;
  for (const auto& [role, tensor] : source.tensors()) {
    if (!loads(graph, role)) return "the tensor " + tensor.name;
  }
  if (graph.head_norms && !graph.exclusive && !source.has({.layer = 0, .kind = Kind::QueryNorm})) {
    return "queries and keys without norms";
  }
  if (!graph.any_head_size && model.heads * model.head_dim != model.hidden) {
    return fmt::format("a head_dim of {}", model.head_dim);
  }
  if (!graph.rope_divisors && !rope_divisors(model).empty()) {
    return "this rope scaling (only linear, and yarn with its default ramp)";
  }
  if (!graph.multipliers && !graph.latent && !graph.gemma && has_multipliers(model)) {
    return "scaled attention, residuals or logits";
  }
  return std::nullopt;
}

}  // namespace

const Graph* find_graph(std::string_view name) {
  const auto found = std::ranges::find(kGraphs, name, &Graph::name);
  return found == kGraphs.end() ? nullptr : &*found;
}

bool loads_mtp(const Architecture& model, int layers) {
  return model.indexer.top_k > 0 || (model.delta.key_heads > 0 && layers == 1);
}

const Graph& choose_graph(const Source& source, Progress& progress) {
  const Architecture& model = source.architecture();
  const auto family = std::ranges::find(kFamilies, model.model_type, &Family::model_type);
  if (family == kFamilies.end()) {
    refuse("GGUF output does not support {} models; choose another --format", model.model_type);
  }
  const bool plain_qwen = family->graph == "qwen3vl" && source.tower().empty();
  const Graph& own = *find_graph(plain_qwen ? "qwen3" : family->graph);
  if (model.mtp_layers > 0 && !loads_mtp(model, model.mtp_layers)) {
    refuse("llama.cpp b9222's {} loads {} multi-token-prediction layer; use --mtp strip", own.name,
           loads_mtp(model, 1) ? "only one" : "no");
  }
  const std::optional<std::string> missing = obstacle(own, source);
  if (!missing) return own;
  const std::string reason = fmt::format("llama.cpp's {} does not support {}", own.name, *missing);
  for (const Graph& other : kGraphs) {
    if (own.exclusive || other.exclusive || obstacle(other, source)) continue;
    progress.note(fmt::format("{}, so the file is written as {}", reason, other.name));
    return other;
  }
  refuse("{}; choose another --format", reason);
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
