#include "report/chart.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "report/html.h"

namespace bitwright {
namespace {

// The picture is about as wide as a phone, so that its text keeps its size there.
constexpr double kWidth = 360;
constexpr double kHeight = 260;
constexpr double kLeft = 56;
constexpr double kRight = 348;
constexpr double kTop = 8;
constexpr double kBottom = 222;

struct Axis {
  double low;
  double high;
  double start;  ///< the pixels of low and high
  double end;

  [[nodiscard]] double pixel(double value) const {
    return start + (value - low) / (high - low) * (end - start);
  }
};

Axis around(std::ranges::minmax_result<double> range, double least_margin, double start,
            double end) {
  const double margin = std::max(0.06 * (range.max - range.min), least_margin);
  return {.low = range.min - margin, .high = range.max + margin, .start = start, .end = end};
}

std::string label(double x, double y, std::string_view anchor, const std::string& text) {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor,
                     text);
}

std::string line(double x1, double y1, double x2, double y2) {
  return fmt::format(R"(<line x1="{:.1f}" y1="{:.1f}" x2="{:.1f}" y2="{:.1f}"/>)", x1, y1, x2, y2);
}

std::string size_ticks(const Axis& x) {
  const double least = (x.high - x.low) / 6;
  const double power = std::pow(10, std::floor(std::log10(least)));
  const double step = power * (least <= 2 * power ? 2 : least <= 5 * power ? 5 : 10);
  const double unit = x.high < 2e9 ? 1e6 : 1e9;
  std::string markup =
      label((kLeft + kRight) / 2, kHeight - 4, "middle", unit == 1e6 ? "Size, MB" : "Size, GB");
  for (auto i = std::llround(std::ceil(x.low / step)); static_cast<double>(i) * step <= x.high;
       ++i) {
    const double value = static_cast<double>(i) * step;
    markup += line(x.pixel(value), kTop, x.pixel(value), kBottom);
    markup += label(x.pixel(value), kBottom + 15, "middle", fmt::format("{:g}", value / unit));
  }
  return markup;
}

std::string loss_ticks(const Axis& y) {
  std::string markup;
  for (auto power = static_cast<int>(std::floor(y.low)); power <= y.high; ++power) {
    for (const double digit : {1, 2, 5}) {
      const double at = power + std::log10(digit);
      if (at < y.low || at > y.high || (digit > 1 && y.high - y.low > 3)) continue;
      markup += line(kLeft, y.pixel(at), kRight, y.pixel(at));
      markup += label(kLeft - 4, y.pixel(at) + 4, "end", fmt::format("{:g}", std::pow(10, at)));
    }
  }
  return markup;
}

}  // namespace

std::string draw(Chart chart) {
  std::vector<double> sizes;
  std::vector<double> losses;
  for (std::vector<ChartPoint>* points : {&chart.curve, &chart.predicted, &chart.measured}) {
    std::erase_if(*points,
                  [](const ChartPoint& at) { return !std::isnormal(at.loss) || at.loss < 0; });
    for (const ChartPoint& point : *points) {
      sizes.push_back(static_cast<double>(point.bytes));
      losses.push_back(std::log10(point.loss));
    }
  }
  if (sizes.empty()) return "";
  const Axis x =
      around(std::ranges::minmax(sizes), 1 + 0.02 * std::ranges::max(sizes), kLeft, kRight);
  const Axis y = around(std::ranges::minmax(losses), 0.25, kBottom, kTop);
  const auto place = [&](std::string_view form, const ChartPoint& point) {
    return fmt::format(fmt::runtime(form), x.pixel(static_cast<double>(point.bytes)),
                       y.pixel(std::log10(point.loss)), point.number);
  };

  std::string markup = fmt::format(
      R"svg(<svg viewBox="0 0 {0} {1}" role="img" aria-label="{2} against size">)svg"
      R"svg(<text transform="translate(10 {3}) rotate(-90)" text-anchor="middle">{2}</text>)svg",
      kWidth, kHeight, html::escape(chart.loss_name), (kTop + kBottom) / 2);
  markup += size_ticks(x) + loss_ticks(y) + "\n<polyline points=\"";
  for (const ChartPoint& point : chart.curve) markup += place("{:.1f},{:.1f} ", point);
  markup += "\"/>\n";
  for (const ChartPoint& point : chart.predicted)
    markup += place(R"(<circle class="predicted" cx="{:.1f}" cy="{:.1f}" r="4"/>)", point);
  for (const ChartPoint& point : chart.measured) {
    markup += place(R"(<circle class="measured" cx="{:.1f}" cy="{:.1f}" r="6.5"/>)", point);
    if (point.number == 0) continue;
    markup += place(
        R"(<text class="number" x="{:.1f}" y="{:.1f}" dy="3.2" text-anchor="middle">{}</text>)",
        point);
  }
  return markup + "</svg>\n";
}

}  // namespace bitwright
