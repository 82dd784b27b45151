#pragma once

#include "target/mlx/config.h"
#include "target/names.h"

// How the classes of mlx-lm and mlx-vlm hold a decoder inside a vision model.

namespace bitwright::mlx {

/// mlx_places, within whatever wraps them.
Places decoder_places(const Source& source, Runtime runtime);

/// All of config.json, given the decoder's. Refuses what `runtime` would run wrongly.
Json with_tower(const Source& source, Runtime runtime, const Json& decoder, Progress& progress);

/// For a TowerFormats::mlx: refuses the model for mlx-vlm unless `holds`.
void require_of_vlm(const Draft& draft, bool holds, std::string_view feature);

/// The sizes of a tower, under the names that SigLIP has for them.
void set_tower_sizes(Draft& draft);

}  // namespace bitwright::mlx
