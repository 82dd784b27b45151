#pragma once

#include <algorithm>

#include "distil/held_model.h"

namespace bitwright {

/// The tokens of one step of learning: as many whole windows as fit, and at least one.
constexpr std::int64_t lesson_tokens(std::int64_t window) {
  return window * std::max<std::int64_t>(1, 1024 / window);
}

/// The most rows of the head that a step looks at.
inline constexpr std::int64_t kShortlist = 4096;

struct HeldOutKl {
  double before = 0;
  double after = 0;
};

/// Why no model of this architecture can be distilled; empty if one can.
std::string_view obstacle_to_distilling(const Architecture& architecture);

/// Why a model in these codecs cannot be distilled on this text; empty if it can.
std::string_view obstacle_to_distilling(const Architecture& architecture, const RoundingPlan& plan,
                                        const Windows& text);

/// With the codes fixed, trains the stored scales, offsets and norms on KL to the source, and then
/// passes the model on. The end of `text` is held out; if that gains nothing, the model is passed
/// on as it was rounded. `errors` are those of the rounding.
HeldOutKl distil(const Context& context, const HeldModel& held, const WeightErrors& errors,
                 const Windows& text, std::uint64_t seed, Progress& progress);

}  // namespace bitwright
