"""--tune-for, and the speed that every GGUF run estimates. bench/ holds it against a clock."""

import pytest
from gguf_files import as_gguf, stock, types_of
from programs import bitwright, bitwright_json, quantize

TEXT = ("--effort", "fast", "--tokens", 1024, "--seq-len", 64)


@pytest.mark.parametrize("name", ["llama", "qwen3_moe"])
@pytest.mark.parametrize("from_gguf", [False, True])
def test_a_tuned_plan_keeps_up_with_its_preset(name, from_gguf, tiny):
    source = as_gguf(tiny(name)) if from_gguf else tiny(name)
    call = ("plan", source, "--like", "Q2_K", *TEXT)
    usual, tuned = bitwright_json(*call), bitwright_json(*call, "--tune-for", "cpu")
    assert usual["speed"]["generation"] < 0.9
    assert tuned["speed"]["preset"] == "Q2_K"
    assert "CPU" in tuned["speed"]["machine"]
    assert min(tuned["speed"]["prompt"], tuned["speed"]["generation"]) >= 0.95


def test_the_presets_own_types_have_its_speed(tiny, tmp_path):
    theirs = stock(as_gguf(tiny()), tmp_path / "theirs.gguf", "Q4_K_M")
    out = tmp_path / "out"
    options = ("--plan", theirs, "--rounding", "search")
    speed = bitwright_json("quantize", tiny(), "-o", out, *options)["speed"]
    assert (speed["preset"], speed["prompt"], speed["generation"]) == ("Q4_K_M", 1, 1)
    assert "1.00, 1.00 of Q4_K_M" in (out / "README.md").read_text(encoding="utf-8")


def test_cuda_gets_gate_and_up_in_one_type(tiny, tmp_path):
    out = tmp_path / "out"
    quantize(tiny(), out, "--format", "gguf", "--bpw", "3,3.7,4.4", "--tune-for", "cuda", *TEXT)
    quantize(tiny(), out, "--bpw", 5.2, "--add")
    sizes = [types_of(file) for file in out.glob("*.gguf")]
    assert len(sizes) == 4
    quantize(tiny(), out, "--like", "Q8_0", "--add")  # which has no choice to tune
    for types in sizes:
        assert all(
            types[f"blk.{i}.ffn_gate.weight"] == types[f"blk.{i}.ffn_up.weight"] for i in (0, 1)
        )


def test_a_quality_target_keeps_up_too(tiny):
    goal = ("--format", "gguf", "--max-kl", 0.02, "--tune-for", "cpu")
    result = bitwright_json("plan", tiny(), *goal, *TEXT)
    assert result["predicted_kl"] <= 0.02
    assert min(result["speed"]["prompt"], result["speed"]["generation"]) >= 0.95


@pytest.mark.parametrize("goal", [("--max-kl", 0.02), ("--bpw", 4.5)])
def test_a_plan_that_cannot_keep_up_says_with_what(goal, tiny):
    slow = ("--format", "gguf", "--types", "IQ3_S,Q5_1", "--tune-for", "cpu")
    result = bitwright_json("plan", tiny(), *goal, *slow, *TEXT)
    (warning,) = (line for line in result["warnings"] if "keeps up" in line)
    assert f"keeps up with {result['speed']['preset']};" in warning


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--format", "mlx", "--bpw", 4, "--tune-for", "metal"), "--format gguf"),
        (("--format", "gguf", "--bits", 4, "--tune-for", "cpu"), "a budget"),
        (("--format", "gguf", "--bpw", 4, "--tune-for", "tpu"), "cpu or cuda or metal"),
    ],
)
def test_it_is_refused_where_it_would_do_nothing(options, cause, tiny):
    assert cause in bitwright("plan", tiny(), *options, status=2).stderr
