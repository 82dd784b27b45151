#include "source/tower.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/json.h"
#include "source/config.h"

namespace bitwright {
namespace {

std::int64_t side_of(std::int64_t area) { return std::llround(std::sqrt(area)); }

}  // namespace

TowerSizes read_tower_sizes(const Source& source) {
  std::vector<std::string> warnings;
  const Config whole(source.whole_config(), "config.json", warnings);
  const Json none = Json::object();
  const Config own = whole.object("vision_config").value_or(whole.view(none));
  const auto either = [&](const char* key, const char* other, std::int64_t absent) {
    return own.count(key).value_or(own.count(other).value_or(absent));
  };

  TowerSizes sizes = source.wrapper()->tower_defaults();
  sizes.hidden = own.count("hidden_size").value_or(sizes.hidden);
  sizes.intermediate = own.count("intermediate_size").value_or(sizes.intermediate);
  sizes.layers = either("depth", "num_hidden_layers", sizes.layers);
  sizes.heads = either("num_heads", "num_attention_heads", sizes.heads);
  sizes.patch = own.count("patch_size").value_or(sizes.patch);
  sizes.image = own.count("image_size").value_or(sizes.image);
  if (sizes.image == 0) {
    sizes.image = side_of(own.count("num_position_embeddings").value_or(2304)) * sizes.patch;
  }
  sizes.merge = either("spatial_merge_size", "pooling_kernel_size", sizes.merge);
  for (const char* key : {"scale_factor", "spatial_merge_size"}) {
    sizes.merge = whole.count(key).value_or(sizes.merge);
  }
  if (sizes.merge == 0) {
    sizes.merge =
        sizes.image / sizes.patch / side_of(whole.count("mm_tokens_per_image").value_or(256));
  }
  for (const char* key : {"layer_norm_eps", "rms_norm_eps"}) {
    sizes.norm_epsilon = own.positive(key).value_or(sizes.norm_epsilon);
  }
  for (const char* key : {"hidden_act", "hidden_activation"}) {
    sizes.activation = own.text(key).value_or(sizes.activation);
  }
  if (!sizes.tapped_layers.empty()) {
    sizes.tapped_layers = own.counts("deepstack_visual_indexes").value_or(sizes.tapped_layers);
  }
  return sizes;
}

bool is_projection(const TowerTensor& tensor) {
  const auto named = [&](const char* part) { return tensor.name.find(part) != std::string::npos; };
  return tensor.stored->shape.size() == 2 && tensor.name.ends_with(".weight") &&
         !is_for_audio(tensor) &&
         std::ranges::none_of(std::array{"embed", "patch", ".head."}, named);
}

bool is_for_audio(const TowerTensor& tensor) {
  return tensor.name.starts_with("audio_tower.") || tensor.name.starts_with("embed_audio.");
}

}  // namespace bitwright
