#pragma once

// A LoRA adapter as peft saves it: adapter_config.json and adapter_model.safetensors.

#include <cstdint>
#include <map>
#include <optional>
#include <regex>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/safetensors.h"

namespace bitwright {

inline constexpr std::int64_t kMaxAdapterRank = 1 << 14;

/// Of a key in `rank_pattern` or `alpha_pattern`, and of a tensor's name.
inline constexpr std::size_t kMaxAdapterName = 512;

/// `base_model_name_or_path`, if `folder` has an adapter and no weights of its own. Refuses an
/// adapter of a kind that is not merged, from its config alone.
std::optional<std::string> adapter_base(const fs::path& folder);

/// A number for all modules, and the exceptions to it. The first pattern that fits holds.
class ByModule {
 public:
  explicit ByModule(double usual = 0) : usual_(usual) {}

  /// `pattern` must match the end of a module's name, from a dot on. Refuses a malformed one.
  void add(const std::string& pattern, double value);

  [[nodiscard]] double of(const std::string& module) const;

 private:
  struct Exception {
    std::string pattern;
    std::optional<std::regex> regex;  // absent for a plain name, of which there can be thousands
    double value;
  };

  double usual_;
  std::vector<Exception> exceptions_;
};

struct AdapterConfig {
  std::string base;
  std::string task;  ///< "CAUSAL_LM", "SEQ_CLS", "TOKEN_CLS"
  ByModule rank;
  ByModule alpha;
  bool rank_stabilized = false;    ///< the scale is alpha over the root of the rank
  bool adapts_parameters = false;  ///< besides modules; it has `target_parameters`
  bool copies_embedding = false;   ///< it trains a copy, which a tied head does not follow
};

/// Nothing if `folder` has no adapter. Refuses, by name, one that is not plain LoRA.
std::optional<AdapterConfig> read_adapter_config(const fs::path& folder);

/// The factors of one module: B x A is added to its weight.
struct LoraPair {
  std::string module;  ///< as the adapter names it, which is what its patterns match
  const StoredTensor* a = nullptr;
  const StoredTensor* b = nullptr;
  const StoredTensor* bias = nullptr;
  bool table = false;  ///< of an embedding, to which the product is added transposed
};

/// Its maps are keyed by `adapter_key`, and point into `file`.
struct Adapter {
  Adapter(const fs::path& folder, AdapterConfig settings);
  Adapter(const Adapter&) = delete;
  Adapter& operator=(const Adapter&) = delete;
  ~Adapter() = default;

  AdapterConfig config;
  Checkpoint file;
  std::map<std::string, LoraPair, std::less<>> pairs;
  std::map<std::string, const StoredTensor*, std::less<>> replacements;  ///< trained whole
};

/// The name of a tensor or a module, without the parts in which classes and versions differ.
std::string adapter_key(std::string_view name);

}  // namespace bitwright
