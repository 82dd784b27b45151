#include "pipeline/run/provenance.h"

#include <fmt/ranges.h>

#include <bit>
#include <regex>

#include "base/random.h"
#include "base/utf8.h"
#include "checkpoint/hub/repository.h"
#include "target/gguf/source_file.h"

namespace bitwright {
namespace {

/// The words of a command line. An option that was not given adds none, and a file only its name.
struct Words {
  std::vector<std::string> all;

  void add(const char* option, const std::string& value) {
    if (!value.empty()) all.insert(all.end(), {option, value});
  }

  void add(const char* option, const fs::path& file) { add(option, last_name(file)); }

  template <class T>
  void add(const char* option, const std::optional<T>& value) {
    if (value) add(option, fmt::to_string(*value));
  }

  template <class T>
  void add(const char* option, const std::vector<T>& list) {
    add(option, fmt::to_string(fmt::join(list, ",")));
  }
};

void add_goal(const Goal& goal, Words& words) {
  words.add("--size", goal.size);
  words.add("--bpw", goal.bpw);
  words.add("--nominal-bits", goal.nominal_bits);
  words.add("--like", goal.like);
  words.add("--fit", goal.fit);
  words.add("--context", goal.context);
  words.add("--max-kl", goal.max_kl);
  words.add("--min-ear", goal.min_ear);
  words.add("--bits", goal.bits);
  words.add("--scheme", goal.scheme);
  words.add("--plan", goal.plan);
}

// Resources are left out, since they belong to the machine.
std::vector<std::string> command_of(const QuantizeOptions& options, const std::string& model) {
  Words words{{"bitwright", "quantize", model, "-o"}};
  words.all.emplace_back(names_gguf_file(options.out) ? "out.gguf" : "out");
  words.add("--format", options.format);
  add_goal(options.goal, words);
  words.add("--recipe", options.recipe);
  words.add("--group-size", options.group_size);
  words.add("--effort", options.effort);
  for (const fs::path& file : options.calibration) words.add("--calibration", file);
  words.add("--column", options.column);
  words.add("--check-text", options.check_text);
  words.add("--tokens", options.tokens);
  words.add("--seq-len", options.seq_len);
  if (options.seed != 0) words.add("--seed", fmt::to_string(options.seed));
  words.add("--types", options.types);
  for (const std::string& pin : options.pins) words.add("--pin", pin);
  words.add("--token-embedding-type", options.token_embedding_type);
  words.add("--output-tensor-type", options.output_tensor_type);
  for (const std::string& type : options.tensor_types) words.add("--tensor-type", type);
  words.add("--imatrix", options.imatrix);
  words.add("--score", options.score);
  words.add("--solver", options.solver);
  if (!options.add) words.add("--costs", options.costs);
  words.add("--rounding", options.rounding);
  if (options.keep_basis)
    words.all.emplace_back(*options.keep_basis ? "--keep-basis" : "--no-keep-basis");
  if (options.rotate) words.all.emplace_back("--rotate");
  words.add("--tune-for", options.tune_for);
  words.add("--mtp", options.mtp);
  words.add("--dtype", options.dtype);
  words.add("--runtime", options.runtime);
  words.add("--tensor-parallel", options.tensor_parallel);
  words.add("--kv-cache", options.kv_cache);
  words.add("--kv-bits", options.kv_bits);
  words.add("--vision", options.vision);
  words.add("--shard-size", options.shard_size);
  words.add("--base-model", options.base_model);
  words.add("--name", options.name);
  words.add("--repo", options.repo);
  words.add("--quantized-by", options.quantized_by);
  words.add("--chat-template", options.chat_template);
  if (options.add) words.all.emplace_back("--add");
  return words.all;
}

std::string as_others_find_it(const std::string& typed, const ModelFolder& model) {
  if (!model.snapshot)
    return "./" + (model.gguf.empty() ? model_name(typed) : last_name(model.gguf));
  const std::string file = model.gguf.empty() ? "" : "/" + parse_hub_gguf(typed).value().path;
  return model.snapshot->repository + file + "@" + model.snapshot->commit;
}

}  // namespace

std::string last_name(const fs::path& path) {
  return as_utf8((path.has_filename() ? path : path.parent_path()).filename());
}

std::string model_name(const std::string& model) {
  if (names_gguf_model(model)) {
    static const std::regex ending(R"(([-._](b?f16|f32|q8_0))?(-\d{5}-of-\d{5})?\.gguf(@.*)?$)",
                                   std::regex::icase);
    const std::string name = last_name(std::regex_replace(model, ending, ""));
    return name.empty() ? "model" : name;
  }
  if (std::error_code absent; !fs::is_directory(model, absent))
    return fs::path(model.substr(0, model.find('@'))).filename().string();
  const std::optional<Snapshot> snapshot = snapshot_at(model);
  return as_utf8((snapshot ? fs::path(snapshot->repository) : fs::canonical(model)).filename());
}

// Loaders take any file with "mmproj" in its name for a tower, and "-of-0" for a part.
std::string file_stem(const std::string& name) {
  constexpr std::size_t kLongest = 128;
  static const std::regex unsafe(R"((?:[^A-Za-z0-9_.-]|mmproj|-of-(?=0))+)", std::regex::icase);
  std::string stem = std::regex_replace(name, unsafe, "_").substr(0, kLongest);
  stem.erase(0, stem.find_first_not_of("._-"));
  return stem.empty() ? "model" : stem;
}

std::string fingerprint_of(const NamedWeights& source) {
  std::uint64_t hash = 0;
  std::vector<float> row;
  const int layers = source.extent().layers;
  for (const auto& [role, tensor] : source.tensors()) {
    if (role.expert > 0 || role.layer >= layers) continue;
    row.resize(tensor.shape.cols);
    source.read(role, 0, row);
    for (const float value : row) hash = keyed_bits({hash, std::bit_cast<std::uint32_t>(value)});
  }
  return fmt::format("{:016x}", hash);
}

Origin origin_of(const QuantizeOptions& options, const ModelFolder& model, Progress& progress) {
  const std::optional<Snapshot>& snapshot = model.snapshot;
  Origin origin{.command = command_of(options, as_others_find_it(options.model, model))};
  if (!model.path.empty()) origin.fields = read_card_fields(model.path, progress);
  if (!model.gguf.empty()) origin.fields.merge(gguf::card_fields(gguf::open_file(model.gguf)));
  if (snapshot) origin.repository = snapshot->repository;
  if (!options.base_model.empty()) origin.repository = options.base_model;
  if (!options.name.empty()) origin.name = options.name;
  if (!options.repo.empty()) origin.published_at = options.repo;
  if (!options.quantized_by.empty()) origin.quantized_by = options.quantized_by;
  return origin;
}

TargetOptions credited(TargetOptions options, const Origin& origin) {
  options.credits = {.source = origin.repository.value_or(""),
                     .repository = origin.published_at.value_or(""),
                     .quantized_by = origin.quantized_by.value_or(""),
                     .card = origin.fields};
  return options;
}

}  // namespace bitwright
