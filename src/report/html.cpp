#include "report/html.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace bitwright::html {
namespace {

constexpr std::string_view kStyle = R"(
:root { color-scheme: light dark; --paper: #fff; --ink: #1c2128; --faint: #57606a; --rule: #d8dee4;
  --cool: 9, 105, 218; --warm: 188, 76, 0 }
@media (prefers-color-scheme: dark) {
  :root { --paper: #0d1117; --ink: #e6edf3; --faint: #9da7b3; --rule: #30363d;
    --cool: 68, 147, 248; --warm: 240, 136, 62 } }
body { max-width: 56rem; margin: 0 auto; padding: 1rem; font: 1rem/1.5 system-ui, sans-serif;
  background: var(--paper); color: var(--ink) }
h1, h2, p, li, summary { overflow-wrap: anywhere }
h1 { font-size: 1.5rem; line-height: 1.25 }
h2 { font-size: 1.2rem; margin-top: 2rem }
h3 { font-size: 1rem; margin-bottom: 0 }
small { display: block; color: var(--faint); font-size: .85rem; margin: .3rem 0 }
summary { cursor: pointer; padding: .4rem 0; font-weight: 600 }
table { border-collapse: collapse; font-size: .85rem; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .4rem; text-align: right; border-bottom: 1px solid var(--rule) }
td { white-space: nowrap }
th:first-child, td:first-child { text-align: left; white-space: normal; overflow-wrap: anywhere }
td:first-child { min-width: 5rem }
.scroll { overflow-x: auto }
.pair { display: grid; gap: 0 2rem; grid-template-columns: repeat(auto-fit, minmax(min(100%, 24rem), 1fr)) }
.pair > * { min-width: 0 }
.map { --hue: var(--cool) }
.map.warm { --hue: var(--warm) }
.map table { width: 100%; font-size: .65rem }
.map th, .map td { padding: .15rem .1rem; text-align: center; border: 1px solid var(--paper) }
.map th:first-child { white-space: nowrap }
.map td, .map i { background: rgba(var(--hue), calc(var(--tint, 0) * .55)) }
.strip { display: flex; height: 1rem; min-width: 9rem }
.strip i { flex: 1 }
.strip .cold { background: rgb(var(--warm)) }
svg { width: 100%; max-width: 34rem; font-size: 11px }
svg text { fill: var(--faint) }
svg line { stroke: var(--rule) }
polyline { fill: none; stroke: rgb(var(--cool)); stroke-width: 2 }
.predicted { fill: var(--paper); stroke: rgb(var(--cool)); stroke-width: 2 }
.measured { fill: rgb(var(--warm)) }
svg .number { fill: var(--paper); font-size: 9px; font-weight: 700 }
@media (max-width: 32rem) {
  body { padding: .5rem }
  .map table { font-size: .6rem }
  .list table { width: 100%; font-size: .75rem }
  .list tr { display: flex; flex-wrap: wrap; border-bottom: 1px solid var(--rule) }
  .list tr > * { flex: 1; border: 0; padding: .1rem }
  .list tr > :first-child { flex-basis: 100%; font-weight: 600 } }
)";

}  // namespace

std::string escape(const std::string& text) {
  std::string markup;
  for (const char c : printable(text)) {
    const bool special = std::string_view("<>&\"'").find(c) != std::string_view::npos;
    markup += special ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c);
  }
  return markup;
}

std::string element(std::string_view tag, const std::string& text) {
  return fmt::format("<{0}>{1}</{0}>\n", tag, escape(text));
}

std::string table_of(const std::string& markup, std::string_view kind) {
  return fmt::format("<div class=\"scroll {}\"><table>\n{}</table></div>\n", kind, markup);
}

std::string table(const TextRows& rows) {
  std::string markup;
  for (const auto& row : rows) {
    markup += "<tr>";
    for (const std::string& cell : row)
      markup += element(&row == &rows.front() ? "th" : "td", cell);
    markup += "</tr>\n";
  }
  return table_of(markup, "list");
}

std::string tint(double strength) {
  return fmt::format(" style=\"--tint:{:.2f}\"",
                     std::isnan(strength) ? 0 : std::clamp(strength, 0.0, 1.0));
}

std::string page(const std::string& title, const std::string& markup) {
  return fmt::format(R"({}<meta name="viewport" content="width=device-width, initial-scale=1">
{}<style>{}</style>
</head>
<body>
{}{}</body>
</html>
)",
                     kOpening, element("title", title), kStyle, element("h1", title), markup);
}

}  // namespace bitwright::html
