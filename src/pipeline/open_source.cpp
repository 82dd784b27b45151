#include "pipeline/open_source.h"

#include <algorithm>
#include <set>

#include "plan/names.h"

namespace bitwright {

Source open_source(const Request& request, const fs::path& folder) {
  SourceOptions options = source_options(request.target);
  Source source(folder, options);
  if (request.target.mtp || !(request.plan || request.costs)) return source;
  std::set<std::string> named;
  if (request.plan) {
    for (const auto& [name, type] : request.plan->tensors) named.insert(matrix_key(name));
  } else {
    for (const CostUnit& unit : request.costs->table.units)
      named.insert(matrix_key(unit.members.front()));
  }
  const auto is_named_mtp = [&](const auto& entry) {
    return entry.first.layer >= source.architecture().layers &&
           named.contains(matrix_key(entry.second.label()));
  };
  if (source.architecture().mtp_layers == 0 || std::ranges::any_of(source.tensors(), is_named_mtp))
    return source;
  options.keep_mtp = false;
  return source.with(options);
}

}  // namespace bitwright
