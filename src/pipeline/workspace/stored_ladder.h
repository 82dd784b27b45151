#pragma once

// A ladder that an earlier run wrote, and that --add extends.

#include <bitwright/bitwright.h>

#include "report/record.h"

namespace bitwright {

struct LadderSize {
  std::string record_file;  ///< within OUT
  Record record;
};

/// The records that the index or record in `out` speaks of, without those of sizes that were
/// deleted.
std::vector<LadderSize> sizes_in(const fs::path& out);

/// The same, but refuses an OUT that can take no other size. One GGUF model is a ladder of one.
std::vector<LadderSize> read_ladder(const fs::path& out);

/// Refuses a source that is not the ladder's.
void check_source(const Origin& origin, std::span<const LadderSize> ladder);

/// `options` with the ladder's own in place of those that were not given, and with its costs.
/// Refuses what would make the new size another model than the rest.
QuantizeOptions continuing(QuantizeOptions options, std::span<const LadderSize> ladder);

}  // namespace bitwright
