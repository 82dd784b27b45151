#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>

#include "plan/plan_file.h"
#include "plan/quality.h"

namespace bitwright {

/// What was asked for, with defaults resolved. Files appear by name alone, never by path.
struct RunSettings {
  std::string goal;  ///< the option's name, such as "bpw"
  std::string goal_value;
  std::optional<double> nominal_bits;  ///< the goal as a number, if it is that one
  std::optional<std::string> recipe;
  std::optional<int> group_size;
  std::vector<std::string> types;
  std::vector<std::string> pins;
  std::optional<std::string> solver;
  std::string effort;
  std::string rounding;
  bool keep_basis = true;
  std::vector<std::string> calibration;  ///< none for the built-in corpus
  std::int64_t seed = 0;
  std::optional<std::string> mtp;
  std::optional<std::string> dtype;
  std::optional<std::string> runtime;
  std::optional<int> tensor_parallel;
  std::optional<std::string> kv_cache;
  std::optional<double> kv_bits;
  std::optional<std::string> vision;
  std::optional<std::string> column;
  std::optional<std::string> check_text;
  std::optional<std::string> chat_template;
  std::optional<std::string> imatrix;
  std::optional<std::string> token_embedding_type;
  std::optional<std::string> output_tensor_type;
  std::optional<std::vector<std::string>> tensor_types;
  std::optional<std::string> tune_for;
  std::optional<bool> rotate;
};

/// The tokens that were really run.
struct TokensUsed {
  std::int64_t statistics = 0;
  std::int64_t scoring = 0;
  std::int64_t check = 0;
  std::int64_t seq_len = 0;
};

struct MatrixRecord {
  std::string name;
  std::string role;
  std::optional<std::string> duty;  ///< see plan/recipe.h
  std::string unit;
  std::string type;
  std::int64_t rows = 0;
  std::int64_t cols = 0;
  std::int64_t bytes = 0;
  std::optional<double> unit_cost;       ///< predicted, for the whole unit
  double source_energy = 0;              ///< sum of w^2
  double decoded_energy = 0;             ///< sum of q^2
  double error_energy = 0;               ///< sum of (w - q)^2
  std::optional<std::string> module;     ///< as mlx-lm names it in a text-only model
  std::optional<std::int64_t> group;     ///< the weights of a row that share a scale
  std::optional<std::string> gguf_name;  ///< of the tensor that holds it
  std::optional<std::int64_t> rotation;  ///< the block of its Hadamard transform
};

/// A linear layer of the vision tower that is stored in 8 bits.
struct TowerMatrix {
  std::string name;
  std::int64_t rows = 0;
  std::int64_t cols = 0;
  int group = 0;
};

/// What leaving out the vision tower did.
struct Stripping {
  std::vector<std::string> prefixes;  ///< of the tensors that are gone
  std::vector<std::string> classes_before;
  std::vector<std::string> classes_after;
  std::vector<std::string> dropped_keys;
};

/// An entry of kv_config.json, and the KL that it was measured to add.
struct CacheLayer {
  int layer = 0;
  int bits = 0;
  int group = 0;
  double kl = 0;
};

/// Summed squares over a sample of the tokens of each expert in a layer.
struct OutputSums {
  double output = 0;
  double shipped = 0;  ///< of the error in those outputs, as written
  double plain = 0;    ///< the same with nearest rounding
};

struct ExpertSums {
  OutputSums gate_up;
  OutputSums down;
};

struct ExpertLayer {
  int layer = 0;
  std::vector<std::int64_t> tokens;  ///< calibration tokens routed to each expert
  ExpertSums calibration;
  ExpertSums held_out;
  double seconds = 0;  ///< to round the layer
};

/// See eval/evaluate.h. A model with no head has only `hidden_error`.
struct Evaluation {
  std::optional<double> hidden_error;
  std::optional<double> kl;
  std::optional<double> kl_error;
  std::optional<double> kl_p99;
  std::optional<double> top1;
  std::optional<double> ear;
  std::optional<double> perplexity;
  std::optional<double> source_perplexity;
  std::optional<double> kl_second_half;
  std::optional<std::map<std::string, double>> kl_by_kind;
};

/// Held-out KL around the training of scales, in the records that release 0.2.0 wrote at `max`.
struct DistillationRecord {
  std::int64_t tokens = 0;
  double kl_before = 0;
  double kl_after = 0;
};

/// What a model card says of where the weights came from.
struct Origin {
  std::optional<std::string> repository;                   ///< OWNER/NAME on the Hub
  std::map<std::string, std::vector<std::string>> fields;  ///< of the source's card
  std::vector<std::string> command;
  std::optional<std::string> name;          ///< to publish it under, if not the source's
  std::optional<std::string> published_at;  ///< OWNER/NAME on the Hub
  std::optional<std::string> quantized_by;
  std::optional<std::string> fingerprint;  ///< of the source's weights
};

/// What a runtime holds beside the weights, for a usual length of context.
struct CacheNeed {
  std::int64_t tokens = 0;
  std::int64_t bytes = 0;
};

/// An estimate for llama.cpp, over that of the preset that is nearest in size.
struct Speed {
  std::string machine;
  std::string preset;
  double prompt = 0;
  double generation = 0;
};

/// All that is known about a run. It holds no local path, and equal runs leave equal records but
/// for ExpertLayer::seconds.
struct Record {
  std::string program = BITWRIGHT_VERSION;
  RunSettings settings;
  TokensUsed tokens;
  CostTable costs;
  PlanFile plan;
  std::int64_t bytes = 0;
  std::vector<MatrixRecord> tensors;
  std::optional<std::vector<ExpertLayer>> experts;  ///< if routed experts were calibrated
  std::vector<std::string> warnings;                ///< every fallback is among them
  std::optional<Evaluation> evaluation;
  std::optional<Evaluation>
      builtin_evaluation;  ///< on the built-in text, if that was on other text
  std::optional<CacheNeed> cache_need;
  std::optional<DistillationRecord> distillation;
  std::optional<std::int64_t> payload_bytes;  ///< of the decoder's tensors, without headers
  std::optional<std::vector<TowerMatrix>> tower;
  std::optional<Stripping> stripping;
  std::optional<std::vector<Attempt>> attempts;  ///< at a quality target, this file among them
  std::optional<std::vector<CacheLayer>> cache;
  std::optional<Origin> origin;
  std::optional<std::string> preset;          ///< GGUF: the one that labels the file, if any does
  std::optional<std::string> oldest_runtime;  ///< GGUF: the oldest llama.cpp known to load it
  std::optional<std::string> file;  ///< in OUT: the first GGUF file, or this size's folder
  std::optional<Speed> speed;

  /// What to call this size.
  [[nodiscard]] std::string name() const { return file.value_or(costs.model); }

  [[nodiscard]] bool is_gguf() const { return costs.format == "gguf"; }

  [[nodiscard]] std::int64_t rotated_matrices() const;

  /// Whether it agrees with the source on under half of the tokens of some text.
  [[nodiscard]] bool is_ruined() const;

  /// Absent unless the chosen types have costs that add up to a KL.
  [[nodiscard]] std::optional<double> predicted_kl() const;

  /// The plan, as options of the cost table.
  [[nodiscard]] Choice choice() const;

  /// The width of the codes of each type in `tensors`.
  [[nodiscard]] std::map<std::string, int> bits_by_type() const;
};

/// Where the record of OUT is: inside a folder, or beside a GGUF file.
fs::path record_path(const fs::path& out);

void write_record(const fs::path& path, const Record& record);
Record read_record(const fs::path& path);

/// A ladder has an index in the place of a record, which lists each size's by its path within OUT.
void write_ladder_index(const fs::path& path, const std::vector<std::string>& records);

/// The records that the index at `path` lists; just `path` if it is any other document.
std::vector<fs::path> record_files(const fs::path& path);

/// Those records. A size that has a folder of its own gets that as its `file`.
std::vector<Record> read_records(const fs::path& path);

nlohmann::json evaluation_document(const Evaluation& evaluation);
nlohmann::json speed_document(const Speed& speed);
nlohmann::json tokens_document(const TokensUsed& tokens);

/// Whether `out` names a GGUF file and not a folder.
bool names_gguf_file(const fs::path& out);

}  // namespace bitwright
