#include "report/sizes.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace bitwright {

TextRows size_rows(std::span<const Record> records) {
  TextRows rows{{records.front().file ? "File" : "Goal", "Size", "Bits a weight", "KL", "Top-1",
                 "Predicted KL"}};
  for (const Record& record : records) {
    const Evaluation evaluation = record.evaluation.value_or(Evaluation{});
    rows.push_back({record.file.value_or(
                        fmt::format("--{} {}", record.settings.goal, record.settings.goal_value)),
                    short_bytes(record.bytes),
                    fmt::format("{:.2f}", bits_per_weight(record.costs, record.bytes)),
                    figure(evaluation.kl), percent(evaluation.top1),
                    figure(record.predicted_kl())});
  }
  for (std::ptrdiff_t column = std::ssize(rows.front()) - 1; column >= 0; --column) {
    const auto blank = [&](const auto& row) { return row[column] == "-"; };
    if (!std::all_of(rows.begin() + 1, rows.end(), blank)) continue;
    for (auto& row : rows) row.erase(row.begin() + column);
  }
  return rows;
}

std::string calibration_text(const Record& record) {
  const TokensUsed& tokens = record.tokens;
  const std::string stored = tokens.scoring == 0 && record.costs.predicts_kl()
                                 ? "The costs of the types come from an earlier measurement. "
                                 : "";
  if (tokens.statistics == 0) return stored + "This run used no text, so it measured no loss.";
  const std::vector<std::string>& files = record.settings.calibration;
  std::string text =
      stored + fmt::format(
                   "The text was {}: {} tokens for statistics{}, in windows of {}, at effort "
                   "{} "
                   "with {} rounding.",
                   files.empty() ? "bitwright's built-in corpus, which is model-written"
                                 : fmt::to_string(fmt::join(files, ", ")),
                   tokens.statistics,
                   tokens.scoring > 0 ? fmt::format(" and {} for scoring", tokens.scoring) : "",
                   tokens.seq_len, record.settings.effort, record.settings.rounding);
  if (!record.evaluation || !record.evaluation->kl) return text;
  return text + fmt::format(
                    " KL is the divergence from the source's predictions on {} held-out tokens, in "
                    "nats; lower is better. Top-1 is how often both pick the same token.",
                    tokens.check);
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
