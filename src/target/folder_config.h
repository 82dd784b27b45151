#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "source/source.h"

namespace bitwright {

/// The decoder's config for weights stored in `type`, less what tells where it came from. With no
/// tower, it names a text-only class.
nlohmann::json portable_config(const Source& source, FloatType type);

/// All of config.json: `decoder` itself or, if the tower is kept, the vision model's around it.
nlohmann::json enclosed_config(const Source& source, const nlohmann::json& decoder);

/// `config` with an integer wherever the source has the same number as one, under that key at any
/// depth. transformers checks each value's type, and refuses 256.0 where it expects 256.
nlohmann::json with_source_integers(const Source& source, nlohmann::json config);

/// What leaving out the tower does to config.json, besides flattening `text_config`.
struct ConfigEdits {
  std::vector<std::string> classes_before;
  std::vector<std::string> classes_after;
  std::vector<std::string> dropped_keys;
};

/// Nothing unless `source` is a vision model without its tower.
std::optional<ConfigEdits> stripping_edits(const Source& source);

}  // namespace bitwright
