#include "target/folder_config.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/json.h"
#include "source/config.h"
#include "target/formats.h"

namespace bitwright {
namespace {

// Keys that hold a local path, name code that is not copied, or describe the source's storage.
constexpr std::array kDroppedKeys{"_name_or_path", "name_or_path", "auto_map",
                                  "model_file",    "quantization", "quantization_config"};

void drop_keys(Json& config) {
  for (const char* key : kDroppedKeys) config.erase(key);
  for (Json& value : config) {
    if (value.is_object()) drop_keys(value);
  }
}

void set_dtype(Json& config, const Json& dtype) {
  config["torch_dtype"] = dtype;
  if (config.contains("dtype")) config["dtype"] = dtype;
}

// The model_type of the decoder as it is written.
std::string_view written_type(const Source& source) {
  const std::string_view other = formats_of(source).alone.type;
  return source.tower().empty() && !other.empty() ? other : source.family().name;
}

void become_text_only(const Source& source, Json& config) {
  const Standalone& alone = formats_of(source).alone;
  if (alone.convert != nullptr) alone.convert(source.architecture(), config);
  if ((source.wrapper() != nullptr || !alone.type.empty()) && !alone.class_name.empty())
    config["architectures"] = Json::array({alone.class_name});
}

std::vector<std::string> classes_of(const Json& config) {
  std::vector<std::string> warnings;
  return Config(config, "config.json", warnings)
      .texts("architectures")
      .value_or(std::vector<std::string>{});
}

// Stripping a tower renames the class, and an adapter can bring a head that the config never had.
void describe_classifier(const Source& source, Json& config) {
  if (!source.has(kScore) || source.has(kScoreHidden)) return;
  const Classifier& classifier = source.architecture().classifier;
  config.erase("num_labels");
  config["id2label"] = config["label2id"] = Json::object();
  for (std::size_t id = 0; id < classifier.labels.size(); ++id) {
    config["id2label"][std::to_string(id)] = classifier.labels[id];
    config["label2id"][classifier.labels[id]] = id;
  }
  if (const Json& whole = source.whole_config(); whole.contains("problem_type")) {
    config["problem_type"] = whole["problem_type"];
  }
  const std::vector<std::string> classes = classes_of(config);
  if (classes.empty() || classes.front().ends_with("Classification")) return;
  std::string name = classes.front();
  name.resize(std::min({name.size(), name.rfind("For"), name.rfind("Model")}));
  if (source.tower().empty() && written_type(source).ends_with("_text") && !name.ends_with("Text"))
    name += "Text";
  name += classifier.by_token ? "ForTokenClassification" : "ForSequenceClassification";
  config["architectures"] = Json::array({name});
}

/// The numbers of a config, by key and value. Where both spellings occur, the fraction stays.
using Spellings = std::map<std::pair<std::string, double>, Json>;

void collect_numbers(const Json& object, Spellings& spellings) {
  for (const auto& [key, value] : object.items()) {
    if (value.is_object()) collect_numbers(value, spellings);
    if (!value.is_number()) continue;
    Json& spelling = spellings[{key, value.get<double>()}];
    if (!spelling.is_number_float()) spelling = value;
  }
}

void respell_numbers(Json& object, const Spellings& spellings) {
  for (const auto& [key, value] : object.items()) {
    if (value.is_object()) respell_numbers(value, spellings);
    if (!value.is_number_float()) continue;
    const auto found = spellings.find({key, value.get<double>()});
    if (found != spellings.end()) value = found->second;
  }
}

}  // namespace

Json portable_config(const Source& source, FloatType type) {
  Json config = source.config();
  drop_keys(config);
  if (const auto spell_out = formats_of(source).spell_out) spell_out(source.architecture(), config);
  config["model_type"] = written_type(source);
  if (source.tower().empty()) {
    become_text_only(source, config);
    describe_classifier(source, config);
  }
  set_dtype(config, type == FloatType::F16 ? "float16" : "bfloat16");
  return config;
}

Json enclosed_config(const Source& source, const Json& decoder) {
  if (source.tower().empty()) return decoder;
  Json config = source.whole_config();
  drop_keys(config);
  for (Json& part : config) {
    if (!part.is_object() || !(part.contains("dtype") || part.contains("torch_dtype"))) continue;
    set_dtype(part, decoder["torch_dtype"]);
  }
  set_dtype(config, decoder["torch_dtype"]);
  describe_classifier(source, config);
  config["text_config"] = decoder;
  config["tie_word_embeddings"] = source.architecture().tied;
  return config;
}

Json with_source_integers(const Source& source, Json config) {
  Spellings spellings;
  collect_numbers(source.whole_config(), spellings);
  respell_numbers(config, spellings);
  return config;
}

std::optional<ConfigEdits> stripping_edits(const Source& source) {
  if (source.wrapper() == nullptr || !source.tower().empty()) return std::nullopt;
  const Json after = portable_config(source, FloatType::BF16);
  ConfigEdits edits{classes_of(source.whole_config()), classes_of(after)};
  for (const auto& entry : source.whole_config().items()) {
    if (entry.key() != "text_config" && !after.contains(entry.key())) {
      edits.dropped_keys.push_back(entry.key());
    }
  }
  return edits;
}

}  // namespace bitwright
