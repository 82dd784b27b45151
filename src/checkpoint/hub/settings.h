#pragma once

#include <string>

#include "base/files.h"

namespace bitwright {

struct HubSettings {
  std::string endpoint;  ///< without a final slash
  fs::path cache;
  std::string token;
  bool token_is_saved = false;  ///< by a login, and not set in a variable
  bool token_is_disabled = false;
  std::string ca_bundle;
  long patience = 0;  ///< seconds
  bool offline = false;
  bool symlinks = true;
};

/// From the environment variables that huggingface_hub reads, with its defaults.
HubSettings read_hub_settings();

}  // namespace bitwright
