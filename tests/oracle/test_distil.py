"""--effort max: the second scoring pass, and distillation."""

import json
import re

import mlx.core as mx
import pytest
from programs import bitwright, quantize, run
from runtimes import assert_close, llama_logits, mlx_logits, our_logits, transformers_logits
from test_gpu import PROGRAM as ON_GPU
from test_memory import least_memory, peak_of
from test_ranks import quantize_on
from test_resume import contents, stop_at
from tiny_models import token_ids

IDS = token_ids(64)
TEXT = ("--tokens", 8192, "--seq-len", 64)
MAX = ("--effort", "max", "--tokens", 2048, "--seq-len", 64)
FIXED = ("--bits", 2, "--rounding", "gptq")


def record(out):
    return json.loads((out / "bitwright.json").read_text())


def held_out_kls(messages):
    return [float(kl) for kl in re.search(r"KL from ([\d.e-]+) to ([\d.e-]+)", messages).groups()]


def test_it_keeps_the_codes_and_lowers_the_kl(tiny, tmp_path):
    options = ("--format", "mlx", *FIXED, *TEXT)
    plain = quantize(tiny(), tmp_path / "plain", *options)
    tuned = quantize(tiny(), tmp_path / "tuned", *options, "--effort", "max")
    before, after = (mx.load(str(out / "model.safetensors")) for out in (plain, tuned))
    for name in before:
        learns = "norm" in name or ("layers" in name and not name.endswith(".weight"))
        assert mx.array_equal(before[name], after[name]).item() != learns, name
    assert record(tuned)["evaluation"]["kl"] < record(plain)["evaluation"]["kl"]
    assert_close(mlx_logits(tuned, IDS), our_logits(tiny(), IDS, tuned), 1e-3)


@pytest.mark.parametrize(
    ("options", "runtime"),
    [
        (("--format", "gguf", "--bpw", 3.5), llama_logits),
        (("--scheme", "NVFP4A16", "--kv-cache", "fp8"), None),
        (("--scheme", "W4A16_ASYM"), transformers_logits),
    ],
)
def test_the_file_holds_the_model_that_was_trained(tiny, tmp_path, options, runtime):
    out = tmp_path / "out"
    _, after = held_out_kls(bitwright("quantize", tiny(), "-o", out, *options, *MAX).stderr)
    assert record(out)["evaluation"]["kl"] == pytest.approx(after, rel=0.25)
    if runtime:
        tolerance = 1e-3 if runtime is llama_logits else 0.1  # which decodes in bfloat16
        assert_close(runtime(out, IDS), our_logits(tiny(), IDS, out), tolerance)


@pytest.mark.parametrize("name", ["deepseek_v3", "qwen3_5_moe", "gemma4-sharing"])
def test_other_kinds_of_layers_learn_within_the_least_memory(tiny, tiny_vision, tmp_path, name):
    source = tiny(name) if name == "deepseek_v3" else tiny_vision(name)
    call = ("quantize", source, "-o", tmp_path / "out", "--format", "mlx", *FIXED, *MAX)
    call += ("--dtype", "float16")  # two steps are too few to move a bfloat16
    cap = least_memory(*call)
    assert peak_of(*call, "--memory", cap) <= cap
    assert not [line for line in record(tmp_path / "out")["warnings"] if "distil" in line]


def test_it_is_undone_where_it_gains_nothing(tiny, tmp_path):
    options = ("--format", "mlx", "--bits", 16, "--rounding", "gptq", "--keep-basis", *MAX)
    out = quantize(tiny(), tmp_path / "out", *options)
    assert "undone" in record(out)["warnings"][-1]
    assert record(out)["evaluation"]["kl"] < 1e-3


def test_one_window_is_too_few(tiny, tmp_path):
    (tmp_path / "short.txt").write_text("A few words, and no more.")
    options = ("--format", "mlx", *FIXED, *MAX, "--calibration", tmp_path / "short.txt")
    assert "two windows" in record(quantize(tiny(), tmp_path / "out", *options))["warnings"][-1]


def test_a_killed_run_goes_on_to_the_same_bytes(tiny, tmp_path):
    options = ("--format", "gguf", "--bpw", 4, *MAX)
    call = ("quantize", tiny(), "-o", tmp_path / "out", *options)
    stop_at(".bitwright-*/held/tuning/*", tmp_path, call)
    (codes, *_) = sorted(tmp_path.glob(".bitwright-*/held/0.*.codes"))
    kept = codes.read_bytes()
    codes.write_bytes(kept[:-1])
    assert "damaged" in bitwright(*call, status=1).stderr
    codes.write_bytes(kept)
    assert "resuming the rounding" in bitwright(*call).stderr
    assert contents(tmp_path / "out") == contents(quantize(tiny(), tmp_path / "whole", *options))


def test_ranks_and_a_gpu_lose_what_one_process_loses(tiny, tmp_path):
    options = ("--format", "mlx", "--types", "q2g64,q3g64,q4g64", "--bpw", 3.8, *MAX)
    alone = record(quantize(tiny(), tmp_path / "alone", *options))["evaluation"]["kl"]
    quantize_on(2, tiny(), tmp_path / "ranks", *options)
    run(ON_GPU, "quantize", tiny(), "-o", tmp_path / "gpu", *options, "--device", "cuda")
    for name in ("ranks", "gpu"):
        assert record(tmp_path / name)["evaluation"]["kl"] == pytest.approx(alone, rel=0.15)
