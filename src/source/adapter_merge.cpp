#include "source/adapter_merge.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.h"
#include "source/classifier.h"

namespace bitwright {
namespace {

constexpr std::string_view kHeadModule = "lm_head";

std::string module_of(std::string_view name) {
  return std::string(name.substr(0, name.rfind('.')));
}

[[noreturn]] void refuse_misfit(const std::string& fault) {
  refuse("the adapter does not fit these weights: {}; check that it was trained on this model",
         fault);
}

class Merger {
 public:
  Merger(const Adapter& adapter, const Blueprint& blueprint, Binding& binding)
      : adapter_(adapter), blueprint_(blueprint), binding_(binding), model_(binding.architecture) {}

  void merge_decoder() {
    resize_and_untie();
    std::map<std::string_view, std::int64_t> fused_rows;
    for (const auto& [role, tensor] : binding_.tensors) {
      fused_rows[tensor.name] += role.bias ? tensor.shape.cols : tensor.shape.rows;
    }
    for (auto& [role, tensor] : binding_.tensors) {
      Location& location = binding_.locations.at(role);
      const std::string key = key_of(role);
      replace(key, location);
      if (is_bare(role)) continue;
      if (role.expert >= 0) {
        if (!role.bias) location.update = expert_update(role);
        if (interleaves_experts()) location.update_rows = tensor.rows;
        if (location.update.rank > 0) tensor.mxfp4 = false;  // its stored codes are out of date
      } else if (role.kind == Kind::Router && !role.bias) {
        location.update = router_update(role);
      } else if (const LoraPair* pair = take(module_of(key), role.bias)) {
        const std::int64_t rows = fused_rows[tensor.name];
        location.update = role.bias ? bias_update(*pair, rows)
                                    : update(*pair, pair->module, {rows, tensor.shape.cols});
        location.update_rows = tensor.rows;
      }
    }
  }

  void merge_tower() {
    for (TowerTensor& tensor : binding_.tower) {
      const std::string key = adapter_key(tensor.name);
      if (const StoredTensor* whole = take_replacement(key, tensor.stored->shape)) {
        tensor.stored = whole;
      }
      const bool bias = key.ends_with(".bias");
      if (tensor.stored->shape.empty() || !(bias || key.ends_with(".weight"))) continue;
      const LoraPair* pair = take(module_of(key), bias);
      if (pair == nullptr) continue;
      const std::int64_t rows = tensor.stored->shape.front();
      const Shape shape{rows, tensor.stored->elements() / rows};
      tensor.update = bias ? bias_update(*pair, rows) : update(*pair, pair->module, shape);
      if (bias) std::swap(tensor.update.rows, tensor.update.cols);  // a tower's vector is a column
    }
  }

  /// Parts of the model that are not written need no merging.
  void refuse_unused(const Wrapper* stripped) const {
    const auto check = [&](const std::string& key, const StoredTensor* tensor) {
      const auto starts = [&](std::string_view prefix) { return key.starts_with(prefix); };
      if (tensor == nullptr || used_.contains(tensor) ||
          std::ranges::any_of(blueprint_.unused, starts) ||
          (!model_.has_head && starts(kHeadModule)) ||
          (stripped != nullptr && is_in_tower(*stripped, key))) {
        return;
      }
      refuse_misfit(fmt::format("they have no place for {}", tensor->name));
    };
    for (const auto& [key, tensor] : adapter_.replacements) check(key, tensor);
    for (const auto& [key, pair] : adapter_.pairs) {
      check(key, pair.a);
      check(key, pair.bias);
    }
  }

 private:
  [[nodiscard]] bool interleaves_experts() const {
    return blueprint_.expert_layouts.front().interleaved;
  }

  // A tied table may be stored under either name.
  [[nodiscard]] std::string key_of(Role role) const {
    if (role == kEmbedding) return fmt::format("{}.weight", blueprint_.embedding);
    return adapter_key(binding_.tensors.at(role).name);
  }

  [[nodiscard]] const StoredTensor* whole_table(std::string_view module) const {
    const auto found = adapter_.replacements.find(fmt::format("{}.weight", module));
    return found == adapter_.replacements.end() ? nullptr : found->second;
  }

  // An adapter that was trained with added tokens brings longer tables.
  void resize_and_untie() {
    const auto touches = [&](std::string_view module) {
      return whole_table(module) != nullptr || adapter_.pairs.contains(module);
    };
    const bool untie = model_.tied && !binding_.tensors.contains(kHead) &&
                       (touches(blueprint_.embedding) || touches(kHeadModule));
    if (untie) {
      binding_.locations[kHead] = binding_.locations.at(kEmbedding);
      (binding_.tensors[kHead] = binding_.tensors.at(kEmbedding)).name = "lm_head.weight";
    }
    const StoredTensor* table = whole_table(blueprint_.embedding);
    if (table == nullptr || table->shape.size() != 2 || table->shape[1] != model_.hidden) return;
    const Location replaced{.matrix = {table, {table->shape[0], model_.hidden}},
                            .shape = {table->shape[0], model_.hidden}};
    const bool head_follows = untie && !adapter_.config.copies_embedding;
    if (head_follows) binding_.locations[kHead] = replaced;
    if (table->shape[0] == model_.vocabulary) return;
    if (table->bytes.empty() || model_.layer_input > 0 ||
        (model_.has_head && !head_follows && whole_table(kHeadModule) == nullptr)) {
      refuse_misfit(fmt::format("its embedding has {} tokens, and another table has {}",
                                table->shape[0], model_.vocabulary));
    }
    model_.vocabulary = table->shape[0];
    for (const Role role : {kEmbedding, kHead}) {
      if (!binding_.tensors.contains(role)) continue;
      binding_.locations[role] = replaced;  // the head's own replacement comes later
      binding_.tensors[role].shape = replaced.shape;
    }
  }

  const StoredTensor* take_replacement(const std::string& key,
                                       const std::vector<std::int64_t>& shape) {
    const auto found = adapter_.replacements.find(key);
    if (found == adapter_.replacements.end()) return nullptr;
    const StoredTensor* whole = found->second;
    if (whole->shape != shape) {
      refuse_misfit(fmt::format("{} has shape {}, not {}", whole->name, whole->shape, shape));
    }
    used_.insert(whole);
    return whole;
  }

  void replace(const std::string& key, Location& location) {
    const StoredTensor* whole = take_replacement(key, location.matrix.tensor->shape);
    if (whole == nullptr) return;
    location.matrix = {.tensor = whole, .shape = location.matrix.shape};
  }

  /// Null unless the adapter adds to this module's weight or, with `bias`, to its bias.
  const LoraPair* take(const std::string& module, bool bias = false) {
    const auto found = adapter_.pairs.find(module);
    if (found == adapter_.pairs.end()) return nullptr;
    const StoredTensor* part = bias ? found->second.bias : found->second.a;
    if (part == nullptr) return nullptr;
    used_.insert(part);
    return &found->second;
  }

  /// The rank and the scale alone. `name` is what peft matches its patterns against.
  LowRank strength(const std::string& name) {
    const auto [entry, added] = strengths_.try_emplace(name);
    if (!added) return entry->second;
    const AdapterConfig& config = adapter_.config;
    const double rank = config.rank.of(name);
    const double scale = config.alpha.of(name) / (config.rank_stabilized ? std::sqrt(rank) : rank);
    return entry->second = {.rank = std::llround(rank), .scale = static_cast<float>(scale)};
  }

  static bool is_shaped(const StoredTensor& tensor, Shape shape) {
    return tensor.shape.size() >= 2 && tensor.shape.front() == shape.rows &&
           tensor.elements() == shape.size();
  }

  // For `count` stacked matrices, A is [count, rank, inputs] and B is [outputs, rank, count], each
  // flattened to two axes.
  LowRank update(const LoraPair& pair, const std::string& name, Shape shape, std::int64_t count = 1,
                 std::int64_t index = 0) {
    LowRank result = strength(name);
    if (pair.table) std::swap(shape.rows, shape.cols);
    const std::int64_t ranks = result.rank * count;
    if (!is_shaped(*pair.a, {ranks, shape.cols}) || !is_shaped(*pair.b, {shape.rows, ranks})) {
      refuse_misfit(fmt::format("the factors of {} are {} and {}, not [{}, {}] and [{}, {}]", name,
                                pair.b->shape, pair.a->shape, shape.rows, ranks, ranks,
                                shape.cols));
    }
    result.rows = {.tensor = pair.b, .first = index, .step = ranks, .rank_step = count};
    result.cols = {
        .tensor = pair.a, .first = index * result.rank * shape.cols, .rank_step = shape.cols};
    if (pair.table) std::swap(result.rows, result.cols);
    return result;
  }

  LowRank bias_update(const LoraPair& pair, std::int64_t length) {
    if (pair.bias->elements() != length) {
      refuse_misfit(
          fmt::format("{} has shape {}, not [{}]", pair.bias->name, pair.bias->shape, length));
    }
    return {.cols = {.tensor = pair.bias}, .rank = 1, .scale = strength(pair.module).scale};
  }

  static std::string in_layer(Role role, std::string_view pattern) {
    return fmt::format("layers.{}.{}", role.layer, fmt::format(fmt::runtime(pattern), role.expert));
  }

  // An adapter has the layout that its transformers held in memory, whatever the checkpoint's is.
  // A router that is no linear layer is adapted as a parameter, under the parameter's name.
  LowRank router_update(Role role) {
    for (const ExpertLayout& layout : blueprint_.expert_layouts) {
      const LoraPair* pair = take(module_of(in_layer(role, layout.router)));
      if (pair == nullptr) continue;
      const std::string name = pair->module + (adapter_.config.adapts_parameters ? ".weight" : "");
      return update(*pair, name, shape_of(role, model_));
    }
    return {};
  }

  LowRank expert_update(Role role) {
    for (const ExpertLayout& layout : blueprint_.expert_layouts) {
      const std::string_view pattern = layout.pattern(role.kind);
      if (layout.is_stacked()) {
        if (const LowRank found = stack_update(role, in_layer(role, pattern)); found.rank > 0) {
          return found;
        }
        continue;
      }
      if (const LoraPair* pair = take(module_of(in_layer(role, pattern)))) {
        return update(*pair, pair->module, shape_of(role, model_));
      }
    }
    return {};
  }

  // peft wraps a module once for each parameter that it adapts, and only their shapes tell which
  // wrapper has which.
  LowRank stack_update(Role role, const std::string& stack) {
    const Shape own = shape_of(role, model_);
    const bool shared = role.kind != Kind::Down && model_.experts.each.is_gated();
    const Shape whole{shared ? 2 * own.rows : own.rows, own.cols};
    for (const std::string& module : {module_of(stack), module_of(stack) + ".base_layer"}) {
      const auto found = adapter_.pairs.find(module);
      if (found == adapter_.pairs.end()) continue;
      const LoraPair& pair = found->second;
      if (pair.a->shape.size() != 2 || pair.a->shape.back() != whole.cols ||
          pair.b->shape.size() != 2 || pair.b->shape.front() != whole.rows) {
        continue;
      }
      used_.insert(pair.a);
      LowRank result = update(pair, pair.module + stack.substr(stack.rfind('.')), whole,
                              model_.experts.count, role.expert);
      if (shared && role.kind == Kind::Up && !interleaves_experts())
        result.rows = result.rows.from(own.rows);
      return result;
    }
    return {};
  }

  const Adapter& adapter_;
  const Blueprint& blueprint_;
  Binding& binding_;
  Architecture& model_;
  std::set<const StoredTensor*> used_;
  std::map<std::string, LowRank> strengths_;
};

// An adapter can turn a language model into a classifier, or give a classifier other labels.
void adopt_classifier(const Adapter& adapter, const Config& whole, Binding& binding) {
  const auto weight = adapter.replacements.find("score.weight");
  if (weight == adapter.replacements.end()) return;
  const auto bias = adapter.replacements.find("score.bias");
  Architecture& model = binding.architecture;
  const bool by_token = adapter.config.task == "TOKEN_CLS" || model.classifier.by_token;
  model.classifier = read_classifier(whole, *weight->second, by_token);
  model.has_head = model.tied = false;
  binding.tensors.erase(kHead);
  binding.locations.erase(kHead);
  for (const auto& found : {weight, bias}) {
    if (found == adapter.replacements.end()) continue;
    const Role role{.kind = Kind::Score, .bias = found == bias};
    const Shape shape = shape_of(role, model);
    const std::vector expected =
        role.bias ? std::vector{shape.cols} : std::vector{shape.rows, shape.cols};
    if (found->second->shape != expected) {
      refuse_misfit(fmt::format("{} has shape {}, not {}", found->second->name,
                                found->second->shape, expected));
    }
    binding.locations[role] = {.matrix = {found->second, shape}, .shape = shape};
    binding.tensors[role] = {.name = found->first, .shape = shape};
  }
}

}  // namespace

void merge_adapter(const Adapter& adapter, const Blueprint& blueprint, const Stored& stored,
                   Binding& binding) {
  adopt_classifier(adapter, stored.whole_config, binding);
  Merger merger(adapter, blueprint, binding);
  merger.merge_decoder();
  merger.merge_tower();
  merger.refuse_unused(binding.tower.empty() ? stored.wrapper : nullptr);
}

}  // namespace bitwright
