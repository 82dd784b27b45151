#pragma once

#include <string>
#include <vector>

#include "pipeline/choose/catalog.h"
#include "plan/interop/published.h"

namespace bitwright {

/// The codec that a published mix asks for in each unit. Refuses a name that the model lacks.
std::vector<Codec> codecs_for_mix(const Catalog& catalog, const Target& target,
                                  const PublishedMix& mix, Progress& progress);

}  // namespace bitwright
