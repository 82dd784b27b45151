#include "report/pages.h"

#include <fmt/format.h>

#include <algorithm>

#include "report/chart.h"
#include "report/html.h"
#include "report/layer_maps.h"
#include "report/sizes.h"

namespace bitwright {
namespace {

using html::element;

/// Numbers the rows as the chart does its points.
TextRows numbered(TextRows rows) {
  for (std::size_t row = 1; row < rows.size() && rows.size() > 2; ++row)
    rows[row].front() = fmt::format("{}. {}", row, rows[row].front());
  return rows;
}

std::string loss_against_size(std::span<const Record> records) {
  constexpr double kReach = 20;  // the curve ends this many times above and below the files' KL
  Chart chart{.loss_name = "KL"};
  double least = 1;
  double most = 0;
  for (const Record& record : records) {
    const double predicted = record.predicted_kl().value_or(0);
    if (predicted > 0) least = std::min(least, predicted);
    most = std::max(most, predicted);
    chart.predicted.push_back({.bytes = record.bytes, .loss = predicted});
    chart.measured.push_back(
        {.bytes = record.bytes,
         .loss = record.evaluation.value_or(Evaluation{}).kl.value_or(0),
         .number = records.size() > 1 ? static_cast<int>(chart.predicted.size()) : 0});
  }
  if (const CostTable& costs = records.front().costs; costs.predicts_kl()) {
    for (const auto& [bytes, cost] : size_curve(costs, Solver::Greedy)) {
      if (cost * kReach >= least && cost <= kReach * most)
        chart.curve.push_back({.bytes = bytes, .loss = cost});
    }
  }
  const std::string key =
      chart.curve.empty() ? "A budget, such as --bpw, would also predict the KL at other sizes."
                          : "The blue line is predicted for the best mix of types at each size, "
                            "and a ring marks what was written. Orange is what was measured on it.";
  const std::string picture = draw(chart);
  if (picture.empty())
    return element("p", "No KL was measured or predicted. `bitwright eval` measures it.");
  return picture + element("small", key);
}

std::string predictions(std::span<const Record> records) {
  TextRows rows{{"Size", "Predicted", "Measured", "Standard error", "Ratio"}};
  for (const Record& record : records) {
    const std::optional<double> predicted = record.predicted_kl();
    const Evaluation evaluation = record.evaluation.value_or(Evaluation{});
    if (!predicted || !evaluation.kl) continue;
    rows.push_back({short_bytes(record.bytes), figure(predicted), figure(evaluation.kl),
                    fmt::format("{:.2g}", evaluation.kl_error.value_or(0)),
                    *predicted > 0 ? fmt::format("{:.2f}", *evaluation.kl / *predicted) : "-"});
  }
  if (rows.size() == 1) return "";
  return element("h2", "Predicted and measured KL") + html::table(rows) +
         element("small",
                 "A prediction adds up each matrix's damage, estimated alone and on other text. "
                 "It serves to choose types; trust the measurement.");
}

std::string layers(std::span<const Record> records) {
  if (records.size() == 1) return layer_maps(records.front());
  std::string markup;
  for (const Record& record : records) {
    markup += fmt::format("<details{}>{}{}</details>\n", markup.empty() ? " open" : "",
                          element("summary", record.name()), layer_maps(record));
  }
  return markup;
}

std::string fallbacks(std::span<const Record> records) {
  std::string items;
  for (const std::string& warning : warnings_of(records)) items += element("li", warning);
  return items.empty() ? element("p", "None.") : "<ul>" + items + "</ul>\n";
}

std::string last_name(const fs::path& path) {
  const fs::path whole = fs::absolute(path).lexically_normal();
  return (whole.has_filename() ? whole : whole.parent_path()).filename().string();
}

}  // namespace

std::string report_page(std::span<const Record> records) {
  const Record& first = records.front();
  std::string body =
      html::table(numbered(size_rows(records))) + element("small", calibration_text(first));
  for (const std::string& caution : cautions_of(records, "MODEL", "OUT"))
    body += element("p", "Note on " + caution);
  body += element("h2", "KL against size") + loss_against_size(records) + predictions(records);
  body += element("h2", "Layers and roles") + layers(records);
  if (first.experts) body += element("h2", "Expert coverage") + expert_coverage(*first.experts);
  body += element("h2", "Fallbacks and warnings") + fallbacks(records);
  body += element("small", "Quantized by bitwright " + first.program + ".");
  return html::page(fmt::format("{} in {}", first.costs.model, format_title(first)), body);
}

std::string comparison_page(const std::string& model, std::span<const Comparison> results,
                            std::int64_t tokens) {
  const bool has_kl = results.front().evaluation.kl.has_value();
  Chart chart{.loss_name = has_kl ? "KL" : "Hidden-state error"};
  TextRows rows{{"File", "Size", "Bits a weight", chart.loss_name, "Top-1"}};
  for (const Comparison& result : results) {
    const Evaluation& evaluation = result.evaluation;
    const double loss = (has_kl ? evaluation.kl : evaluation.hidden_error).value_or(0);
    chart.measured.push_back(
        {.bytes = result.bytes, .loss = loss, .number = static_cast<int>(rows.size())});
    rows.push_back({last_name(result.path), short_bytes(result.bytes),
                    fmt::format("{:.2f}", result.bits_per_weight()), figure(loss),
                    percent(evaluation.top1)});
  }
  return html::page(
      "Quantized models of " + model,
      draw(chart) + html::table(numbered(rows)) +
          element("small", fmt::format("Each is compared with the source on {} tokens. Lower and "
                                       "further left is better.",
                                       tokens)));
}

}  // namespace bitwright
