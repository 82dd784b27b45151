#pragma once

#include <string>

#include "base/files.h"

namespace bitwright {

struct HubSettings {
  std::string endpoint;  ///< without a final slash
  fs::path cache;
  std::string token;
  std::string ca_bundle;
  long patience = 0;  ///< seconds
  bool offline = false;
};

/// From the environment variables that huggingface_hub reads, with its defaults.
HubSettings read_hub_settings();

}  // namespace bitwright
