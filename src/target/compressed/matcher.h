#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

namespace bitwright {

inline constexpr std::size_t kMaxPatternLength = 4096;
inline constexpr std::size_t kMaxModuleNameLength = 512;

/// The group of a "quantization_config" that applies to each module, or null. As in the
/// compressed-tensors library, "ignore" comes first, then exact names, then patterns in
/// alphabetical order, then the module's class.
std::vector<const nlohmann::json*> match_schemes(const nlohmann::json& settings,
                                                 const std::vector<std::string>& modules);

}  // namespace bitwright
