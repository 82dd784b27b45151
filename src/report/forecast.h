#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "report/views.h"

namespace bitwright {

/// What a run is expected to write and to take.
struct Forecast {
  std::optional<std::int64_t> bytes;  ///< exact, or a budget's limit; absent for a quality target
  std::int64_t parameters = 0;
  std::int64_t matrices = 0;  ///< of the source, among those that will be quantized
  std::int64_t memory_bytes = 0;
  std::int64_t gpu_bytes = 0;  ///< 0 unless a GPU with memory of its own is used
  std::int64_t disk_bytes = 0;
  std::int64_t work_bytes = 0;  ///< the part of the disk that --work can move
  std::int64_t download_bytes = 0;
  double seconds = 0;
  std::map<std::string, double> product_seconds;  ///< by phase, if its products ran at their peak
};

/// For --dry-run.
View forecast_view(const Forecast& forecast, const std::vector<std::string>& warnings);

/// One line, for the start of a run.
std::string forecast_note(const Forecast& forecast);

}  // namespace bitwright
