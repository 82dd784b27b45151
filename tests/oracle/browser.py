"""Lays a page out in headless Chromium, and tells what a reader would get."""

import html
import json
import re
import tempfile
from pathlib import Path

from programs import run

# A frame can be narrower than Chromium's window may.
FRAME = """<!doctype html>
<iframe src="{page}" style="width:{width}px;height:800px;border:0"></iframe>
<script>
onload = () => {{
  const page = frames[0].document, all = (selector) => [...page.querySelectorAll(selector)];
  const style = (element) => frames[0].getComputedStyle(element);
  const centre = (element) => {{
    const box = element.getBoundingClientRect();
    return [box.x + box.width / 2, box.y + box.height / 2];
  }};
  document.body.textContent = JSON.stringify({{
    text: page.body.innerText,
    tags: all('body *').map((element) => element.localName),
    attributes: all('*').flatMap((element) => element.getAttributeNames()),
    too_wide: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    paper: style(page.body).backgroundColor,
    ink: style(page.body).color,
    measured: all('.measured').map(centre),
    predicted: all('.predicted').map(centre),
    curve: all('polyline').reduce((count, line) => count + line.points.length, 0),
    tables: all('table').map((table) => [...table.rows].map(
      (row) => [...row.cells].map((cell) => cell.textContent))),
  }});
}};
</script>"""
FLAGS = (
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--allow-file-access-from-files",
)


def view(page, width=360, dark=False):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        frame = Path(folder, "frame.html")
        frame.write_text(FRAME.format(page=page.as_uri(), width=width))
        scheme = f"--blink-settings=preferredColorScheme={0 if dark else 1}"
        profile = f"--user-data-dir={folder}"
        dom = run("chromium", *FLAGS, scheme, profile, "--dump-dom", frame.as_uri()).stdout
    return json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))


def brightness(colour):
    return sum(map(int, re.findall(r"\d+", colour)[:3])) / 765
