#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace bitwright {

class JsonPlace;

/// What the manifest schema calls a grid whose scales are themselves quantized.
inline constexpr std::string_view kTwoLevelGrid = "hier";

/// The widths in a report of the optiq or the manifest schema, by any tool.
struct PublishedMix {
  struct Width {
    int bits = 0;
    std::optional<int> group;
    std::string type;  ///< empty unless the report names one of ours
  };

  std::string view;                        ///< "optiq" or "manifest"
  std::string format;                      ///< the one that suits it; empty if none does
  std::map<std::string, Width> matrices;   ///< of the decoder, by the report's names
  std::optional<int> unlisted_table_bits;  ///< any other matrix that is not listed stays float
  std::string vision;                      ///< as --vision spells it; empty if it does not say
};

/// Nothing if `root` is in neither schema.
std::optional<PublishedMix> read_published_mix(const JsonPlace& root);

}  // namespace bitwright
