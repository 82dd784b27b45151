#include "report/interop/fidelity.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/json.h"
#include "plan/names.h"
#include "plan/recipe.h"

namespace bitwright {
namespace {

constexpr std::size_t kWorstShown = 5;

/// JSON has no infinity, so an exact matrix reads as float32's 24 bits.
constexpr double kMostDecibels = 144;

struct Energies {
  double source = 0;
  double decoded = 0;
  double error = 0;

  /// From |w - q|^2 = |w|^2 + |q|^2 - 2 w.q.
  [[nodiscard]] double cosine() const {
    if (error <= 0) return 1;
    if (source <= 0 || decoded <= 0) return 0;
    return std::clamp((source + decoded - error) / (2 * std::sqrt(source * decoded)), -1.0, 1.0);
  }

  [[nodiscard]] double decibels() const {
    if (error <= 0) return kMostDecibels;
    return std::clamp(10 * std::log10(source / error), -kMostDecibels, kMostDecibels);
  }
};

using Matrices = std::map<std::string, Energies>;

/// Latent attention's up-projection is one matrix of the source, even where a format halves it.
std::string source_matrix(const MatrixRecord& tensor) {
  const bool half = tensor.role.ends_with(".key_up") || tensor.role.ends_with(".value_up");
  return half ? std::string(tensor_name(tensor.name)) : tensor.name;
}

std::map<std::string, Matrices> grouped_matrices(const Record& record) {
  const std::map<std::string, int> bits_by_type = record.bits_by_type();
  std::map<std::string, Matrices> groups;
  for (const MatrixRecord& tensor : record.tensors) {
    const int bits = bits_by_type.at(tensor.type);
    if (bits >= kFloatBits) continue;
    const std::string duty = tensor.duty.value_or(tensor.role.substr(tensor.role.rfind('.') + 1));
    Energies& sums = groups[fmt::format("{}@{}bit", duty, bits)][source_matrix(tensor)];
    sums.source += tensor.source_energy;
    sums.decoded += tensor.decoded_energy;
    sums.error += tensor.error_energy;
  }
  return groups;
}

nlohmann::ordered_json group_summary(const Matrices& matrices) {
  std::vector<std::pair<double, std::string>> ranked;
  double cosines = 0;
  double decibels = 0;
  for (const auto& [name, energies] : matrices) {
    cosines += ranked.emplace_back(energies.cosine(), name).first;
    decibels += energies.decibels();
  }
  std::ranges::sort(ranked);
  const std::size_t count = ranked.size();
  std::vector<std::string> worst(std::min(count, kWorstShown));
  for (std::size_t index = 0; index < worst.size(); ++index) worst[index] = ranked[index].second;
  return {{"n", count},
          {"cos_mean", cosines / static_cast<double>(count)},
          {"cos_min", ranked.front().first},
          {"cos_p5", ranked[count / 20].first},
          {"snr_mean", decibels / static_cast<double>(count)},
          {"worst", worst}};
}

}  // namespace

nlohmann::ordered_json fidelity_document(const Record& record) {
  auto document = nlohmann::ordered_json::object();
  for (const auto& [key, matrices] : grouped_matrices(record)) {
    document[key] = group_summary(matrices);
  }
  return document;
}

}  // namespace bitwright
