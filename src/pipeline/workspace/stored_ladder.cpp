#include "pipeline/workspace/stored_ladder.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "pipeline/run/provenance.h"
#include "plan/names.h"
#include "target/gguf/presets.h"

namespace bitwright {
namespace {

void inherit(std::string& option, const std::optional<std::string>& stored) {
  if (option.empty()) option = stored.value_or("");
}

template <class T>
void inherit(std::optional<T>& option, const std::optional<T>& stored) {
  if (!option) option = stored;
}

/// A record names its files without their folders, so they cannot be found again.
void require_again(const char* option, bool given, const std::optional<std::string>& names) {
  if (!given && names) refuse("the ladder was made with {} {}; give that again", option, *names);
}

void inherit_method(QuantizeOptions& options, const Record& record) {
  const RunSettings& settings = record.settings;
  if (!options.goal.bits.empty()) {
    if (settings.goal != "bits") return;
    inherit(options.rounding, settings.rounding);
    inherit(options.recipe, settings.recipe);
    inherit(options.group_size, settings.group_size);
    if (options.pins.empty()) options.pins = settings.pins;
    inherit(options.token_embedding_type, settings.token_embedding_type);
    inherit(options.output_tensor_type, settings.output_tensor_type);
    if (options.tensor_types.empty() && settings.tensor_types)
      options.tensor_types = *settings.tensor_types;
  } else if (settings.goal != "bits" && settings.rounding != "gptq") {
    inherit(options.rounding, settings.rounding);
  }
  if (record.tokens.statistics == 0) return;
  if (!settings.calibration.empty()) {
    require_again("--calibration", !options.calibration.empty(),
                  fmt::to_string(fmt::join(settings.calibration, " ")));
  }
  const std::vector<std::string>& command = record.origin.value().command;
  if (options.effort.empty() && std::ranges::count(command, "--tokens") > 0)
    inherit(options.tokens, std::optional(record.tokens.statistics));
  if (std::ranges::count(command, "--seq-len") > 0)
    inherit(options.seq_len, std::optional(record.tokens.seq_len));
  inherit(options.effort, settings.effort);
  if (options.seed == 0) options.seed = settings.seed;
  if (!settings.keep_basis) inherit(options.keep_basis, std::optional(false));
}

}  // namespace

std::vector<LadderSize> sizes_in(const fs::path& out) {
  std::vector<LadderSize> sizes;
  for (const fs::path& file : record_files(record_path(out))) {
    if (!fs::exists(file)) continue;
    LadderSize size{file.lexically_relative(record_path(out).parent_path()), read_record(file)};
    if (const fs::path within = size.record_file; within.has_parent_path())
      size.record.file = within.parent_path();
    if (size.record.file) size.record.file = fs::path(*size.record.file).filename();
    if (fs::exists(out / size.record.file.value_or(""))) sizes.push_back(std::move(size));
  }
  if (sizes.empty())
    refuse("{} holds none of the models that its bitwright.json lists", out.string());
  return sizes;
}

std::vector<LadderSize> read_ladder(const fs::path& out) {
  if (names_gguf_file(out) || !fs::exists(record_path(out)))
    refuse("--add needs a folder that holds a ladder, and {} has no bitwright.json", out.string());
  std::vector<LadderSize> sizes = sizes_in(out);
  for (const auto& [file, record] : sizes) {
    if (record.file && record.origin) continue;
    refuse("{} is itself one model, and a ladder has a folder for each size; choose another OUT",
           out.string());
  }
  return sizes;
}

// Without a fingerprint, the command still names a source from the Hub as OWNER/NAME@COMMIT.
void check_source(const Origin& origin, std::span<const LadderSize> ladder) {
  const auto commit = [](const Origin& of) {
    return of.command.size() > 2 && !of.command[2].starts_with("./") ? of.command[2] : "";
  };
  for (const auto& [file, record] : ladder) {
    const Origin& stored = record.origin.value();
    const bool same = stored.fingerprint ? stored.fingerprint == origin.fingerprint
                                         : commit(stored).empty() || commit(origin).empty() ||
                                               commit(stored) == commit(origin);
    if (same) continue;
    refuse("{} was made from other weights than MODEL's; name {}, or choose another OUT",
           record.name(), commit(stored).empty() ? "those" : commit(stored));
  }
}

QuantizeOptions continuing(QuantizeOptions options, std::span<const LadderSize> ladder) {
  if (options.force) refuse("--add keeps the sizes in OUT and --force replaces them; give one");
  const Goal& goal = options.goal;
  if (goal.max_kl || goal.min_ear) refuse("a ladder has no quality targets; give --add a size");
  const auto& [record_file, record] =
      *std::ranges::max_element(ladder, {}, [](const LadderSize& size) {
        return std::pair(size.record.costs.score.has_value(), size.record.tokens.statistics);
      });
  const RunSettings& settings = record.settings;
  if (const std::string name = model_name(without_url(options.model)); name != record.costs.model)
    refuse("the ladder is of {}, not {}; choose another OUT", record.costs.model, name);
  inherit(options.format, record.costs.format);
  if (!same_word(options.format, record.costs.format))
    refuse("the ladder is in {}; drop --format, or choose another OUT", record.costs.format);
  if (record.is_gguf() && !options.vision.empty() &&
      !same_word(options.vision, settings.vision.value_or("keep")))
    refuse("a ladder's sizes share one vision tower; drop --vision");
  require_again("--check-text", !options.check_text.empty(), settings.check_text);
  require_again("--imatrix", !options.imatrix.empty(), settings.imatrix);
  require_again("--chat-template", !options.chat_template.empty(), settings.chat_template);

  const Origin& origin = record.origin.value();
  inherit(options.base_model, origin.repository);
  inherit(options.name, origin.name);
  inherit(options.repo, origin.published_at);
  inherit(options.quantized_by, origin.quantized_by);
  inherit(options.mtp, settings.mtp);
  inherit(options.dtype, settings.dtype);
  inherit(options.runtime, settings.runtime);
  inherit(options.vision, settings.vision);
  inherit(options.kv_cache, settings.kv_cache);
  inherit(options.kv_bits, settings.kv_bits);
  inherit(options.tensor_parallel, settings.tensor_parallel);
  inherit_method(options, record);
  if (!options.calibration.empty() || !options.check_text.empty())
    inherit(options.column, settings.column);
  const bool budget = goal.bits.empty() && goal.scheme.empty() && goal.plan.empty();
  const auto is_mix = [](const std::string& name) {
    return gguf::find_preset(fold_word(name)).mixed;
  };
  if (budget && (goal.like.empty() || std::ranges::any_of(goal.like, is_mix)))
    inherit(options.tune_for, settings.tune_for);
  const bool was_rotated = settings.rotate.value_or(false);
  options.rotate |= was_rotated && (options.rounding.empty() ? goal.bits.empty()
                                                             : same_word(options.rounding, "gptq"));
  if (budget && record.costs.score && options.costs.empty() && options.rotate == was_rotated)
    options.costs = options.out / record_file;
  return options;
}

}  // namespace bitwright
