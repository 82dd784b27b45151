"""The types that only a name or a small budget brings in, each in its runtime."""

import pytest
from gguf_files import as_gguf
from programs import NEWER_LLAMA, bitwright, bitwright_json, quantize
from runtimes import (
    assert_close,
    llama_logits,
    mlx_logits,
    needs_newer_llama,
    newer_llama_logits,
    our_logits,
    passage,
    relative_error,
)

TEXT = ("--effort", "fast", "--tokens", 1024, "--seq-len", 64)


@pytest.mark.parametrize("kind", ["IQ1_S", "IQ1_M", "Q2_0", "NVFP4"])
def test_llama_cpp_runs_it_and_feedback_helps(kind, tiny, tmp_path):
    source, out = tiny(), tmp_path / "out.gguf"
    goal = ("--bits", 8, "--pin", f"*_proj={kind}")
    result = bitwright_json("quantize", source, "-o", out, *goal, "--rounding", "gptq", *TEXT)
    assert (
        needs_newer_llama(result)
        == (kind == "Q2_0")
        == any("Q2_0" in x for x in result["cautions"])
    )
    text, ids = passage(source)
    logits = newer_llama_logits(out, text)[1] if kind == "Q2_0" else llama_logits(out, ids)
    assert relative_error(logits, our_logits(source, ids, out)) < (0.04 if kind == "Q2_0" else 1e-3)
    plain = quantize(source, tmp_path / "plain.gguf", *goal)
    (other,) = bitwright_json("eval", source, plain, "--tokens", 2048, *TEXT[-2:])["results"]
    assert result["kl"] < 0.8 * other["kl"]


@pytest.mark.parametrize(("mode", "error"), [("nvfp4", 0.35), ("mxfp8", 0.1)])
def test_mlx_lm_runs_it(mode, error, tiny, tmp_path):
    source = tiny()
    options = ("--format", "mlx", "--bits", 8, "--pin", f"*={mode}", "--pin", "*.o_proj=q8g64")
    out = quantize(source, tmp_path / "out", *options, "--rounding", "gptq", *TEXT)
    ids = passage(source)[1]
    ours = our_logits(source, ids, out)
    assert_close(mlx_logits(out, ids), ours, 1e-3)
    assert relative_error(ours, our_logits(source, ids)) < error


def test_a_budget_under_two_bits_takes_iq1(tiny):
    result = bitwright_json("plan", tiny(), "--format", "gguf", "--bpw", 2, *TEXT)
    assert {"IQ1_S", "IQ1_M"} & set(result["types"])
    assert not needs_newer_llama(result)


def test_a_small_size_does_not_bring_iq1_into_the_larger_ones(tiny):
    call = ("plan", tiny(), "--format", "gguf", *TEXT, "--bpw")
    _, *larger = bitwright_json(*call, "2,2.7,3.5")["results"]
    assert not any({"IQ1_S", "IQ1_M"} & set(size["types"]) for size in larger)


def test_costs_that_lack_the_narrowest_types_say_how_to_get_them(tiny, tmp_path):
    call = ("plan", tiny(), "--format", "gguf", *TEXT)
    for name, bpw in (("wide", 4), ("narrow", 2)):
        bitwright(*call, "--bpw", bpw, "-o", tmp_path / f"{name}.json")
    again = (*call, "--bpw", 2, "--costs")
    assert "at this size" in bitwright(*again, tmp_path / "wide.costs.json", status=2).stderr
    assert bitwright_json(*again, tmp_path / "narrow.costs.json")["bpw"] <= 2


def test_the_card_offers_ollama_only_types_that_it_loads(tiny, tmp_path):
    for kind in ("Q2_0", "Q4_0"):
        out = quantize(
            tiny(), tmp_path / kind, "--format", "gguf", "--bits", 8, "--pin", f"*={kind}"
        )
        assert ("ollama run" in (out / "README.md").read_text(encoding="utf-8")) == (kind == "Q4_0")


def test_q2_0_serves_only_the_sizes_that_nothing_else_meets(tiny):
    source = tiny(hidden_size=192, intermediate_size=320, num_attention_heads=6)
    goal = ("--format", "gguf", *TEXT)
    small, large = bitwright_json("plan", source, *goal, "--bpw", "3.8,5")["results"]
    assert "Q2_0" in small["types"]
    assert needs_newer_llama(small)
    assert "Q2_0" not in large["types"]
    assert not needs_newer_llama(large)
    assert "too small" in bitwright("plan", source, *goal, "--bpw", 2, status=2).stderr


def test_nominal_bits_can_come_down_to_q2_0(tiny):
    source = tiny(hidden_size=192, intermediate_size=320, num_attention_heads=6)
    result = bitwright_json("plan", source, "--format", "gguf", "--nominal-bits", 2, *TEXT)
    assert set(result["types"]) == {"Q2_0"}


def test_a_gguf_source_needs_a_llama_cpp_that_can_check_it(tiny, tmp_path):
    call = ("quantize", as_gguf(tiny()), "-o", tmp_path / "out.gguf", "--like", "Q2_0", *TEXT)
    refusal = bitwright(*call, status=2).stderr
    assert "--llama" in refusal
    assert "measure" not in refusal
    assert set(bitwright_json(*call, "--llama", NEWER_LLAMA)["types"]) == {"Q2_0"}
