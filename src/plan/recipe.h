#pragma once

#include <span>

#include "base/progress.h"
#include "plan/costs.h"

namespace bitwright {

/// The jobs of matrices that a recipe tells apart.
enum class Duty : std::uint8_t {
  Attention,
  MlpGateUp,
  MlpDown,
  SharedExpert,
  ExpertGateUp,
  ExpertDown,
  MtpProjection,
  Embedding,
  Head,
};

/// What reports call it, such as "expert_down". A dense MLP's matrices share one name.
std::string_view duty_name(Duty duty);

inline constexpr int kLeastBaseBits = 2;
inline constexpr int kMostBaseBits = 6;
inline constexpr int kFloatBits = 16;

struct Width {
  int bits = 0;              ///< the least that will do; a format may lack exactly this one
  std::optional<int> group;  ///< absent for the format's usual one

  bool operator==(const Width&) const = default;
};

/// The rule of `--recipe by-role --bits base`, in a model that has routed experts or in one that
/// has none.
Width width_by_role(Duty duty, int base, bool has_experts);

/// A type that a recipe asks for, and the width of its codes.
struct Wish {
  std::string type;
  int bits = 0;
};

/// The option of that type or, if the unit lacks it, its smallest that is no narrower.
std::size_t closest_option(const CostUnit& unit, const Wish& wish);

/// Gives each unit without a pin the closest option to its wish. Warns where that is another type,
/// except for an embedding that has only one option.
Choice follow_recipe(const CostTable& table, std::span<const Wish> wishes, Progress& progress);

}  // namespace bitwright
