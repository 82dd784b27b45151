#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "plan/knapsack.h"

namespace bitwright {

/// One type that a unit can take.
struct TypeOption {
  std::string type;
  int bits = 0;  ///< the width of a code, without its share of the scales
  std::int64_t bytes = 0;
  std::optional<double> cost;        ///< the predicted damage; absent if it was not measured
  std::optional<double> cost_error;  ///< its standard error, if it is a mean
};

/// How often a runtime multiplies by each of a unit's weights, for one token.
struct Uses {
  double prompt = 0;
  double generation = 0;
};

/// Matrices that must share a type.
struct CostUnit {
  std::string name;
  /// Source names. The parts of a fused source tensor add their kind: "NAME:gate".
  std::vector<std::string> members;
  std::optional<std::string> pattern;  ///< for routed experts: a glob that stands for the members
  std::int64_t parameters = 0;
  bool linear = true;  ///< false for an embedding, which nominal bits leave out
  std::vector<TypeOption> options;
  std::optional<std::string> pinned;  ///< the type of one of the options
  std::optional<Uses> uses;           ///< in GGUF, whose types have prices in time

  /// The option of this type, in any letter case.
  [[nodiscard]] std::optional<std::size_t> find(std::string_view type) const;

  /// What plans and messages call it: its pattern, or else its members.
  [[nodiscard]] std::vector<std::string> listed() const {
    return pattern ? std::vector{*pattern} : members;
  }
};

/// All that planning needs to know about one model in one format.
struct CostTable {
  std::string model;
  std::string format;
  std::optional<std::string> score;  ///< what the costs are; absent if none was measured
  std::int64_t parameters = 0;       ///< of the whole source
  std::int64_t overhead_bytes = 0;   ///< headers, norms and all else outside the units
  std::vector<CostUnit> units;
  std::optional<std::int64_t> vision_bytes;  ///< the part of the overhead that is a tower
  std::optional<bool> rotated;  ///< true if each unit was scored in the better of two bases

  /// Whether the costs add up to a KL.
  [[nodiscard]] bool predicts_kl() const { return score && *score != "relative-mse"; }
};

/// Of files of `bytes`, without the tower.
double bits_per_weight(const CostTable& table, std::int64_t bytes);

/// The bytes of the units alone.
std::int64_t unit_bytes(const CostTable& table, const Choice& choice);

std::int64_t linear_parameters(const CostTable& table);

/// The mean code width over the linear layers.
double nominal_bits(const CostTable& table, const Choice& choice);

/// Absent if any chosen option has no cost.
std::optional<double> total_cost(const CostTable& table, const Choice& choice);

}  // namespace bitwright
