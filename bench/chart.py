"""Draws KL against file size from compare.py's results, as an SVG with a panel for each format."""

import argparse
import itertools
import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from peers import PEERS

Point = tuple[float, float]  # megabytes, KL
Lines = dict[str, list[Point]]  # by tool
Report = dict[str, Any]

FORMAT_NAMES = {"gguf": "GGUF", "mlx": "MLX"}

# The background is the page's, so each colour has a contrast of 3 or more on white and near black.
INK = "#768390"
OUR_COLOURS = {
    "bitwright fast": "#1b9e9e",
    "bitwright standard": "#2f81f7",
    "bitwright max": "#a371f7",
    "bitwright nearest": "#8a8f1f",
    "bitwright search": "#2da44e",
}
PEER_COLOURS = ("#d9730d", "#e5508b", "#a8795a")

# One panel, in pixels: its width, the edges of its plot, and a line of its legend.
WIDTH, LEFT, RIGHT, TOP, BOTTOM, LEADING = 300, 58, 288, 46, 256, 17
LEGEND = BOTTOM + 54


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    start: float  # the pixels of low and high
    end: float

    def pixel(self, value: float) -> float:
        share = (value - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start), 1)


def axis_around(values: list[float], least_margin: float, start: float, end: float) -> Axis:
    margin = max(0.07 * (max(values) - min(values)), least_margin)
    return Axis(min(values) - margin, max(values) + margin, start, end)


def linear_ticks(axis: Axis) -> list[float]:
    least = (axis.high - axis.low) / 5
    power = 10.0 ** math.floor(math.log10(least))
    step = next(power * digit for digit in (1, 2, 5, 10) if power * digit >= least)
    return [step * i for i in range(math.ceil(axis.low / step), math.floor(axis.high / step) + 1)]


def log_ticks(axis: Axis) -> list[float]:
    """The axis is in powers of ten, and the ticks are plain values."""
    digits = (1, 2, 5) if axis.high - axis.low < 3 else (1,)
    powers = range(math.floor(axis.low), math.ceil(axis.high))
    ticks = (digit * 10.0**power for power in powers for digit in digits)
    return [tick for tick in ticks if axis.low <= math.log10(tick) <= axis.high]


def panels(reports: Iterable[Report]) -> dict[tuple[str, str], Lines]:
    """By model and format. A later result replaces an earlier one of the same row and tool."""
    latest = {
        (report["model"], result["row"], result["tool"]): (result["bytes"] / 1e6, result["kl"])
        for report in reports
        for result in report["results"]
        if (result.get("kl") or 0) > 0  # a row that did not finish has none
    }
    found: dict[tuple[str, str], Lines] = {}
    for (model, row, tool), point in latest.items():
        panel = model, PEERS[row.partition(":")[0]].format
        found.setdefault(panel, {}).setdefault(tool, []).append(point)
    return found


def add(parent: Element, tag: str, text: str | None = None, **attributes: object) -> Element:
    named = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
    element = SubElement(parent, tag, named)
    if text:  # XML has no way to write most control characters
        element.text = "".join(letter if letter.isprintable() else "?" for letter in text)
    return element


def draw_axes(panel: Element, x: Axis, y: Axis) -> None:
    grid = add(panel, "g", stroke=INK, stroke_opacity=0.3)
    for tick in linear_ticks(x):
        at = x.pixel(tick)
        add(grid, "line", x1=at, x2=at, y1=TOP, y2=BOTTOM)
        add(panel, "text", f"{tick:g}", x=at, y=BOTTOM + 16, text_anchor="middle")
    for tick in log_ticks(y):
        at = y.pixel(math.log10(tick))
        add(grid, "line", x1=LEFT, x2=RIGHT, y1=at, y2=at)
        add(panel, "text", f"{tick:g}", x=LEFT - 5, y=round(at + 4, 1), text_anchor="end")
    add(panel, "path", d=f"M{LEFT} {TOP}V{BOTTOM}H{RIGHT}", fill="none", stroke=INK)
    add(panel, "text", "File size, MB", x=(LEFT + RIGHT) / 2, y=BOTTOM + 33, text_anchor="middle")
    turned = f"translate(13 {(TOP + BOTTOM) / 2}) rotate(-90)"
    add(panel, "text", "KL (lower is better)", transform=turned, text_anchor="middle")


def draw_line(panel: Element, tool: str, pixels: list[Point], colour: str, place: int) -> None:
    """With its entry in the legend. A peer's is dashed, with hollow points."""
    ours = tool in OUR_COLOURS
    group = add(panel, "g", stroke=colour, stroke_width=1.8, fill=colour if ours else "none")
    add(group, "title", tool)
    dashes = "none" if ours else "5 3"
    points = " ".join(f"{x},{y}" for x, y in pixels)
    add(group, "polyline", points=points, fill="none", stroke_dasharray=dashes)
    level = LEGEND + place * LEADING
    add(group, "line", x1=LEFT, x2=LEFT + 29, y1=level, y2=level, stroke_dasharray=dashes)
    for x, y in [*pixels, (LEFT + 14.5, level)]:
        add(group, "circle", cx=x, cy=y, r=2.5 if ours else 3.5)
    add(panel, "text", tool, x=LEFT + 36, y=level + 4)


def draw_panel(panel: Element, model: str, file_format: str, lines: Lines) -> None:
    name = FORMAT_NAMES.get(file_format, file_format)
    add(panel, "text", name, x=LEFT, y=18, font_size=14, font_weight="bold")
    add(panel, "text", model.rstrip("/").rpartition("/")[2], x=LEFT, y=35)
    sizes, kls = zip(*itertools.chain(*lines.values()), strict=True)
    x = axis_around(list(sizes), 0.02 * max(sizes), LEFT, RIGHT)
    y = axis_around([math.log10(kl) for kl in kls], 0.25, BOTTOM, TOP)
    draw_axes(panel, x, y)
    spare = itertools.cycle(PEER_COLOURS)
    for place, tool in enumerate(sorted(lines, key=lambda tool: tool in OUR_COLOURS)):
        pixels = [(x.pixel(size), y.pixel(math.log10(kl))) for size, kl in sorted(lines[tool])]
        draw_line(panel, tool, pixels, OUR_COLOURS.get(tool) or next(spare), place)


def draw(reports: Iterable[Report]) -> str | None:
    """A row of panels for each model, or None if no result has a KL."""
    found = panels(reports)
    if not found:
        return None
    models = list(dict.fromkeys(model for model, _ in found))
    rows = [[key for key in found if key[0] == model] for model in models]
    row_height = LEGEND + LEADING * max(map(len, found.values()))
    width, height = WIDTH * max(map(len, rows)), row_height * len(rows)
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", width=str(width), height=str(height))
    svg.set("viewBox", f"0 0 {width} {height}")
    add(svg, "title", "KL divergence from the original model, against file size")
    page = add(svg, "g", fill=INK, font_family="Helvetica, Arial, sans-serif", font_size=12)
    for down, row in enumerate(rows):
        for across, key in enumerate(row):
            panel = add(page, "g", transform=f"translate({across * WIDTH} {down * row_height})")
            draw_panel(panel, *key, found[key])
    indent(svg, space="")
    return tostring(svg, encoding="unicode") + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, metavar="RESULTS.json")
    parser.add_argument("-o", "--out", type=Path, required=True, metavar="CHART.svg")
    args = parser.parse_args()
    try:
        chart = draw(json.loads(path.read_bytes()) for path in args.results)
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"cannot read these as compare.py's results: {error!r}")
    if chart is None:
        parser.error("no result has a KL above zero")
    args.out.write_text(chart, encoding="utf-8")


if __name__ == "__main__":
    main()
