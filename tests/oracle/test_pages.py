"""The HTML reports, in Chromium."""

import json
import shutil

import pytest
from browser import brightness, view
from programs import ROOT, bitwright, bitwright_json, llama_tool, quantize
from test_cli import SHORT, refused

MARKUP = "<script>alert(1)<_script> \"'><img src=x onerror=y> &lt;" + "long" * 20


def page_of(out):
    page = out.with_name("report.html")
    bitwright("report", out, "--as", "html", "-o", page)
    return page


def assert_stands_alone(seen):
    assert not seen["too_wide"]
    assert not {"script", "img", "link", "iframe"} & set(seen["tags"])
    assert not {"src", "href", "onerror"} & set(seen["attributes"])


def test_the_page_of_a_mixture_shows_its_record(tiny, tmp_path):
    source = tiny("qwen3_moe", moe_intermediate_size=96)
    out = quantize(source, tmp_path / "out", "--format", "gguf", "--bpw", 5, *SHORT)
    record, page = json.loads((out / "bitwright.json").read_text()), page_of(out)
    seen, dark = view(page), view(page, width=1200, dark=True)
    assert_stands_alone(seen)
    assert_stands_alone(dark)
    assert brightness(seen["ink"]) < 0.2 < 0.8 < brightness(seen["paper"])
    assert brightness(dark["paper"]) < 0.2 < 0.8 < brightness(dark["ink"])

    assert seen["curve"] > 5
    ((measured, _),), ((predicted, _),) = seen["measured"], seen["predicted"]
    assert measured == pytest.approx(predicted, abs=0.5)
    _, predictions, types, damage, experts = seen["tables"]
    assert float(predictions[1][2]) == pytest.approx(record["evaluation"]["kl"], rel=1e-3)
    for tensor in record["tensors"]:
        layer, *_, role = f"{tensor['role']}.".split(".")[:-1] * 2
        if layer.isdigit():
            column = types[0].index(f"expert {role}" if "expert" in tensor["role"] else role)
            assert types[1 + int(layer)][column] == tensor["type"]
    assert sum(float(cell) for row in damage[1:] for cell in row[1:]) == pytest.approx(100, abs=0.2)
    assert [int(row[2]) for row in experts[1:]] == [min(at["tokens"]) for at in record["experts"]]
    assert record["warnings"]
    assert all(warning in seen["text"] for warning in record["warnings"])


def test_a_ladders_points_fall_to_the_right_and_its_names_stay_text(tiny, tmp_path):
    source = shutil.copytree(tiny(), tmp_path / MARKUP)
    out = quantize(source, tmp_path / "out", "--format", "mlx", "--bpw", "4,5,7", *SHORT)
    seen = view(page_of(out))
    assert_stands_alone(seen)
    assert MARKUP in seen["text"]
    across, down = zip(*seen["measured"], strict=True)
    assert across[0] < across[1] < across[2] < 360
    assert down[0] < down[1] < down[2]


def test_a_data_free_run_and_the_first_record_have_pages(tiny, tmp_path):
    seen = view(page_of(quantize(tiny(), tmp_path / "out.gguf", "--bits", 4)))
    assert "No KL was measured" in seen["text"]
    assert all(5 < float(cell) < 10 for cell in seen["tables"][-1][1][1:])
    (tmp_path / "old").mkdir()
    shutil.copy(ROOT / "tests/fixtures/record-v1.json", tmp_path / "old/bitwright.json")
    assert "Damage" in view(page_of(tmp_path / "old"))["text"]


def test_eval_charts_any_tools_files(tiny, tmp_path):
    floats = quantize(tiny(), tmp_path / "floats.gguf", "--bits", 16)
    theirs, page = tmp_path / f"{MARKUP}.gguf", tmp_path / "compare.html"
    llama_tool("quantize", floats, theirs, "Q3_K_M")
    ours = quantize(tiny(), tmp_path / "ours", "--format", "mlx", "--bits", 6)
    call = ("eval", tiny(), theirs, ours, "--tokens", 256, "--html")
    results = bitwright_json(*call, page)["results"]
    seen = view(page)
    assert_stands_alone(seen)
    (left, high), (right, low) = seen["measured"]
    assert (left < right, high < low) == (True, True)
    (table,) = seen["tables"]
    assert [row[0] for row in table[1:]] == [f"1. {theirs.name}", "2. ours"]
    assert [float(row[3]) for row in table[1:]] == pytest.approx([r["kl"] for r in results], 1e-3)
    assert "--force" in refused(*call, theirs)


def test_a_report_replaces_only_a_report_unless_it_is_forced(tiny, tmp_path):
    out = quantize(tiny(), tmp_path / "out", "--format", "mlx", "--bits", 4)
    page = page_of(quantize(tiny(), tmp_path / "other.gguf", "--bits", 8))
    assert "MLX" in page_of(out).read_text()
    config = (out / "config.json").read_bytes()
    assert "--force" in refused("report", out, "--as", "fidelity", "-o", out / "config.json")
    assert (out / "config.json").read_bytes() == config
    page.write_text("My notes.")
    assert "--force" in refused("report", out, "--as", "html", "-o", page)
    bitwright("report", out, "--as", "card", "-o", page, "--force")
    assert page.read_text() == (out / "README.md").read_text()


@pytest.mark.parametrize("key", ["rows", "cols", "bytes"])
def test_a_record_with_an_impossible_size_is_refused(tmp_path, key):
    record = json.loads((ROOT / "tests/fixtures/record-v1.json").read_text())
    record["tensors"][1][key] = 2**63 - 1
    (tmp_path / "bitwright.json").write_text(json.dumps(record))
    assert "add up to more than" in refused("report", tmp_path, "--as", "manifest")
