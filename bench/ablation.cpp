// Takes the place of round/method.cpp, and leaves out the steps that BITWRIGHT_WITHOUT names. The
// build compiles that file again, with its function renamed to whole_method_for.

#include <cstdlib>
#include <string_view>

#include "round/method.h"

namespace bitwright {

Method whole_method_for(Effort effort);

Method method_for(Effort effort) {
  constexpr std::int64_t kOneTile = 16;
  const char* const names = std::getenv("BITWRIGHT_WITHOUT");
  const auto without = [&](std::string_view step) {
    return names != nullptr && std::string_view(names).find(step) != std::string_view::npos;
  };
  Method method = whole_method_for(effort);
  if (without("rows")) method.row_block = kOneTile;
  if (without("upstream")) method.upstream = false;
  if (without("refit")) method.refit = false;
  return method;
}

}  // namespace bitwright
