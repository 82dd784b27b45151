#include "report/forecast.h"

#include <fmt/format.h>

#include "base/json.h"
#include "base/progress.h"
#include "report/table.h"

namespace bitwright {

View forecast_view(const Forecast& forecast, const std::vector<std::string>& warnings) {
  TextRows rows{
      {"bytes", forecast.bytes ? format_bytes(*forecast.bytes) : "known only after measuring"},
      {"parameters", fmt::to_string(forecast.parameters)},
      {"matrices to quantize", fmt::to_string(forecast.matrices)},
      {"peak memory", format_bytes(forecast.memory_bytes)},
      {"disk", format_bytes(forecast.disk_bytes)},
      {"time", "about " + format_duration(forecast.seconds)}};
  if (forecast.gpu_bytes > 0) rows.push_back({"GPU memory", format_bytes(forecast.gpu_bytes)});
  if (forecast.download_bytes > 0)
    rows.push_back({"and a download of", format_bytes(forecast.download_bytes)});
  Json json{{"parameters", forecast.parameters},           {"matrices", forecast.matrices},
            {"memory_bytes", forecast.memory_bytes},       {"disk_bytes", forecast.disk_bytes},
            {"download_bytes", forecast.download_bytes},   {"seconds", forecast.seconds},
            {"product_seconds", forecast.product_seconds}, {"warnings", warnings}};
  if (forecast.bytes) json["bytes"] = *forecast.bytes;
  if (forecast.gpu_bytes > 0) json["gpu_memory_bytes"] = forecast.gpu_bytes;
  return {.text = format_table(rows),
          .json = json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n"};
}

std::string forecast_note(const Forecast& forecast) {
  return fmt::format("expect about {}, {:.2f} GB of memory and {:.2f} GB of disk",
                     format_duration(forecast.seconds),
                     static_cast<double>(forecast.memory_bytes) / 1e9,
                     static_cast<double>(forecast.disk_bytes) / 1e9);
}

}  // namespace bitwright
