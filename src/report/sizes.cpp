#include "report/sizes.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "codec/by_name.h"

namespace bitwright {
namespace {

constexpr const char* kBuiltinKl = "KL on the built-in text";

std::string builtin_kl(const Record& record) {
  return figure(record.builtin_evaluation.value_or(Evaluation{}).kl);
}

constexpr const char* kSpeed = "Speed: prompt, generation";

std::string speed_cell(const Record& record) {
  if (!record.speed) return "-";
  return fmt::format("{:.2f}, {:.2f} of {}", record.speed->prompt, record.speed->generation,
                     record.speed->preset);
}

void drop_if_blank(TextRows& rows, std::string_view heading) {
  const auto column = std::ranges::find(rows.front(), heading) - rows.front().begin();
  const auto blank = [&](const auto& row) { return row[column] == "-"; };
  if (!std::all_of(rows.begin() + 1, rows.end(), blank)) return;
  for (auto& row : rows) row.erase(row.begin() + column);
}

/// "This model" or "a.gguf, b.gguf"; empty if it holds for none.
std::string those_that(std::span<const Record> records, const auto& holds) {
  std::vector<std::string> names;
  for (const Record& record : records) {
    if (holds(record)) names.push_back(record.name());
  }
  if (names.size() < records.size()) return fmt::to_string(fmt::join(names, ", "));
  return records.size() == 1 ? "this model" : "every size";
}

std::string statistics_text(const Record& record) {
  const TokensUsed& tokens = record.tokens;
  if (tokens.statistics == 0) return "This run was calibrated on no text.";
  const std::vector<std::string>& files = record.settings.calibration;
  return fmt::format(
      "The text was {}: {} tokens for statistics{}, in windows of {}, at effort {} with {} "
      "rounding.",
      files.empty() ? "bitwright's built-in corpus, which is model-written"
                    : fmt::to_string(fmt::join(files, ", ")),
      tokens.statistics,
      tokens.scoring > 0 ? fmt::format(", with types scored on {}", tokens.scoring) : "",
      tokens.seq_len, record.settings.effort, record.settings.rounding);
}

}  // namespace

bool has_new_type(const Record& record) {
  return std::ranges::any_of(record.tensors, [](const MatrixRecord& tensor) {
    return codec_named(tensor.type).value_or(Codec{}).is_new;
  });
}

TextRows size_rows(std::span<const Record> records) {
  TextRows rows{{records.front().file ? "File" : "Goal", "Size", "Bits a weight", "KL", kBuiltinKl,
                 "Top-1", "Predicted KL", kSpeed}};
  for (const Record& record : records) {
    const Evaluation evaluation = record.evaluation.value_or(Evaluation{});
    rows.push_back({record.file.value_or(
                        fmt::format("--{} {}", record.settings.goal, record.settings.goal_value)),
                    short_bytes(record.bytes),
                    fmt::format("{:.2f}", bits_per_weight(record.costs, record.bytes)),
                    figure(evaluation.kl), builtin_kl(record), percent(evaluation.top1),
                    figure(record.predicted_kl()), speed_cell(record)});
  }
  for (const char* heading : {"KL", kBuiltinKl, "Top-1", "Predicted KL", kSpeed})
    drop_if_blank(rows, heading);
  return rows;
}

TextRows download_rows(std::span<const Record> records) {
  TextRows rows{{"File", "Size", "KL", kBuiltinKl, "Top-1", "Memory to run", kSpeed}};
  for (const Record& record : records) {
    const Evaluation evaluation = record.evaluation.value_or(Evaluation{});
    rows.push_back({record.file.value_or("model*.safetensors"), short_bytes(record.bytes),
                    figure(evaluation.kl), builtin_kl(record),
                    percent(evaluation.top1) + (record.is_ruined() ? " (ruined)" : ""),
                    record.cache_need ? short_bytes(record.bytes + record.cache_need->bytes) : "-",
                    speed_cell(record)});
  }
  for (const char* heading : {kBuiltinKl, kSpeed}) drop_if_blank(rows, heading);
  return rows;
}

std::vector<std::string> cautions_of(std::span<const Record> records, const std::string& model,
                                     const std::string& out) {
  std::vector<std::string> cautions;
  const auto add = [&](const auto& holds, const std::string& caution) {
    if (const std::string names = those_that(records, holds); !names.empty())
      cautions.push_back(fmt::format("{}: {}", names, caution));
  };
  add([](const Record& record) { return record.is_ruined(); },
      "ruined. It picks the source's next token less than half of the time; make a larger size");
  add([](const Record& record) { return !record.evaluation; },
      fmt::format("unchecked, since no text was run. To measure the loss: bitwright eval {} {}",
                  shell_word(model), shell_word(out)));
  add([](const Record& record) { return !record.settings.keep_basis; },
      "the basis is changed (--no-keep-basis), so adapters trained on the source do not fit");
  add([](const Record& record) { return record.rotated_matrices() > 0; },
      "rotated, so it needs llama.cpp b11556 or later. Older builds, and programs that are built "
      "on them, load it and give nonsense");
  add(has_new_type, "it has the type Q2_0, which older builds of llama.cpp, such as b9222, refuse");
  return cautions;
}

std::string kl_by_kind_text(const Record& record) {
  const Evaluation builtin =
      record.builtin_evaluation.value_or(record.evaluation.value_or(Evaluation{}));
  std::vector<std::string> parts;
  if (!builtin.kl_by_kind) return "";
  for (const auto& [kind, kl] : *builtin.kl_by_kind)
    parts.push_back(fmt::format("{} {:.2g}", kind, kl));
  return fmt::to_string(fmt::join(parts, ", "));
}

std::string calibration_text(const Record& record) {
  std::string text = statistics_text(record);
  if (record.tokens.scoring == 0 && record.costs.predicts_kl())
    text.insert(0, "The costs of the types come from an earlier measurement. ");
  if (!record.evaluation || !record.evaluation->kl) return text;
  const std::optional<std::string>& own = record.settings.check_text;
  return text + fmt::format(
                    " KL is the divergence from the source's predictions on {} held-out tokens{}, "
                    "in nats; lower is better. Top-1 is how often both pick the same token.",
                    record.tokens.check, own ? " of " + *own : "");
}

std::vector<std::string> warnings_of(std::span<const Record> records) {
  std::vector<std::string> order;
  std::map<std::string, std::vector<std::string>> sizes;
  for (const Record& record : records) {
    for (const std::string& warning : record.warnings) {
      if (!sizes.contains(warning)) order.push_back(warning);
      sizes[warning].push_back(record.name());
    }
  }
  for (std::string& warning : order) {
    if (const auto& names = sizes[warning]; names.size() < records.size())
      warning = fmt::format("{}: {}", fmt::join(names, ", "), warning);
  }
  return order;
}

std::string format_title(const Record& record) {
  const std::string& format = record.costs.format;
  if (format == "gguf") return "GGUF";
  return format == "mlx" ? "MLX" : format;
}

}  // namespace bitwright
