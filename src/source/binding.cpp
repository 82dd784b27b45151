#include "source/binding.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "source/adapter_merge.h"
#include "source/binder.h"
#include "source/classifier.h"
#include "source/views.h"

namespace bitwright {
namespace {

constexpr std::array kPlacements{
    Placement{"model.", "lm_head.weight"},
    Placement{"", "lm_head.weight"},
    Placement{"backbone.", "lm_head.weight"},
    Placement{"model.language_model.", "lm_head.weight"},
    Placement{"model.text_model.", "lm_head.weight"},
    Placement{"language_model.model.", "language_model.lm_head.weight"},
};

Placement find_placement(const Checkpoint& checkpoint, const Blueprint& blueprint) {
  const auto found = std::ranges::find_if(kPlacements, [&](const Placement& placement) {
    return checkpoint.find(fmt::format("{}{}.weight", placement.decoder, blueprint.final_norm)) !=
           nullptr;
  });
  return found != kPlacements.end() ? *found : Placement{blueprint.root};
}

/// A layer of the checkpoint, by the start of its tensors' names.
struct StoredLayer {
  StoredLayer(int layer, std::string start) : number(layer), prefix(std::move(start)) {}
  StoredLayer(const Placement& placement, int layer)
      : StoredLayer(layer, fmt::format("{}layers.{}.", placement.decoder, layer)) {}

  [[nodiscard]] std::string name(const Module& module, bool bias = false) const {
    if (is_bare({.kind = module.kinds.front()})) return prefix + module.name;
    return fmt::format("{}{}.{}", prefix, module.name, bias ? "bias" : "weight");
  }

  [[nodiscard]] std::string name(std::string_view pattern, int expert = 0) const {
    return prefix + fmt::format(fmt::runtime(pattern), expert);
  }

  int number;
  std::string prefix;
};

void claim_modules(const Modules& modules, const StoredLayer& layer, Binder& binder) {
  for (const Module& module : modules) {
    std::vector<Role> roles;
    roles.reserve(module.kinds.size());
    for (const Kind kind : module.kinds) roles.push_back({.layer = layer.number, .kind = kind});
    binder.claim(layer.name(module), roles, module.interleaving);
    if (!module.bias) continue;
    std::ranges::transform(roles, roles.begin(), bias_of);
    binder.claim(layer.name(module, /*bias=*/true), roles);
  }
}

void claim_experts(const Blueprint& blueprint, const StoredLayer& layer, Binder& binder) {
  const auto found =
      std::ranges::find_if(blueprint.expert_layouts, [&](const ExpertLayout& layout) {
        return binder.is_stored(layer.name(layout.pattern(Kind::Up))) ||
               binder.is_stored(layer.name(layout.down));
      });
  const bool stored = found != blueprint.expert_layouts.end();
  const ExpertLayout& layout = stored ? *found : blueprint.expert_layouts.front();
  const Role router{.layer = layer.number, .kind = Kind::Router};
  binder.claim(layer.name(layout.router), {router});
  if (const std::vector<std::string_view>& names = blueprint.router_biases; !names.empty()) {
    const auto name = std::ranges::find_if(
        names, [&](std::string_view each) { return binder.is_stored(layer.name(each)); });
    binder.claim(layer.name(name != names.end() ? *name : names.front()), {bias_of(router)});
  }
  if (layout.is_stacked()) {
    return binder.claim_stacks(layout, layer.prefix, layer.number);
  }
  // Where the first expert is missing, naming it is enough.
  const int count = stored ? blueprint.architecture.experts.count : 1;
  for (int expert = 0; expert < count; ++expert) {
    for (const Kind kind : {Kind::Gate, Kind::Up, Kind::Down}) {
      if (layout.pattern(kind).empty()) continue;
      binder.claim(layer.name(layout.pattern(kind), expert),
                   {Role{.layer = layer.number, .kind = kind, .expert = expert}});
    }
  }
}

void keep_mtp_layer(const MtpLayer& mtp, const Blueprint& blueprint, const StoredLayer& layer,
                    Binding& binding, Binder& binder) {
  Architecture& model = binding.architecture;
  ++model.mtp_layers;
  model.add_layer(mtp.blocks);
  claim_modules(mtp.modules, layer, binder);
  if (model.has_experts(layer.number)) claim_experts(blueprint, layer, binder);
  for (const Modules& modules : mtp.optional) {
    if (binder.is_stored(layer.name(modules.front()))) claim_modules(modules, layer, binder);
  }
}

// What is stored counts, since configs often declare layers that their publishers have removed.
void claim_mtp_layers(const Blueprint& blueprint, const Placement& placement, SourceOptions options,
                      Binding& binding, Binder& binder) {
  if (!blueprint.mtp) return;
  const MtpLayer& mtp = *blueprint.mtp;
  const int first = blueprint.architecture.layers;
  const auto layer_at = [&](int index) {
    return mtp.root.empty()
               ? StoredLayer(placement, first + index)
               : StoredLayer(first + index, fmt::format("{}layers.{}.", mtp.root, index));
  };
  int& count = binding.stored_mtp_layers;
  while (binder.is_stored(layer_at(count).name(mtp.modules.front()))) ++count;

  for (int index = 0; index < count; ++index) {
    const StoredLayer layer = layer_at(index);
    if (!options.keep_mtp) {
      binder.skip(mtp.root.empty() ? std::string_view(layer.prefix) : mtp.root, /*reported=*/false);
      continue;
    }
    keep_mtp_layer(mtp, blueprint, layer, binding, binder);
    if (index == 0) claim_modules(mtp.shared, StoredLayer(first, std::string(mtp.root)), binder);
  }
}

// A class such as Qwen3Model has no head to tie, whatever its config says.
bool is_encoder(const Stored& stored, const Placement& placement, const Architecture& model) {
  if (stored.wrapper != nullptr && !placement.decoder.empty()) return false;
  if (model_class(stored.config).ends_with("Model"))
    return placement.decoder.empty() || !model.tied;
  return !model.tied && (placement.decoder.empty() || model.pooled);
}

// transformers ties in either direction, so a tied table may be stored under either name.
void claim_tables(const Stored& stored, const Placement& placement, std::string_view table,
                  Architecture& model, Binder& binder) {
  const std::string embedding = fmt::format("{}{}.weight", placement.decoder, table);
  const std::string head(placement.head);
  const bool head_stored = binder.is_stored(head);
  if (model.tied && head_stored && !binder.is_stored(embedding)) {
    return binder.claim(head, {kEmbedding});
  }
  binder.claim(embedding, {kEmbedding});
  if (!model.has_head) return binder.skip(head, /*reported=*/true);
  if (!head_stored && is_encoder(stored, placement, model)) {
    model.has_head = false;
    model.tied = false;
  } else if (head_stored || !model.tied) {
    binder.claim(head, {kHead});
  }
}

bool same_values(const Location& a, const Location& b) {
  constexpr std::int64_t kRowsAtOnce = 256;
  std::vector<float> left;
  std::vector<float> right;
  for (std::int64_t row = 0; row < a.shape.rows && left == right; row += kRowsAtOnce) {
    left.resize(std::min(kRowsAtOnce, a.shape.rows - row) * a.shape.cols);
    right.resize(left.size());
    read_rows(a, row, left);
    read_rows(b, row, right);
  }
  return left == right;
}

// A tied config with both tables stored: transformers ties them only if they are equal.
void settle_stored_head(const Stored& stored, Binding& binding) {
  const auto head = binding.tensors.find(kHead);
  if (!binding.architecture.tied || head == binding.tensors.end()) return;
  if (same_values(binding.locations.at(kEmbedding), binding.locations.at(kHead))) {
    binding.locations.erase(kHead);
    binding.tensors.erase(head);
  } else {
    binding.architecture.tied = false;
    stored.config.warn(fmt::format(
        "the config ties the head to the embedding, but {}{} differs from it; keeping both, as "
        "transformers does",
        stored.adapter != nullptr ? "with the adapter " : "", head->second.name));
  }
}

}  // namespace

std::string model_class(const Config& config) {
  const auto classes = config.texts("architectures").value_or(std::vector<std::string>{});
  return classes.empty() ? "" : classes.front();
}

Binding bind_tensors(const Blueprint& blueprint, const Stored& stored, SourceOptions options) {
  Binding binding{blueprint.architecture};
  Architecture& model = binding.architecture;
  const Placement placement = find_placement(stored.checkpoint, blueprint);
  Binder binder(stored, blueprint, binding);
  claim_classifier(stored, model, binder);
  claim_tables(stored, placement, blueprint.embedding, model, binder);
  claim_modules(blueprint.outside_layers, StoredLayer(-1, std::string(placement.decoder)), binder);
  if (stored.wrapper != nullptr) binder.skip_tower(*stored.wrapper);
  for (int number = 0; number < model.layers; ++number) {
    const StoredLayer layer(placement, number);
    claim_modules(blueprint.layers[number], layer, binder);
    if (model.has_experts(number)) claim_experts(blueprint, layer, binder);
    if (std::optional<NgramMemory>& memory = model.stack[number].front().memory) {
      binder.claim_parts(layer.name(blueprint.ngram_table), {number, Kind::NgramTable});
      binder.claim_hashes(layer.name(blueprint.ngram_hashes), *memory);
    }
  }
  if (!blueprint.dropped.empty()) binder.skip(blueprint.dropped, /*reported=*/true);
  claim_mtp_layers(blueprint, placement, options, binding, binder);
  binder.claim(fmt::format("{}{}.weight", placement.decoder, blueprint.final_norm), {kFinalNorm});
  for (const std::string& prefix : blueprint.unused) {
    binder.skip(fmt::format("{}{}", placement.decoder, prefix), /*reported=*/true);
  }
  binder.finish(stored.config, stored.family);

  if (stored.wrapper != nullptr && options.keep_tower) {
    binding.tower = tower_tensors(*stored.wrapper, stored.checkpoint);
  }
  if (stored.adapter != nullptr) merge_adapter(*stored.adapter, blueprint, stored, binding);
  settle_stored_head(stored, binding);
  if (options.split_latent) split_latent(binding);
  if (options.tile_value_heads) tile_value_heads(binding);

  const FloatType usual = binding.tensors.at(kEmbedding).type;
  for (auto& [role, tensor] : binding.tensors) {
    if (tensor.fp8 || tensor.mxfp4) tensor.type = usual;
  }
  return binding;
}

}  // namespace bitwright
