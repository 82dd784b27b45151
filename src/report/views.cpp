#include "report/views.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>
#include <ranges>

#include "base/error.h"
#include "base/json.h"
#include "plan/interop/selection.h"
#include "plan/names.h"
#include "report/card.h"
#include "report/interop/experts.h"
#include "report/interop/fidelity.h"
#include "report/interop/manifest.h"
#include "report/interop/optiq.h"
#include "report/interop/tensor_types.h"
#include "report/pages.h"
#include "report/sizes.h"
#include "report/table.h"

namespace bitwright {
namespace {

template <class Document = Json>
std::string dump(const Document& value) {
  return value.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

double ratio(std::int64_t a, std::int64_t b) {
  return b == 0 ? 0 : static_cast<double>(a) / static_cast<double>(b);
}

std::string kl_with_error(const Evaluation& evaluation) {
  return fmt::format("{} +/- {:.2g}", figure(evaluation.kl), evaluation.kl_error.value_or(0));
}

/// How much of a model each type holds.
class Mix {
 public:
  void add(const std::string& type, std::int64_t tensors, std::int64_t parameters,
           std::int64_t bytes) {
    Share& share = shares_[type];
    share.tensors += tensors;
    share.parameters += parameters;
    share.bytes += bytes;
    parameters_ += parameters;
  }

  [[nodiscard]] std::int64_t parameters() const { return parameters_; }

  [[nodiscard]] Json json() const {
    Json result = Json::object();
    for (const auto& [type, share] : shares_) {
      result[type] = {
          {"tensors", share.tensors}, {"parameters", share.parameters}, {"bytes", share.bytes}};
    }
    return result;
  }

  /// Shares of the weights, largest first.
  [[nodiscard]] std::string text() const {
    std::multimap<std::int64_t, std::string, std::greater<>> ranked;
    for (const auto& [type, share] : shares_) ranked.emplace(share.parameters, type);
    std::vector<std::string> parts;
    parts.reserve(ranked.size());
    for (const auto& [parameters, type] : ranked) {
      parts.push_back(fmt::format("{} {}", type, percent(ratio(parameters, parameters_))));
    }
    return fmt::to_string(fmt::join(parts, ", "));
  }

 private:
  struct Share {
    std::int64_t tensors = 0;
    std::int64_t parameters = 0;
    std::int64_t bytes = 0;
  };
  std::map<std::string, Share> shares_;
  std::int64_t parameters_ = 0;
};

Mix mix_of(const CostTable& table, const Choice& choice) {
  Mix mix;
  for (std::size_t index = 0; index < choice.size(); ++index) {
    const CostUnit& unit = table.units[index];
    const TypeOption& option = unit.options[choice[index]];
    mix.add(option.type, std::ssize(unit.members), unit.parameters, option.bytes);
  }
  return mix;
}

TextRows evaluation_rows(const Evaluation& evaluation, std::int64_t tokens) {
  const std::string basis = fmt::format(" on {} held-out tokens", tokens);
  if (!evaluation.kl) return {{"hidden-state error", figure(evaluation.hidden_error) + basis}};
  return {{"measured KL", kl_with_error(evaluation) + basis},
          {"top-1 agreement", percent(evaluation.top1)},
          {"EAR", figure(evaluation.ear)}};
}

/// A table for people and an object for programs, built together.
struct Summary {
  TextRows rows;
  Json json;

  [[nodiscard]] View view() const { return {.text = format_table(rows), .json = dump(json)}; }
};

void add_prediction(const CostTable& table, const Choice& choice, Summary& summary) {
  const std::optional<double> cost = total_cost(table, choice);
  if (!cost || !table.score) return;
  double variance = 0;
  for (std::size_t unit = 0; unit < choice.size(); ++unit) {
    variance += std::pow(table.units[unit].options[choice[unit]].cost_error.value_or(0), 2);
  }
  summary.rows.push_back(
      {table.predicts_kl() ? "predicted KL" : "summed " + *table.score, figure(cost)});
  summary.json["score"] = *table.score;
  summary.json[table.predicts_kl() ? "predicted_kl" : "summed_score"] = *cost;
  if (variance == 0) return;
  summary.rows.back().back() += fmt::format(" +/- {:.2g}", std::sqrt(variance));
  summary.json["predicted_kl_error"] = std::sqrt(variance);
}

void add_cache(const std::vector<CacheLayer>& layers, Summary& summary) {
  std::int64_t bits = 0;
  double kl = 0;
  for (const CacheLayer& layer : layers) {
    bits += layer.bits;
    kl += layer.kl;
  }
  const double mean = ratio(bits, std::ssize(layers));
  summary.rows.push_back(
      {"KV cache", fmt::format("{:.2f} bits over {} layers, adding a KL of about {:.2g}", mean,
                               layers.size(), kl)});
  summary.json.update({{"kv_bits", mean}, {"kv_predicted_kl", kl}});
}

Summary summary_of(const Record& record) {
  const CostTable& table = record.costs;
  const Choice choice = record.choice();
  const Mix mix = mix_of(table, choice);
  const double bpw = bits_per_weight(table, record.bytes);
  const double nominal = nominal_bits(table, choice);
  Summary summary{
      .rows = {{"bytes", format_bytes(record.bytes)},
               {"bits a weight", fmt::format("{:.3f} true, {:.3f} nominal", bpw, nominal)},
               {"types", mix.text()}},
      .json = {{"format", table.format},
               {"bytes", record.bytes},
               {"bpw", bpw},
               {"nominal_bits", nominal},
               {"parameters", table.parameters},
               {"types", mix.json()},
               {"tensors", record.plan.tensors},
               {"tokens", tokens_document(record.tokens)},
               {"warnings", record.warnings}}};
  auto& [rows, json] = summary;
  if (table.overhead_bytes == 0) {  // a selection table, which knows no true sizes
    rows = {{"nominal bits", fmt::format("{:.3f}", nominal)}, rows.back()};
  }
  if (table.vision_bytes) {
    rows.insert(rows.begin() + 1, {"of which vision", format_bytes(*table.vision_bytes)});
    json["vision_bytes"] = *table.vision_bytes;
  }
  add_prediction(table, choice, summary);
  if (record.evaluation) {
    const TextRows more = evaluation_rows(*record.evaluation, record.tokens.check);
    rows.insert(rows.end(), more.begin(), more.end());
    json.update(evaluation_document(*record.evaluation));
  }
  if (const std::optional<Evaluation>& builtin = record.builtin_evaluation) {
    rows.push_back({"on the built-in text",
                    builtin->kl ? "KL " + kl_with_error(*builtin) : figure(builtin->hidden_error)});
    json["builtin"] = evaluation_document(*builtin);
  }
  if (record.is_gguf() && record.evaluation && record.evaluation->kl_second_half)
    rows.push_back({"KL in second halves",
                    figure(record.evaluation->kl_second_half) + ", as llama-perplexity counts"});
  if (const std::string kinds = kl_by_kind_text(record); !kinds.empty())
    rows.push_back({"KL by kind of text", kinds});
  if (const std::optional<Speed>& speed = record.speed) {
    rows.push_back({"estimated speed",
                    fmt::format("{:.2f} of {}'s for prompts and {:.2f} for generation, on {}",
                                speed->prompt, speed->preset, speed->generation, speed->machine)});
    json["speed"] = speed_document(*speed);
  }
  if (const std::int64_t rotated = record.rotated_matrices(); rotated > 0) {
    rows.push_back({"rotated", fmt::format("{} of {} matrices", rotated, record.tensors.size())});
    json["rotated"] = rotated;
  }
  if (record.origin) {  // it was written
    json.update({{"checked", record.evaluation.has_value()},
                 {"ruined", record.is_ruined()},
                 {"keep_basis", record.settings.keep_basis}});
  }
  if (record.preset) json["preset"] = *record.preset;
  if (record.file) {
    rows.push_back({"file", *record.file});
    json["file"] = *record.file;
  }
  if (record.oldest_runtime) {
    rows.push_back({"loads in", *record.oldest_runtime + " or later"});
    json["oldest_runtime"] = *record.oldest_runtime;
  }
  if (record.attempts) json["roundings"] = record.attempts->size();
  if (record.cache) add_cache(*record.cache, summary);
  return summary;
}

std::string selection_text(const Record& record) {
  const RunSettings& settings = record.settings;
  return dump(selection_document(record.costs, record.choice(),
                                 settings.solver.value_or(settings.goal), settings.nominal_bits));
}

using NamedView = std::pair<std::string_view, std::string (*)(const Record&)>;

constexpr std::array kNamedViews{
    NamedView{"fidelity", [](const Record& record) { return dump(fidelity_document(record)); }},
    NamedView{"experts", [](const Record& record) { return dump(experts_document(record)); }},
    NamedView{"selection", selection_text},
    NamedView{"optiq", [](const Record& record) { return dump(optiq_document(record)); }},
    NamedView{"manifest", [](const Record& record) { return dump(manifest_document(record)); }},
};

}  // namespace

View summary_view(const Record& record) { return summary_of(record).view(); }

View ladder_view(std::span<const Record> records) {
  Json list = Json::array();
  for (const Record& record : records) list.push_back(summary_of(record).json);
  return {.text = format_table(size_rows(records)), .json = dump({{"results", list}})};
}

View with_cautions(View view, std::span<const Record> records, const std::string& model,
                   const std::string& out) {
  const std::vector<std::string> cautions = cautions_of(records, model, out);
  for (const std::string& caution : cautions) view.text += printable(caution) + "\n";
  Json json = Json::parse(view.json);
  json["cautions"] = cautions;
  view.json = dump(json);
  return view;
}

View curve_view(const CostTable& table, std::span<const CurvePoint> curve) {
  const bool is_kl = table.predicts_kl();
  TextRows rows{{"bits a weight", "bytes", is_kl ? "predicted KL" : "summed score"}};
  Json list = Json::array();
  for (const auto& [bytes, cost] : curve) {
    const double bpw = bits_per_weight(table, bytes);
    rows.push_back({fmt::format("{:.2f}", bpw), format_bytes(bytes), figure(cost)});
    list.push_back(
        {{"bytes", bytes}, {"bpw", bpw}, {is_kl ? "predicted_kl" : "summed_score", cost}});
  }
  return {
      .text = format_table(rows),
      .json = dump({{"format", table.format}, {"parameters", table.parameters}, {"curve", list}})};
}

View accounted_summary(const Record& record, std::string_view name) {
  Summary summary = summary_of(record);
  const Json view = Json::parse(named_view(record, name).json);
  summary.json.update(view);
  if (name == "optiq") {
    summary.rows.push_back({"layers", fmt::format("{} high, {} low", view["n_high_bits"].dump(),
                                                  view["n_low_bits"].dump())});
  } else {
    summary.rows.push_back({"parameters", fmt::to_string(record.costs.parameters)});
    summary.rows.push_back(
        {"without headers",
         fmt::format("{:.3f} bits a weight", view["deployment"]["whole_model_bpp"].get<double>())});
  }
  return summary.view();
}

View named_view(const Record& record, std::string_view name) {
  for (const auto& [word, write] : kNamedViews) {
    if (!same_word(name, word)) continue;
    const std::string json = write(record);
    return {.text = json, .json = json};
  }
  refuse("--as takes html or card or tensor-types or {}, not '{}'",
         fmt::join(std::views::keys(kNamedViews), " or "), name);
}

View named_view(std::span<const Record> records, std::string_view name) {
  const auto document = [](const char* key, const std::string& text) {
    return View{.text = text, .json = dump({{key, text}})};
  };
  if (same_word(name, "html")) return document("html", report_page(records));
  if (same_word(name, "card")) return document("card", model_card(records));
  if (records.size() > 1) {
    refuse("a ladder has the views html and card; for any other, name one size, such as {}",
           records.front().name());
  }
  if (same_word(name, "tensor-types"))
    return document("tensor-types", tensor_types_text(records.front()));
  return named_view(records.front(), name);
}

double Comparison::bits_per_weight() const { return 8 * ratio(bytes - vision_bytes, parameters); }

View comparison_view(std::span<const Comparison> results, std::int64_t tokens) {
  const Evaluation& first = results.front().evaluation;
  TextRows rows{{"model", "bytes", "bpw", "hidden-state error"}};
  if (first.kl) rows = {{"model", "bytes", "bpw", "KL", "KL p99", "top-1", "EAR", "perplexity"}};
  Json list = Json::array();
  for (const Comparison& result : results) {
    const auto& [path, bytes, vision_bytes, parameters, evaluation] = result;
    const double bpw = result.bits_per_weight();
    auto& row = rows.emplace_back(std::vector{path, fmt::to_string(bytes), figure(bpw)});
    if (first.kl) {
      row.insert(row.end(),
                 {kl_with_error(evaluation), figure(evaluation.kl_p99), percent(evaluation.top1),
                  figure(evaluation.ear), figure(evaluation.perplexity)});
    } else {
      row.push_back(figure(evaluation.hidden_error));
    }
    list.push_back(evaluation_document(evaluation));
    list.back().update({{"path", path}, {"bytes", bytes}, {"bpw", bpw}});
    if (vision_bytes > 0) list.back()["vision_bytes"] = vision_bytes;
  }
  std::string footer = fmt::format("{} tokens", tokens);
  if (first.kl) footer += "; the source's perplexity is " + figure(first.source_perplexity);
  return {.text = format_table(rows) + footer + "\n",
          .json = dump({{"tokens", tokens}, {"results", list}})};
}

View inventory_view(const Inventory& inventory) {
  Mix mix;
  TextRows tensors{{"tensor", "type", "shape", "bytes"}};
  Json list = Json::array();
  for (const auto& [name, type, shape, bytes] : inventory.tensors) {
    mix.add(type, 1, std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies()),
            bytes);
    tensors.push_back({name, type, fmt::to_string(fmt::join(shape, " x ")), fmt::to_string(bytes)});
    list.push_back({{"name", name}, {"type", type}, {"shape", shape}, {"bytes", bytes}});
  }
  const double bpw = 8 * ratio(inventory.bytes, mix.parameters());
  const TextRows totals{{"format", inventory.format},
                        {"architecture", inventory.architecture},
                        {"parameters", fmt::to_string(mix.parameters())},
                        {"bytes", format_bytes(inventory.bytes)},
                        {"bits a weight", fmt::format("{:.3f}", bpw)},
                        {"types", mix.text()}};
  return {.text = format_table(tensors) + "\n" + format_table(totals),
          .json = dump({{"format", inventory.format},
                        {"architecture", inventory.architecture},
                        {"parameters", mix.parameters()},
                        {"bytes", inventory.bytes},
                        {"bpw", bpw},
                        {"types", mix.json()},
                        {"tensors", list}})};
}

}  // namespace bitwright
