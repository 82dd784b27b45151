#include "pipeline/choose/catalog.h"

#include <algorithm>

#include "base/error.h"
#include "plan/names.h"
#include "plan/pins.h"

namespace bitwright {
namespace {

/// The prefix of a unit's name, by its first member, where that is not "linear".
std::string_view fused_prefix(Kind kind) {
  switch (kind) {
    case Kind::Query: return "qkv";
    case Kind::QueryDown: return "qkv_a";
    case Kind::DeltaInput: return "qkvz";
    case Kind::Gate: return "gate_up";
    default: return "fused";
  }
}

std::string unit_name(const CostUnit& unit, Kind first) {
  const std::string_view member = unit.pattern ? *unit.pattern : unit.members.front();
  const std::string_view module = module_name(member);
  const std::string_view part = member.substr(tensor_name(member).size());
  if (unit.pattern) return fmt::format("experts::{}{}", module, part);
  if (unit.members.size() > 1) {
    return fmt::format("{}::{}", fused_prefix(first), module.substr(0, module.rfind('.')));
  }
  return fmt::format("{}::{}{}", unit.linear ? "linear" : "embedding", module, part);
}

// Of a prompt, only the last token reaches the head.
Uses uses_of(const NamedWeights& source, Role role) {
  const Extent model = source.extent();
  if (role == (source.has(kHead) ? kHead : kEmbedding))
    return {.generation = model.has_head ? 1.0 : 0};
  if (is_table(role) || role.layer >= model.layers) return {};
  const double share =
      role.expert >= 0 && model.experts > 0 ? 1.0 * model.experts_used / model.experts : 1;
  return {.prompt = share, .generation = share};
}

}  // namespace

Catalog::Catalog(const NamedWeights& source, const Target& target)
    : table{.parameters = source.parameters()},
      source_(source),
      target_(target),
      menu_(target.default_menu()),
      roles_(target.units()) {
  if (source.checkpoint() != nullptr && !source.checkpoint()->tower().empty())
    table.vision_bytes = target.tower().bytes;
  for (const std::vector<Role>& roles : roles_) {
    CostUnit& unit = table.units.emplace_back();
    const Role first = roles.front();
    unit.linear = !is_table(first);
    for (const Role role : roles) {
      const SourceTensor& tensor = source.tensors().at(role);
      unit.members.push_back(tensor.label());
      unit.parameters += tensor.shape.size();
    }
    if (first.expert >= 0) unit.pattern = common_pattern(unit.members);
    unit.name = unit_name(unit, first.kind);
    if (!target.gguf_name(first).empty()) unit.uses = uses_of(source, first);
  }
}

bool Catalog::accepts(std::size_t unit, const Codec& codec) const {
  return std::ranges::all_of(roles_[unit], [&](Role role) { return target_.accepts(role, codec); });
}

std::optional<Codec> Catalog::source_codec(std::size_t unit) const {
  if (!source_.tensors().at(roles_[unit].front()).mxfp4) return std::nullopt;
  return target_.mxfp4();
}

std::vector<Codec> Catalog::default_menu(std::size_t unit) const {
  std::vector<Codec> menu = menu_;
  std::erase_if(menu, [&](const Codec& codec) {
    return !accepts(unit, codec) || !target_.is_usual(roles_[unit].front(), codec);
  });
  if (const std::optional<Codec> stored = source_codec(unit)) {
    const auto bytes = [&](const Codec& codec) {
      return target_.matrix_bytes(roles_[unit].back(), codec);
    };
    std::erase_if(menu, [&](const Codec& codec) { return bytes(codec) >= bytes(*stored); });
    menu.push_back(*stored);
  }
  return menu;
}

bool Catalog::offer(std::size_t unit, const Codec& codec) {
  if (table.units[unit].find(codec.name)) return true;
  if (!accepts(unit, codec)) return false;
  TypeOption option{.type = codec.name, .bits = codec.bits};
  for (const Role role : roles_[unit]) option.bytes += target_.matrix_bytes(role, codec);
  table.units[unit].options.push_back(option);
  codecs_.emplace(codec.name, codec);
  return true;
}

void Catalog::pin(std::size_t unit, std::string_view type) {
  const Codec codec = target_.codec(type);
  if (!offer(unit, codec)) {
    for (const Codec& other : menu_) offer(unit, other);  // for the refusal to list
  }
  require_option(table.units[unit], codec.name);
  table.units[unit].pinned = codec.name;
}

Assignment Catalog::assignment(const Choice& choice) const {
  Assignment result;
  for (std::size_t unit = 0; unit < size(); ++unit) {
    Codec chosen = codec(table.units[unit].options[choice[unit]]);
    if (rotated.contains(unit) && !chosen.plain) chosen.rotation = rotation(unit);
    for (const Role role : roles_[unit]) result[role] = chosen;
  }
  // llama.cpp refuses a rotated embedding where nothing else is.
  const auto is_other = [](const auto& entry) {
    return entry.first != kEmbedding && entry.second.rotation;
  };
  if (result.contains(kEmbedding) && std::ranges::none_of(result, is_other))
    result[kEmbedding].rotation.reset();
  return result;
}

std::int64_t Catalog::file_bytes(const Choice& choice) const {
  return target_.file_bytes(assignment(choice));
}

void Catalog::estimate_overhead() {
  Choice smallest;
  Choice largest;
  for (const CostUnit& unit : table.units) {
    const auto [low, high] = std::ranges::minmax_element(unit.options, {}, &TypeOption::bytes);
    smallest.push_back(low - unit.options.begin());
    largest.push_back(high - unit.options.begin());
  }
  table.overhead_bytes = std::max(file_bytes(smallest) - unit_bytes(table, smallest),
                                  file_bytes(largest) - unit_bytes(table, largest));
}

}  // namespace bitwright
