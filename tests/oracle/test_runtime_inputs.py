"""llama.cpp rounds each product's inputs on a CPU, and the costs and the check count that."""

import re

import pytest
from gguf_files import PROSE, as_gguf, types_of
from programs import bitwright_json, llama_tool, quantize
from tokenizers import Tokenizer
from uneven_models import with_loud_channel

WINDOWS, LENGTH = 24, 128
TEXT = ("--effort", "fast", "--seq-len", LENGTH)


@pytest.fixture(scope="module")
def source(tiny, tmp_path_factory):
    return with_loud_channel(tiny(), tmp_path_factory.mktemp("loud") / "model")


@pytest.fixture(scope="module")
def text(source):
    """Of just the length at which our evenly spaced windows are llama-perplexity's."""
    prose = PROSE.read_text(encoding="utf-8")
    offsets = Tokenizer.from_file(str(source / "tokenizer.json")).encode(prose).offsets
    file = source.with_name("text.txt")
    file.write_text(prose[: offsets[(WINDOWS + 1) * LENGTH + WINDOWS // 2][0]], encoding="utf-8")
    return file


@pytest.fixture(scope="module")
def kl_in_llama(source, text):
    common = ("-c", LENGTH, "-b", LENGTH, "-t", 1, "--kl-divergence-base", text.with_suffix(".p"))
    floats = ("-m", as_gguf(source, "F32"), "-f", text, "--chunks", WINDOWS, "--no-escape")
    llama_tool("perplexity", *floats, *common, newer=True)

    def kl(file):
        done = llama_tool("perplexity", "-m", file, *common, "--kl-divergence", newer=True)
        return float(re.search(r"Mean +KLD: +([\d.]+)", done.stdout + done.stderr)[1])

    return kl


def test_our_kl_is_llama_perplexitys_whatever_the_block(source, text, kl_in_llama, tmp_path):
    found = {}
    for kind in ("Q5_K", "Q5_0", "IQ4_XS"):
        file = quantize(source, tmp_path / f"{kind}.gguf", "--bits", 8, "--pin", f"*={kind}")
        options = ("--text", text, "--tokens", WINDOWS * LENGTH, "--seq-len", LENGTH)
        (ours,) = bitwright_json("eval", source, file, *options)["results"]
        found[kind] = kl_in_llama(file)
        assert ours["kl_second_half"] == pytest.approx(found[kind], rel=0.05)
    assert found["Q5_K"] > 1.5 * found["Q5_0"]  # though its weights are the nearer


def test_the_plan_has_small_blocks_where_a_channel_is_loud(source, tmp_path):
    out = tmp_path / "out.gguf"
    goal = ("--bpw", 5.7, "--types", "Q5_K,Q5_0")
    result = bitwright_json("quantize", source, "-o", out, *goal, *TEXT)
    types = types_of(out)
    assert {types[f"blk.{i}.ffn_{part}.weight"] for i in (0, 1) for part in ("gate", "up")} == {
        "Q5_0"
    }
    assert types["blk.0.attn_v.weight"] == types["blk.1.attn_output.weight"] == "Q5_K"
    by_kind = result["kl_by_kind"]
    assert {"chat", "encyclopedia", "languages"} <= set(by_kind)
    assert min(by_kind.values()) < result["kl"] < max(by_kind.values())
