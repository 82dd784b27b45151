#include "pipeline/workspace/work_key.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "model/machine.h"

namespace bitwright {
namespace {

constexpr const char* kConditionsFile = ".conditions.json";

/// Each changes sums, or the method itself. A key says what it means for the value to differ.
Json conditions(const Context& context) {
  return {{"another build of bitwright", build_identity()},
          {"another processor or library for products", arithmetic(context.device)},
          {"other --threads", context.threads},
          {"another number of ranks", context.ranks.own.count}};
}

}  // namespace

std::uint64_t work_key(const Context& context, const Json& source, const Method& method,
                       const Json& inputs) {
  const Json all{conditions(context),
                 context.ranks.own.index,
                 source,
                 method.rounding,
                 method.sampled_rows,
                 method.row_block,
                 method.grid_tries,
                 method.fold,
                 method.upstream,
                 method.refit,
                 method.seed,
                 inputs};
  std::string bytes;  // not as text, since a file's name need not be UTF-8
  Json::to_cbor(all, bytes);
  return std::hash<std::string>()(bytes);
}

void mark_conditions(const Context& context, const fs::path& folder) {
  const fs::path file = folder / kConditionsFile;
  if (!fs::exists(file) || read_json(file) != conditions(context))
    write_json(file, conditions(context));
}

std::string why_unusable(const Context& context, const fs::path& folder) {
  const fs::path file = folder / kConditionsFile;
  if (!fs::exists(file)) return "it was made by another build of bitwright";
  const Json before = read_json(file);
  const Json now = conditions(context);
  std::vector<std::string> causes;
  for (const auto& [cause, value] : now.items()) {
    if (before.value(cause, Json()) != value) causes.push_back(cause);
  }
  if (causes.empty()) return "it was made from other weights, text or options";
  return fmt::format("it was made with {}", fmt::join(causes, " and "));
}

}  // namespace bitwright
