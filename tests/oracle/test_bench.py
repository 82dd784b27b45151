"""The benchmark's chart and time limit, on made-up results and peers."""

import importlib
import json
import math
import os
import sys
from xml.etree import ElementTree

import pytest
from programs import ROOT, run

SVG = "{http://www.w3.org/2000/svg}"


def result(row, tool, megabytes, kl):
    return {"row": row, "tool": tool, "bytes": megabytes * 10**6, "kl": kl}


def chart(folder, *runs, model="model", status=0):
    files = [folder / f"{index}.json" for index in range(len(runs))]
    for file, results in zip(files, runs, strict=True):
        file.write_text(json.dumps({"model": model, "results": results}))
    out = folder / "chart.svg"
    done = run(sys.executable, ROOT / "bench/chart.py", *files, "-o", out, status=status)
    return done.stderr if status else ElementTree.parse(out).getroot()


def lines(svg):
    """(tool, pixels) for each line."""
    for group in svg.findall(f".//{SVG}polyline/.."):
        pairs = group.find(f"{SVG}polyline").get("points").split()
        yield group.findtext(f"{SVG}title"), [tuple(map(float, p.split(","))) for p in pairs]


def test_a_line_runs_from_small_to_large_on_a_log_axis(tmp_path):
    first = [
        result("llama.cpp:c", "llama.cpp", 400, 0.01),
        result("llama.cpp:a", "llama.cpp", 9, 9),
    ]
    later = [
        result("llama.cpp:a", "llama.cpp", 100, 1),
        result("llama.cpp:b", "llama.cpp", 200, 0.1),
    ]
    ((_, points),) = lines(chart(tmp_path, first, later))
    (x0, y0), (x1, y1), (x2, y2) = points
    assert x0 < x1 < x2
    assert y0 < y1 < y2
    assert x2 - x1 == pytest.approx(2 * (x1 - x0), abs=0.3)
    assert y2 - y1 == pytest.approx(y1 - y0, abs=0.3)


def test_each_format_has_a_panel_and_each_tool_a_line_in_it(tmp_path):
    svg = chart(
        tmp_path,
        [
            result("llama.cpp:Q4_K_M", "bitwright fast", 100, 0.1),
            result("mlx-lm:4", "bitwright fast", 100, 0.2),
            result("dwq:3", "bitwright fast", 80, 0.5),
            result("dwq:3", "dwq", 80, 0.9),
            result("mlx-lm:8", "mlx-lm", 200, 0),
            {"row": "auto-round:4", "tool": "auto-round", "not_finished": "stopped"},
        ],
    )
    panels = svg.findall(f"{SVG}g/{SVG}g")
    assert {
        panel.findtext(f"{SVG}text"): {tool: len(points) for tool, points in lines(panel)}
        for panel in panels
    } == {"GGUF": {"bitwright fast": 1}, "MLX": {"bitwright fast": 2, "dwq": 1}}
    assert all(math.isfinite(x + y) for _, points in lines(svg) for x, y in points)


def test_names_stay_text(tmp_path):
    name = "\"'><script>&amp;]]><!--"
    svg = chart(tmp_path, [result("mlx-lm:4", name, 1, 0.1)], model=name + "\x00\ud800")
    assert {name, name + "??"} <= {text.text for text in svg.iter(f"{SVG}text")}
    assert not list(svg.iter(f"{SVG}script"))


@pytest.mark.parametrize("results", [[], [{"kl": 1}], [result("unknown:4", "tool", 1, 1)]])
def test_results_that_cannot_be_drawn_are_refused(tmp_path, results):
    assert "error:" in chart(tmp_path, results, status=2)
    assert not (tmp_path / "chart.svg").exists()


def test_a_peer_is_stopped_at_the_limit_and_other_rows_go_on(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "bench")
    compare, peers = map(importlib.import_module, ("compare", "peers"))
    log = tmp_path / "log.txt"
    stand_ins = {
        "slow": lambda job, variant, out: {"wait": ("sh", "-c", "echo $$; exec sleep 600")},
        "quick": lambda job, variant, out: {"write": ("touch", out)},
    }
    for name, steps in stand_ins.items():
        monkeypatch.setitem(peers.PEERS, name, peers.Peer("gguf", ("a", "b"), steps))
    monkeypatch.setattr(compare, "prepare", lambda _: peers.Job(tmp_path, tmp_path, tmp_path, 1))
    monkeypatch.setattr(compare, "evaluate", lambda *_: [{"bytes": 1000, "kl": 0.5}])
    monkeypatch.setattr(sys, "argv", ["", "slow", "quick:a", "--limit=0.03", "--effort=none"])
    compare.main()

    results = json.loads((tmp_path / "results.json").read_text())["results"]
    finished = [(each["row"], "not_finished" not in each) for each in results]
    assert finished == [("slow:a", False), ("slow:b", False), ("quick:a", True)]
    assert capsys.readouterr().out.count("not finished") == 2
    assert list(dict(lines(ElementTree.parse(tmp_path / "frontier.svg")))) == ["quick"]
    (pid,) = filter(str.isdigit, log.read_text().splitlines())  # the shared step ran once
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)


# In a process of its own, since it changes MLX's layers.
LOSS_AND_GRADIENTS = """
import sys, dwq, mlx_lm, mlx.core as mx
from mlx import nn
from mlx.utils import tree_flatten

model = mlx_lm.load(sys.argv[1])[0]
model.set_dtype(mx.float32)
nn.quantize(model, 32, 4, class_predicate=lambda path, _: path.endswith(("_proj", "tokens")))
model.apply_to_modules(lambda _, m: m.unfreeze(keys=["scales", "biases"], recurse=False))

def arrays():
    both = nn.value_and_grad(model, lambda: (model(mx.arange(32).reshape(2, 16)) ** 2).mean())()
    mx.eval(both)
    return dict(tree_flatten(both))

stock = arrays()
dwq.multiply_in_float32()
mx.quantized_matmul = None
ours = arrays()
assert any(name.endswith("scales") for name in stock)
print(max(float(abs(ours[name] - a).max() / abs(a).max()) for name, a in stock.items()))
"""


@pytest.mark.parametrize("tied", [True, False])
def test_dwq_on_blas_has_the_stock_loss_and_gradients(tiny, tied):
    source = tiny("qwen2", tie_word_embeddings=tied)
    done = run(sys.executable, "-c", LOSS_AND_GRADIENTS, source, cwd=ROOT / "bench")
    assert float(done.stdout) < 1e-3
