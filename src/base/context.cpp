#include "base/context.h"

#include "base/spill.h"

namespace bitwright {

void Context::set_frugal(bool frugal, const fs::path& folder) {
  spill = frugal ? std::make_shared<Spill>(folder) : nullptr;
  if (tune_allocator) tune_allocator(frugal);
}

void Context::check_stop() const {
  if (stop.stop_requested()) throw StopRequested();
}

}  // namespace bitwright
