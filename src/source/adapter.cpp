#include "source/adapter.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/json.h"
#include "base/letters.h"
#include "source/config.h"
#include "source/tensor_names.h"

namespace bitwright {
namespace {

constexpr std::string_view kConfigName = "adapter_config.json";
constexpr std::string_view kWeightsName = "adapter_model.safetensors";

// Keys that, unless they are false or empty, make an adapter compute something else than B x A.
constexpr auto kVariants = std::to_array<std::pair<const char*, const char*>>({
    {"use_dora", "DoRA"},
    {"use_qalora", "QA-LoRA"},
    {"use_bdlora", "BD-LoRA"},
    {"alora_invocation_tokens", "activated LoRA"},
    {"arrow_config", "Arrow"},
    {"kasa_config", "KaSA"},
    {"monteclora_config", "MonteCLoRA"},
    {"velora_config", "VeLoRA"},
    {"layer_replication", "replicated layers"},
    {"trainable_token_indices", "trainable tokens"},
});

// These rewrite the base model's weights, and the adapter is then relative to the result.
constexpr auto kRewritingStarts =
    std::to_array<std::string_view>({"pissa", "olora", "corda", "astra", "loftq", "lora_ga"});

[[noreturn]] void reject_kind(const Config& config, std::string_view kind) {
  config.reject(fmt::format(
      "only plain LoRA is merged, and this adapter uses {}; call peft's merge_and_unload and "
      "save_pretrained, and quantize the result",
      kind));
}

void check_kind(const Config& config) {
  if (config.mentions("lora_parameters") || config.mentions("fine_tune_type")) {
    config.reject("this is an adapter of mlx-lm; run mlx_lm.fuse, and quantize the result");
  }
  const std::string type = config.text("peft_type").value_or("");
  if (lowercase(type) != "lora") reject_kind(config, fmt::format("the peft_type {:?}", type));
  for (const auto& [key, name] : kVariants) {
    const Json value = config.json().value(key, Json());
    if (!value.empty() && value != false) reject_kind(config, fmt::format("{} ({})", name, key));
  }
  const Json start = config.json().value("init_lora_weights", Json());
  for (const std::string_view name : kRewritingStarts) {
    if (!start.is_string() || !lowercase(start.get<std::string>()).starts_with(name)) continue;
    reject_kind(config, fmt::format("{} (init_lora_weights), which rewrites the base model", name));
  }
}

template <class Read>
ByModule read_by_module(const Config& config, const char* key, const char* patterns, Read read) {
  ByModule values(read(config, key).value_or(8));
  if (const auto exceptions = config.object(patterns)) {
    for (const auto& entry : exceptions->json().items()) {
      if (const auto value = read(*exceptions, entry.key())) values.add(entry.key(), *value);
    }
  }
  return values;
}

// A dot in a pattern stands for any character, but between the parts of a name it meets only dots.
bool is_plain_name(std::string_view pattern) {
  return pattern.find_first_of(R"(\^$*+?()[]{}|)") == std::string_view::npos;
}

fs::path weights_in(const fs::path& folder) {
  if (fs::exists(folder / kWeightsName)) return folder / kWeightsName;
  if (fs::exists(folder / "adapter_model.bin")) {
    refuse("{} has its adapter as adapter_model.bin; load it in peft and call save_pretrained",
           folder.string());
  }
  refuse("{} has {} but no {}; add it or, if the weights are merged already, remove the config",
         folder.string(), kConfigName, kWeightsName);
}

struct Part {
  std::string_view suffix;
  const StoredTensor* LoraPair::* member;
  bool table = false;
};

constexpr std::array kParts{
    Part{".lora_A.weight", &LoraPair::a},          Part{".lora_B.weight", &LoraPair::b},
    Part{".lora_B.bias", &LoraPair::bias},         Part{".lora_embedding_A", &LoraPair::a, true},
    Part{".lora_embedding_B", &LoraPair::b, true},
};

void sort_in(const StoredTensor& tensor, Adapter& adapter) {
  if (tensor.name.size() > kMaxAdapterName) {
    refuse("the adapter has a tensor whose name is longer than {} characters", kMaxAdapterName);
  }
  if (!to_float_type(tensor.dtype)) {
    refuse("the adapter's {} is {}, not BF16, F16 or F32", tensor.name, to_string(tensor.dtype));
  }
  std::string name = without_training_wrappers(tensor.name);
  for (const char* part : {"base_model.model.", ".default", ".modules_to_save"}) {
    name = without_part(name, part);
  }
  for (const auto& [suffix, member, table] : kParts) {
    if (!name.ends_with(suffix)) continue;
    name.resize(name.size() - suffix.size());
    LoraPair& pair = adapter.pairs[adapter_key(name)];
    pair.module = without_part(name, ".base_layer");
    pair.table = table;
    pair.*member = &tensor;
    return;
  }
  if (name.find(".original_module.") != std::string::npos) return;
  adapter.replacements[adapter_key(without_part(name, ".base_layer"))] = &tensor;
}

}  // namespace

void ByModule::add(const std::string& pattern, double value) try {
  if (pattern.size() > kMaxAdapterName) {
    refuse("{} has a pattern of more than {} characters", kConfigName, kMaxAdapterName);
  }
  Exception& added = exceptions_.emplace_back(pattern, std::nullopt, value);
  if (!is_plain_name(pattern)) added.regex.emplace(fmt::format(R"((.*\.)?({}))", pattern));
} catch (const std::regex_error& error) {
  refuse("{} has the pattern {:?}, which cannot be read: {}", kConfigName, pattern, error.what());
}

double ByModule::of(const std::string& module) const {
  for (const auto& [pattern, regex, value] : exceptions_) {
    if (regex) {
      if (std::regex_match(module, *regex)) return value;
    } else if (module.ends_with(pattern)) {
      if (module == pattern || module[module.size() - pattern.size() - 1] == '.') return value;
    }
  }
  return usual_;
}

// fan_in_fan_out is not read: peft turns it off for linear layers, and these families have no
// others.
std::optional<AdapterConfig> read_adapter_config(const fs::path& folder) {
  const fs::path path = folder / kConfigName;
  if (!fs::exists(path)) return std::nullopt;
  const Json stored = read_json(path);
  std::vector<std::string> warnings;
  const Config config(stored, path.string(), warnings);
  check_kind(config);
  const auto rank = [](const Config& place, const std::string& key) -> std::optional<double> {
    const auto value = place.count(key);
    if (value > kMaxAdapterRank) {
      place.reject(fmt::format("{} is {}, and the limit is {}", key, *value, kMaxAdapterRank));
    }
    return value;
  };
  const auto alpha = [](const Config& place, const std::string& key) { return place.number(key); };
  const auto saved = config.texts("modules_to_save").value_or(std::vector<std::string>{});
  const auto is_embedding = [](const std::string& name) { return name.ends_with("embed_tokens"); };
  std::string base = config.text("base_model_name_or_path").value_or("");
  if (const std::string revision = config.text("revision").value_or(""); !revision.empty()) {
    if (std::error_code absent; !base.empty() && !fs::is_directory(base, absent))
      base += "@" + revision;
  }
  return AdapterConfig{.base = base,
                       .task = config.text("task_type").value_or(""),
                       .rank = read_by_module(config, "r", "rank_pattern", rank),
                       .alpha = read_by_module(config, "lora_alpha", "alpha_pattern", alpha),
                       .rank_stabilized = config.flag("use_rslora").value_or(false),
                       .adapts_parameters = !stored.value("target_parameters", Json()).empty(),
                       .copies_embedding = std::ranges::any_of(saved, is_embedding) &&
                                           !config.flag("ensure_weight_tying").value_or(false)};
}

std::optional<std::string> adapter_base(const fs::path& folder) {
  const std::optional<AdapterConfig> config = read_adapter_config(folder);
  if (!config) return std::nullopt;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename().string();
    if (is_shard_name(name) || name == kShardIndex || name.starts_with("pytorch_model"))
      return std::nullopt;
  }
  if (config->base.empty()) {
    refuse("{} names no base_model_name_or_path; set it, or put the adapter beside its model",
           (folder / kConfigName).string());
  }
  return config->base;
}

Adapter::Adapter(const fs::path& folder, AdapterConfig settings)
    : config(std::move(settings)), file(Checkpoint::of_file(weights_in(folder))) {
  for (const StoredTensor& tensor : file.tensors()) sort_in(tensor, *this);
  if (pairs.empty() && replacements.empty()) {
    refuse("{} holds no tensors; save the adapter again", (folder / kWeightsName).string());
  }
  for (const auto& [key, pair] : pairs) {
    if (pair.a != nullptr && pair.b != nullptr) continue;
    refuse("the adapter lacks a factor of {}; save it again", pair.module);
  }
}

// Since version 5, transformers has no "vision_model" inside SigLIP's tower.
std::string adapter_key(std::string_view name) {
  std::string key = without_part(base_name(name), ".vision_model");
  constexpr std::string_view kShared = ".shared_experts.";  // transformers may add the s
  if (const std::size_t at = key.find(kShared); at != std::string::npos)
    key.replace(at, kShared.size(), ".shared_expert.");
  return key;
}

}  // namespace bitwright
