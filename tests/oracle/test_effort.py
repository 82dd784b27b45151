"""What --effort buys."""

import json

import pytest
from programs import bitwright, quantize, record
from runtimes import assert_close, llama_logits, our_logits
from tiny_models import token_ids


def test_max_reads_more_text_and_loses_less_than_fast(tiny, tmp_path):
    options = ("--format", "gguf", "--bpw", 3.3, "--seq-len", 64)
    fast, most = (
        quantize(tiny(), tmp_path / effort, *options, "--effort", effort)
        for effort in ("fast", "max")
    )
    assert record(most)["tokens"]["statistics"] == 24 * record(fast)["tokens"]["statistics"]
    scores = bitwright("eval", tiny(), fast, most, "--json").stdout
    at_fast, at_max = (result["kl"] for result in json.loads(scores)["results"])
    assert at_max < 0.95 * at_fast
    ids = token_ids(64)
    assert_close(llama_logits(most, ids), our_logits(tiny(), ids, most), 1e-3)


def test_max_says_when_it_reads_no_text(tiny, tmp_path):
    out = quantize(tiny(), tmp_path / "out", "--format", "mlx", "--bits", 4, "--effort", "max")
    assert "uses no text" in record(out)["warnings"][-1]


@pytest.mark.parametrize(
    ("name", "few", "note"),
    [("llama", 128, "tokens are few"), ("qwen3_moe", 256, "an expert sees")],
)
def test_a_run_says_when_its_text_is_too_short_for_the_model(name, few, note, tiny):
    call = ("plan", tiny(name), "--format", "mlx", "--bpw", 4, "--effort", "fast", "--seq-len", 64)
    assert note in bitwright(*call, "--tokens", few).stderr
    assert note not in bitwright(*call, "--tokens", 4096).stderr
