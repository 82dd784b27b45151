#pragma once

// The commands as functions. Each field means what the option of the same name means in
// docs/reference.md, and words are spelled as they are there. An empty or absent field takes its
// default. Calls on different threads share no device, thread count or folder.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <stdexcept>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#pragma GCC visibility push(default)
namespace bitwright {

/// The call or its input is wrong. Any other exception means that the run failed.
class Refusal : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Resources::stop ended the command. The same call goes on from the last finished layer.
class Stopped : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Hears how a command is going, on the calling thread. Any member may be empty.
struct Listener {
  std::function<void(std::string_view stage, std::string_view unit, std::int64_t done,
                     std::int64_t total)>
      step;
  std::function<void(const std::string&)> note;
  std::function<void(const std::string&)> warning;
};

/// Set one, with `context` beside `fit`. A list of several values makes a ladder of sizes.
struct Goal {
  std::vector<std::string> size;
  std::vector<double> bpw;
  std::optional<double> nominal_bits;
  std::vector<std::string> like;
  std::string fit;
  std::optional<std::int64_t> context;
  std::vector<int> bits;
  std::string scheme;
  std::filesystem::path plan;
  std::optional<double> max_kl;
  std::optional<double> min_ear;
};

struct Resources {
  std::filesystem::path work;
  std::optional<int> threads;
  std::string memory;
  std::string device;
  std::stop_token stop;  ///< asked between two matrices, and so heard within seconds
  std::filesystem::path llama;
};

struct QuantizeOptions {
  std::string model;
  std::filesystem::path out;
  std::string format;
  Goal goal;
  std::string recipe;
  std::optional<int> group_size;

  std::string effort;
  std::vector<std::filesystem::path> calibration;
  std::optional<std::int64_t> tokens;
  std::optional<std::int64_t> seq_len;
  std::int64_t seed = 0;

  std::vector<std::string> types;
  std::vector<std::string> pins;
  std::string score;
  std::string solver;
  std::filesystem::path costs;
  std::string rounding;
  std::optional<bool> keep_basis;

  std::string mtp;
  std::string dtype;
  std::string runtime;
  std::optional<int> tensor_parallel;
  std::string kv_cache;
  std::optional<double> kv_bits;
  std::string vision;

  Resources resources;
  bool force = false;
  std::string shard_size;
  bool dry_run = false;
  std::string base_model;

  std::string column;
  std::filesystem::path check_text;
  bool add = false;
  std::string name;
  std::string repo;
  std::string quantized_by;
  std::filesystem::path chat_template;

  std::filesystem::path imatrix;
  std::string token_embedding_type;
  std::string output_tensor_type;
  std::vector<std::string> tensor_types;

  std::string tune_for;
  bool rotate = false;
};

struct EvalOptions {
  std::string model;
  std::vector<std::filesystem::path> quantized;
  std::filesystem::path text;
  std::optional<std::int64_t> tokens;
  std::optional<std::int64_t> seq_len;
  Resources resources;
  std::filesystem::path html;
  bool force = false;  ///< replace any file at `html`
  std::string column;
};

struct EditOptions {
  std::filesystem::path out;
  std::filesystem::path chat_template;
};

/// One result in two forms, each with a final newline.
struct Outcome {
  std::string text;
  std::string json;
};

Outcome quantize(const QuantizeOptions& options, const Listener& listener = {});

/// `out` names the plan's file and may be empty. `model` may be empty if there are `costs`. With no
/// goal, gives the predicted KL at each size.
Outcome plan(const QuantizeOptions& options, const Listener& listener = {});

Outcome eval(const EvalOptions& options, const Listener& listener = {});

/// Changes what `quantize` wrote, and rounds nothing again.
Outcome edit(const EditOptions& options, const Listener& listener = {});

Outcome inspect(const std::filesystem::path& path);

/// A view of the record that `quantize` left for `out`. Also saves it, if `file` is given.
Outcome report(const std::filesystem::path& out, std::string_view view,
               const std::filesystem::path& file = {}, bool force = false);

/// Removes the temporary folders of the commands that are running, except those that a later run
/// can go on from, and blocks those commands for good. For a program that is about to exit; call it
/// from a thread of its own.
void abandon_runs();

}  // namespace bitwright
#pragma GCC visibility pop
