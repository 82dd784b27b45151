#include "report/record.h"

#include <algorithm>
#include <regex>

#include "base/error.h"
#include "plan/costs_file.h"
#include "plan/document.h"
#include "plan/names.h"
#include "plan/pins.h"

namespace bitwright {

void describe(auto& field, RunSettings& settings) {
  field("goal", settings.goal);
  field("goal_value", settings.goal_value);
  field("nominal_bits", settings.nominal_bits);
  field("recipe", settings.recipe);
  field("group_size", settings.group_size);
  field("types", settings.types);
  field("pins", settings.pins);
  field("solver", settings.solver);
  field("effort", settings.effort);
  field("rounding", settings.rounding);
  field("keep_basis", settings.keep_basis);
  field("calibration", settings.calibration);
  field("seed", settings.seed);
  field("mtp", settings.mtp);
  field("dtype", settings.dtype);
  field("runtime", settings.runtime);
  field("tensor_parallel", settings.tensor_parallel);
  field("kv_cache", settings.kv_cache);
  field("kv_bits", settings.kv_bits);
  field("vision", settings.vision);
  field("column", settings.column);
  field("check_text", settings.check_text);
  field("chat_template", settings.chat_template);
  field("imatrix", settings.imatrix);
  field("token_embedding_type", settings.token_embedding_type);
  field("output_tensor_type", settings.output_tensor_type);
  field("tensor_types", settings.tensor_types);
  field("tune_for", settings.tune_for);
  field("rotate", settings.rotate);
}

void describe(auto& field, TokensUsed& tokens) {
  field("statistics", tokens.statistics);
  field("scoring", tokens.scoring);
  field("check", tokens.check);
  field("seq_len", tokens.seq_len);
}

void describe(auto& field, MatrixRecord& tensor) {
  field("name", tensor.name);
  field("role", tensor.role);
  field("duty", tensor.duty);
  field("unit", tensor.unit);
  field("type", tensor.type);
  field("rows", tensor.rows);
  field("cols", tensor.cols);
  field("bytes", tensor.bytes);
  field("unit_cost", tensor.unit_cost);
  field("source_energy", tensor.source_energy);
  field("decoded_energy", tensor.decoded_energy);
  field("error_energy", tensor.error_energy);
  field("module", tensor.module);
  field("group", tensor.group);
  field("gguf_name", tensor.gguf_name);
  field("rotation", tensor.rotation);
}

void describe(auto& field, TowerMatrix& matrix) {
  field("name", matrix.name);
  field("rows", matrix.rows);
  field("cols", matrix.cols);
  field("group", matrix.group);
}

void describe(auto& field, Stripping& stripping) {
  field("prefixes", stripping.prefixes);
  field("classes_before", stripping.classes_before);
  field("classes_after", stripping.classes_after);
  field("dropped_keys", stripping.dropped_keys);
}

void describe(auto& field, Attempt& attempt) {
  field("bytes", attempt.bytes);
  field("predicted_kl", attempt.predicted_kl);
  field("measured", attempt.measured);
}

void describe(auto& field, CacheLayer& entry) {
  field("layer", entry.layer);
  field("bits", entry.bits);
  field("group", entry.group);
  field("kl", entry.kl);
}

void describe(auto& field, OutputSums& sums) {
  field("output", sums.output);
  field("shipped", sums.shipped);
  field("plain", sums.plain);
}

void describe(auto& field, ExpertSums& sums) {
  field("gate_up", sums.gate_up);
  field("down", sums.down);
}

void describe(auto& field, ExpertLayer& layer) {
  field("layer", layer.layer);
  field("tokens", layer.tokens);
  field("calibration", layer.calibration);
  field("held_out", layer.held_out);
  field("seconds", layer.seconds);
}

void describe(auto& field, Evaluation& evaluation) {
  field("hidden_error", evaluation.hidden_error);
  field("kl", evaluation.kl);
  field("kl_error", evaluation.kl_error);
  field("kl_p99", evaluation.kl_p99);
  field("top1", evaluation.top1);
  field("ear", evaluation.ear);
  field("perplexity", evaluation.perplexity);
  field("source_perplexity", evaluation.source_perplexity);
  field("kl_second_half", evaluation.kl_second_half);
  field("kl_by_kind", evaluation.kl_by_kind);
}

void describe(auto& field, DistillationRecord& distillation) {
  field("tokens", distillation.tokens);
  field("kl_before", distillation.kl_before);
  field("kl_after", distillation.kl_after);
}

void describe(auto& field, Origin& origin) {
  field("repository", origin.repository);
  field("fields", origin.fields);
  field("command", origin.command);
  field("name", origin.name);
  field("published_at", origin.published_at);
  field("quantized_by", origin.quantized_by);
  field("fingerprint", origin.fingerprint);
}

void describe(auto& field, CacheNeed& need) {
  field("tokens", need.tokens);
  field("bytes", need.bytes);
}

void describe(auto& field, Speed& speed) {
  field("machine", speed.machine);
  field("preset", speed.preset);
  field("prompt", speed.prompt);
  field("generation", speed.generation);
}

void describe(auto& field, Record& record) {
  field("program", record.program);
  field("settings", record.settings);
  field("tokens", record.tokens);
  field("costs", record.costs);
  field("plan", record.plan);
  field("bytes", record.bytes);
  field("tensors", record.tensors);
  field("experts", record.experts);
  field("warnings", record.warnings);
  field("evaluation", record.evaluation);
  field("builtin_evaluation", record.builtin_evaluation);
  field("cache_need", record.cache_need);
  field("payload_bytes", record.payload_bytes);
  field("tower", record.tower);
  field("stripping", record.stripping);
  field("attempts", record.attempts);
  field("cache", record.cache);
  field("distillation", record.distillation);
  field("origin", record.origin);
  field("preset", record.preset);
  field("oldest_runtime", record.oldest_runtime);
  field("file", record.file);
  field("speed", record.speed);
}

std::int64_t Record::rotated_matrices() const {
  return std::ranges::count_if(
      tensors, [](const MatrixRecord& tensor) { return tensor.rotation.has_value(); });
}

bool Record::is_ruined() const {
  const auto disagrees = [](const std::optional<Evaluation>& on_text) {
    return on_text && on_text->top1.value_or(1) < 0.5;
  };
  return disagrees(evaluation) || disagrees(builtin_evaluation);
}

std::optional<double> Record::predicted_kl() const {
  return costs.predicts_kl() ? total_cost(costs, choice()) : std::nullopt;
}

std::map<std::string, int> Record::bits_by_type() const {
  std::map<std::string, int> bits;
  for (const CostUnit& unit : costs.units) {
    for (const TypeOption& option : unit.options) bits[option.type] = option.bits;
  }
  for (const MatrixRecord& tensor : tensors) {
    if (bits.contains(tensor.type)) continue;
    refuse("the record gives {} the type {}, which its costs lack", tensor.name, tensor.type);
  }
  return bits;
}

Choice Record::choice() const {
  const std::vector<std::string> types = planned_types(plan, costs.units);
  Choice result;
  for (std::size_t unit = 0; unit < types.size(); ++unit) {
    result.push_back(require_option(costs.units[unit], types[unit]));
  }
  return result;
}

bool names_gguf_file(const fs::path& out) { return same_word(out.extension().string(), ".gguf"); }

fs::path record_path(const fs::path& out) {
  static const std::regex ending(R"((-\d{5}-of-\d{5})?\.gguf$)", std::regex::icase);
  if (!names_gguf_file(out)) return out / "bitwright.json";
  return fs::path(out).replace_filename(
      std::regex_replace(out.filename().string(), ending, ".bitwright.json"));
}

namespace {

/// Bounds every sum and product that a view makes of them.
double sum_of_counts(const Record& record) {
  const auto real = [](std::int64_t count) { return static_cast<double>(count); };
  const auto area = [&](const auto& matrix) {
    return (real(matrix.rows) + 1) * (real(matrix.cols) + 1);
  };
  double sum = real(record.bytes) + real(record.payload_bytes.value_or(0)) +
               real(record.tokens.statistics) + real(record.cache_need.value_or(CacheNeed{}).bytes);
  for (const MatrixRecord& tensor : record.tensors) sum += area(tensor) + real(tensor.bytes);
  for (const TowerMatrix& matrix : record.tower.value_or(std::vector<TowerMatrix>()))
    sum += area(matrix);
  for (const ExpertLayer& layer : record.experts.value_or(std::vector<ExpertLayer>())) {
    for (const std::int64_t tokens : layer.tokens) sum += real(tokens);
  }
  return sum;
}

}  // namespace

void write_record(const fs::path& path, const Record& record) {
  write_json(path, stamp(to_document(record), "record"));
}

Record read_record(const fs::path& path) {
  const Json document = read_document(path);
  const JsonPlace root(document, path.string());
  if (document_kind(root) != "record") {
    refuse("{} is not the record that `bitwright quantize` leaves", path.string());
  }
  auto record = root.as<Record>();
  check_table(record.costs, path.string());
  check_total(sum_of_counts(record), path.string());
  return record;
}

void write_ladder_index(const fs::path& path, const std::vector<std::string>& records) {
  write_json(path, stamp({{"records", records}}, "ladder"));
}

std::vector<fs::path> record_files(const fs::path& path) {
  const Json document = read_document(path);
  const JsonPlace root(document, path.string());
  if (document_kind(root) != "ladder") return {path};
  std::vector<fs::path> files;
  for (const JsonPlace& entry : root["records"].elements()) {
    const fs::path within = fs::path(entry.as<std::string>()).lexically_normal();
    if (within.empty() || within.is_absolute() || *within.begin() == "..")
      entry.expected("a path within that folder");
    files.push_back(path.parent_path() / within);
  }
  if (files.empty()) root["records"].expected("a list of records");
  return files;
}

std::vector<Record> read_records(const fs::path& path) {
  std::vector<Record> records;
  for (const fs::path& file : record_files(path)) {
    records.push_back(read_record(file));
    if (file.parent_path() != path.parent_path())
      records.back().file = file.parent_path().filename();
  }
  return records;
}

Json evaluation_document(const Evaluation& evaluation) { return to_document(evaluation); }

Json speed_document(const Speed& speed) { return to_document(speed); }

Json tokens_document(const TokensUsed& tokens) { return to_document(tokens); }

}  // namespace bitwright
