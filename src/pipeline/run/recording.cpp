#include "pipeline/run/recording.h"

#include <fmt/ranges.h>

#include <cmath>

#include "base/json.h"
#include "codec/rotation.h"
#include "pipeline/choose/recipes.h"
#include "plan/names.h"
#include "source/tower.h"
#include "target/folder_config.h"
#include "target/names.h"

namespace bitwright {
namespace {

ExpertSums expert_sums(const ExpertText& text) {
  const auto sums = [](const ExpertErrors& errors) {
    return OutputSums{.output = errors.output, .shipped = errors.shipped, .plain = errors.plain};
  };
  return {.gate_up = sums(text.gate_up), .down = sums(text.down)};
}

std::vector<ExpertLayer> expert_layers(const RoundingReport& report,
                                       const std::vector<double>& seconds) {
  std::vector<ExpertLayer> layers;
  layers.reserve(report.experts.size());
  for (const auto& [layer, experts] : report.experts) {
    layers.push_back({.layer = layer,
                      .tokens = experts.tokens,
                      .calibration = expert_sums(experts.calibration),
                      .held_out = expert_sums(experts.held_out),
                      .seconds = std::round(seconds.at(layer) * 1000) / 1000});
  }
  return layers;
}

void tell_edits(const Source& source, const Json& after, Progress& progress) {
  Json before = source.whole_config();
  before.erase("text_config");
  before.update(source.whole_config().value("text_config", Json::object()));
  before["model_type"] = source.wrapper()->name;
  progress.note("config.json: moved the keys of text_config to the top");
  for (const Json& edit : Json::diff(before, after)) {
    const std::string key = edit["path"].get<std::string>().substr(1);
    progress.note(edit.contains("value")
                      ? fmt::format("config.json: set {} to {}", key, edit["value"].dump())
                      : "config.json: dropped " + key);
  }
}

void warn_of_float_projections(const Source& source, const StoredTower& stored,
                               Progress& progress) {
  std::vector<std::string> names;
  for (const TowerTensor& tensor : source.tower()) {
    if (is_projection(tensor) &&
        std::ranges::count(stored.rounded, &tensor, &RoundedProjection::tensor) == 0) {
      names.push_back(tensor.stored->name);
    }
  }
  if (names.empty() || stored.rounded.empty()) return;
  progress.warn("no group divides the rows of these, so they stay float: " + some_of(names));
}

}  // namespace

void record_tower(const Source& source, const Target& target, Record& record, Progress& progress) {
  warn_of_float_projections(source, target.tower(), progress);
  for (const auto& [tensor, group] : target.tower().rounded) {
    if (!record.tower) record.tower.emplace();
    const StoredTensor& stored = *tensor->stored;
    record.tower->push_back(
        {.name = stored.name, .rows = stored.shape[0], .cols = stored.shape[1], .group = group});
  }
  const std::optional<ConfigEdits> edits = stripping_edits(source);
  if (!edits) return;
  Stripping stripping{.classes_before = edits->classes_before,
                      .classes_after = edits->classes_after,
                      .dropped_keys = edits->dropped_keys};
  for (const std::string_view module : source.wrapper()->modules) {
    if (!module.empty())
      stripping.prefixes.push_back(fmt::format("{}{}.", source.wrapper()->tower_prefix, module));
  }
  progress.note(fmt::format("left out the vision tower: {}", fmt::join(stripping.prefixes, ", ")));
  if (const Json config = target.plain_config(); !config.is_null())
    tell_edits(source, config, progress);
  record.stripping = std::move(stripping);
}

void record_choice(const Target& target, const Catalog& catalog, const Choice& choice,
                   Record& record) {
  const NamedWeights& source = catalog.source();
  record.costs = catalog.table;
  record.plan = make_plan(catalog.table, choice);
  record.bytes = catalog.file_bytes(choice);

  std::int64_t payload = unit_bytes(catalog.table, choice);
  for (const auto& [role, tensor] : source.tensors()) {
    if (!is_matrix(role)) payload += tensor.shape.size() * byte_width(target.float_type(role));
  }
  if (source.checkpoint() != nullptr) record.payload_bytes = payload;

  const Places in_mlx =
      source.checkpoint() != nullptr ? mlx_places(*source.checkpoint()) : Places();
  const Assignment assignment = catalog.assignment(choice);
  record.tensors.clear();
  for (std::size_t index = 0; index < catalog.size(); ++index) {
    const CostUnit& unit = catalog.table.units[index];
    const TypeOption& option = unit.options[choice[index]];
    const Codec& codec = assignment.at(catalog.roles(index).front());
    for (std::size_t member = 0; member < unit.members.size(); ++member) {
      const Role role = catalog.roles(index)[member];
      const auto [rows, cols] = source.shape(role);
      MatrixRecord tensor{.name = unit.members[member],
                          .role = to_string(role),
                          .duty = std::string(duty_name(duty_of(source, role))),
                          .unit = unit.name,
                          .type = option.type,
                          .rows = rows,
                          .cols = cols,
                          .bytes = target.matrix_bytes(role, codec),
                          .unit_cost = option.cost};
      if (in_mlx.contains(role)) tensor.module = in_mlx.at(role).module();
      if (record.is_gguf()) tensor.gguf_name = target.gguf_name(role);
      if (codec.rotation) tensor.rotation = codec.rotation->block;
      if (!codec.plain) tensor.group = codec.group_width(cols);
      record.tensors.push_back(std::move(tensor));
    }
  }
}

void record_rounding(const Catalog& catalog, const RoundingReport& report,
                     const std::vector<double>& seconds, Record& record) {
  auto tensor = record.tensors.begin();
  for (std::size_t unit = 0; unit < catalog.size(); ++unit) {
    for (const Role role : catalog.roles(unit)) {
      const WeightError& error = report.weights.at(role);
      tensor->source_energy = error.source;
      tensor->decoded_energy = error.decoded;
      tensor->error_energy = error.error;
      ++tensor;
    }
  }
  if (!report.experts.empty()) record.experts = expert_layers(report, seconds);
}

}  // namespace bitwright
