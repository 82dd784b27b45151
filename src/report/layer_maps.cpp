#include "report/layer_maps.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <functional>
#include <set>

#include "report/html.h"
#include "report/interop/experts.h"

namespace bitwright {
namespace {

constexpr int kNoLayer = -1;

/// The matrices of one role in one layer: all its experts', or else just one.
struct Cell {
  std::set<std::string> types;
  double weights = 0;
  double bytes = 0;
  double cost = 0;
  double source_energy = 0;
  double error_energy = 0;
};

struct Grid {
  std::vector<std::string> roles;  ///< of the layers, in the order of their first use
  std::map<int, std::map<std::string, Cell>> layers;
};

/// "3.expert.17.gate" is "expert gate" in layer 3.
std::pair<int, std::string> place_of(const std::string& role) {
  int layer = kNoLayer;
  std::from_chars(role.data(), role.data() + role.size(), layer);
  std::string kind = role.substr(role.rfind('.') + 1);
  std::ranges::replace(kind, '_', ' ');
  return {layer, role.find(".expert.") == std::string::npos ? kind : "expert " + kind};
}

// A unit has one cost, which its members share by their weights.
Grid grid_of(const Record& record) {
  const auto weights_of = [](const MatrixRecord& tensor) {
    return static_cast<double>(tensor.rows) * static_cast<double>(tensor.cols);
  };
  std::map<std::string, double> unit_weights;
  for (const MatrixRecord& tensor : record.tensors) unit_weights[tensor.unit] += weights_of(tensor);
  Grid grid;
  for (const MatrixRecord& tensor : record.tensors) {
    const auto [layer, role] = place_of(tensor.role);
    if (layer != kNoLayer && std::ranges::count(grid.roles, role) == 0) grid.roles.push_back(role);
    Cell& cell = grid.layers[layer][role];
    cell.types.insert(tensor.type);
    cell.weights += weights_of(tensor);
    cell.bytes += static_cast<double>(tensor.bytes);
    cell.cost += tensor.unit_cost.value_or(0) * weights_of(tensor) / unit_weights[tensor.unit];
    cell.source_energy += tensor.source_energy;
    cell.error_energy += tensor.error_energy;
  }
  return grid;
}

using Show = std::function<std::pair<std::string, double>(const Cell&)>;  // text and tint

std::string map_of(const Grid& grid, std::string_view kind, const Show& show) {
  const auto cell_markup = [&](const Cell& cell, std::size_t span) {
    const auto [text, strength] = show(cell);
    return fmt::format("<td colspan=\"{}\"{}>{}</td>", span, html::tint(strength),
                       html::escape(text));
  };
  std::string markup = "<tr><th>Layer</th>";
  for (const std::string& role : grid.roles) markup += html::element("th", role);
  markup += "</tr>\n";
  std::string outside;
  for (const auto& [layer, cells] : grid.layers) {
    if (layer == kNoLayer) {
      for (const auto& [role, cell] : cells) {
        outside += fmt::format("<tr><th colspan=\"2\">{}</th>{}</tr>\n", html::escape(role),
                               cell_markup(cell, std::max<std::size_t>(grid.roles.size(), 2) - 1));
      }
      continue;
    }
    markup += fmt::format("<tr><th>{}</th>", layer);
    for (const std::string& role : grid.roles)
      markup += cells.contains(role) ? cell_markup(cells.at(role), 1) : "<td></td>";
    markup += "</tr>\n";
  }
  return html::table_of(markup + outside, kind);
}

std::string type_map(const Grid& grid) {
  return html::element("h3", "Types") + html::element("small", "A stronger blue has more bits.") +
         map_of(grid, "map", [](const Cell& cell) {
           return std::pair(fmt::to_string(fmt::join(cell.types, " ")),
                            (8 * cell.bytes / cell.weights - 2) / 6.5);
         });
}

std::string damage_map(const Grid& grid, const Record& record) {
  const double total = total_cost(record.costs, record.choice()).value_or(0);
  const auto damage = [&](const Cell& cell) {
    if (total > 0) return cell.cost / total;
    return cell.source_energy > 0 ? std::sqrt(cell.error_energy / cell.source_energy) : 0;
  };
  double worst = 0;  // of the layers, since an embedding can outweigh them all
  for (const auto& [layer, cells] : grid.layers) {
    for (const auto& [role, cell] : cells)
      worst = std::max(worst, layer == kNoLayer ? 0 : damage(cell));
  }
  return html::element("h3", "Damage") +
         html::element("small", total > 0
                                    ? "Percent of the predicted loss."
                                    : "Error as a percent of the weights, by root mean square.") +
         map_of(grid, "map warm", [&](const Cell& cell) {
           return std::pair(fmt::format("{:.2f}", 100 * damage(cell)), damage(cell) / worst);
         });
}

}  // namespace

std::string layer_maps(const Record& record) {
  const Grid grid = grid_of(record);
  return fmt::format("<div class=\"pair\"><div>{}</div><div>{}</div></div>\n", type_map(grid),
                     damage_map(grid, record));
}

std::string expert_coverage(const std::vector<ExpertLayer>& layers) {
  std::string markup =
      "<tr><th>Layer</th><th>Experts</th><th>Least</th><th>Most</th><th>Cold</th></tr>\n";
  for (const ExpertLayer& layer : layers) {
    if (layer.tokens.empty()) continue;
    const auto [least, most] = std::ranges::minmax(layer.tokens);
    std::string strip;
    int cold = 0;
    for (const std::int64_t tokens : layer.tokens) {
      const bool is_cold = tokens < kColdTokens;
      cold += is_cold ? 1 : 0;
      strip += fmt::format("<i{}></i>", is_cold ? " class=\"cold\""
                                                : html::tint(static_cast<double>(tokens) /
                                                             static_cast<double>(most)));
    }
    markup += fmt::format(
        "<tr><th>{}</th><td><div "
        "class=\"strip\">{}</div></td><td>{}</td><td>{}</td><td>{}</td></tr>\n",
        layer.layer, strip, least, most, cold);
  }
  return html::element("small",
                       fmt::format("Calibration tokens routed to each expert; a stronger blue is "
                                   "more. An orange one is cold: it saw under {}, and leans on the "
                                   "statistics of its layer.",
                                   kColdTokens)) +
         html::table_of(markup, "map");
}

}  // namespace bitwright
