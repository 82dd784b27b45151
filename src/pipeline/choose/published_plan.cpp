#include "pipeline/choose/published_plan.h"

#include <map>
#include <set>

#include "base/error.h"
#include "plan/names.h"
#include "plan/recipe.h"
#include "target/names.h"

namespace bitwright {
namespace {

/// The same for a matrix inside any wrapper, in any letter case, with or without ".weight".
std::string key_of(std::string_view name) { return matrix_key(base_name(fold_word(name))); }

/// Finds the width of a role under its name in the source or in mlx-lm.
class Lookup {
 public:
  Lookup(const NamedWeights& source, const PublishedMix& mix)
      : source_(source),
        mix_(mix),
        places_(source.checkpoint() != nullptr ? mlx_places(*source.checkpoint()) : Places()) {
    for (const auto& [name, width] : mix.matrices) {
      const auto [first, fresh] = names_.emplace(key_of(name), name);
      if (!fresh) refuse("the plan has both {} and {}; keep one", first->second, name);
      unused_.insert(name);
    }
    for (const auto& [role, tensor] : source.tensors()) {
      if (!is_matrix(role) && !is_vector(role) && find(role) != nullptr)
        kept_float.push_back(tensor.name);
    }
    if (const auto head = names_.find("lm_head"); head != names_.end() && !source.has(kHead)) {
      unused_.erase(head->second);
      names_.emplace("embed_tokens", head->second);
    }
  }

  const PublishedMix::Width* find(Role role) {
    const SourceTensor& tensor = source_.tensors().at(role);
    const std::string in_mlx = places_.contains(role) ? places_.at(role).name : "";
    for (const std::string& name : {tensor.label(), in_mlx, tensor.name}) {
      const auto found = names_.find(key_of(name));
      if (found == names_.end()) continue;
      unused_.erase(found->second);
      return &mix_.matrices.at(found->second);
    }
    return nullptr;
  }

  [[nodiscard]] std::vector<std::string> unused() const { return {unused_.begin(), unused_.end()}; }

  std::vector<std::string> kept_float;  ///< listed, but never quantized here, such as routers

 private:
  const NamedWeights& source_;
  const PublishedMix& mix_;
  Places places_;
  std::map<std::string, std::string> names_;
  std::set<std::string> unused_;
};

// In GGUF, a width means the K-quant, whatever the report's group.
Codec codec_of(const PublishedMix::Width& width, const Catalog& catalog, const Target& target) {
  if (!width.type.empty()) return target.codec(width.type);
  return codec_near(target, width.bits,
                    catalog.table.format == "gguf" ? std::nullopt : width.group);
}

}  // namespace

std::vector<Codec> codecs_for_mix(const Catalog& catalog, const Target& target,
                                  const PublishedMix& mix, Progress& progress) {
  Lookup lookup(catalog.source(), mix);
  std::vector<Codec> codecs;
  std::vector<std::string> unlisted;
  std::vector<std::string> widened;
  for (std::size_t index = 0; index < catalog.size(); ++index) {
    const CostUnit& unit = catalog.table.units[index];
    std::map<int, const PublishedMix::Width*> widths;
    for (const Role role : catalog.roles(index)) {
      if (const PublishedMix::Width* width = lookup.find(role)) widths[width->bits] = width;
    }
    if (widths.size() > 1) widened.push_back(unit.name);
    if (!widths.empty()) {
      codecs.push_back(codec_of(*widths.rbegin()->second, catalog, target));
    } else if (!unit.linear && mix.unlisted_table_bits) {
      codecs.push_back(target.codec_for_bits(*mix.unlisted_table_bits, std::nullopt));
    } else {
      codecs.push_back(target.codec_for_bits(kFloatBits, std::nullopt));
      unlisted.push_back(unit.listed().front());
    }
  }
  if (const std::vector<std::string> unknown = lookup.unused(); !unknown.empty()) {
    refuse("the plan does not fit this model; the model has no matrix named {}", some_of(unknown));
  }
  const auto warn = [&](std::string_view what, const std::vector<std::string>& names) {
    if (!names.empty()) progress.warn(fmt::format("{}: {}", what, some_of(names)));
  };
  warn("what the plan does not list stays float", unlisted);
  warn("routers and the like stay float, though the plan lists them", lookup.kept_float);
  warn("matrices that the runtime fuses take the widest of their widths", widened);
  return codecs;
}

}  // namespace bitwright
