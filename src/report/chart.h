#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace bitwright {

struct ChartPoint {
  std::int64_t bytes = 0;
  double loss = 0;
  int number = 0;  ///< written in a measured point, unless it is 0
};

/// Loss on a logarithmic axis, against size. A loss of 0 has no place there, and is left out.
struct Chart {
  std::string loss_name;
  std::vector<ChartPoint> curve;
  std::vector<ChartPoint> predicted;
  std::vector<ChartPoint> measured;
};

/// An SVG for html::page, which has its colours. Empty if there is nothing to draw.
std::string draw(Chart chart);

}  // namespace bitwright
