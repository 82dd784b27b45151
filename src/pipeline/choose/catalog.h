#pragma once

#include <set>

#include "plan/budget.h"
#include "plan/costs.h"
#include "target/target.h"

namespace bitwright {

/// A cost table for one source and target, with the roles and codecs behind its names. It starts
/// with units that have no options.
class Catalog {
 public:
  /// `source` and `target` must outlive it.
  Catalog(const NamedWeights& source, const Target& target);

  CostTable table;

  [[nodiscard]] std::size_t size() const { return roles_.size(); }

  [[nodiscard]] const NamedWeights& source() const { return source_; }

  /// In the order of the unit's members.
  [[nodiscard]] const std::vector<Role>& roles(std::size_t unit) const { return roles_[unit]; }
  [[nodiscard]] const Codec& codec(const TypeOption& option) const {
    return codecs_.at(option.type);
  }
  [[nodiscard]] bool accepts(std::size_t unit, const Codec& codec) const;

  /// The type that the source has the unit in, if it is quantized already and the format has that
  /// too.
  [[nodiscard]] std::optional<Codec> source_codec(std::size_t unit) const;

  /// The legal codecs of the default menu, less those that the source's own type makes pointless.
  [[nodiscard]] std::vector<Codec> default_menu(std::size_t unit) const;

  /// Adds an option if the runtime loads the unit in that codec, and says whether it does.
  bool offer(std::size_t unit, const Codec& codec);

  /// Fixes the unit's type. Refuses one that the runtime would not load.
  void pin(std::size_t unit, std::string_view type);

  /// The rotation that the unit may be stored under; null if there is none.
  [[nodiscard]] std::shared_ptr<const Rotation> rotation(std::size_t unit) const {
    return target_.rotation(roles_[unit].front());
  }

  /// The units that take it, unless their type is a float.
  std::set<std::size_t> rotated;

  [[nodiscard]] Assignment assignment(const Choice& choice) const;
  [[nodiscard]] std::int64_t file_bytes(const Choice& choice) const;

  /// file_bytes, for a planner. It refers to this catalog.
  [[nodiscard]] FileBytes sizer() const {
    return [this](const Choice& choice) { return file_bytes(choice); };
  }

  /// Sets the table's overhead to the most that the smallest or the largest options need.
  void estimate_overhead();

 private:
  const NamedWeights& source_;
  const Target& target_;
  std::vector<Codec> menu_;
  std::vector<std::vector<Role>> roles_;
  std::map<std::string, Codec> codecs_;
};

}  // namespace bitwright
