#include "source/embedder.h"

#include "base/json.h"
#include "checkpoint/side_file.h"
#include "source/config.h"

namespace bitwright {

std::vector<EmbedderModule> read_embedder_modules(const fs::path& folder) {
  const fs::path file = folder / "modules.json";
  if (!fs::exists(file)) return {};
  module_folders(folder);  // refuses now what copying them would at the end
  const Json listed = read_json(file);
  std::vector<std::string> warnings;
  std::vector<EmbedderModule> modules;
  for (const Json& entry : listed) {
    const Config module(entry, file.string(), warnings);
    const std::string type = module.text("type").value_or("");
    modules.push_back({type.substr(type.rfind('.') + 1), module.text("path").value_or("")});
  }
  return modules;
}

}  // namespace bitwright
