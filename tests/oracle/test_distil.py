"""--effort max: the second scoring pass, and distillation."""

import json

import mlx.core as mx
import pytest
from programs import bitwright, least_memory, peak_of, pin_arguments, quantize, run
from runtimes import assert_close, llama_logits, mlx_logits, our_logits, transformers_logits
from test_gpu import PROGRAM as ON_GPU
from test_ranks import quantize_on
from test_resume import contents, stop_at
from tiny_models import token_ids

IDS = token_ids(64)
TEXT = ("--tokens", 8192, "--seq-len", 64)
MAX = ("--effort", "max", "--tokens", 2048, "--seq-len", 64)
FIXED = ("--bits", 2, "--rounding", "gptq")


def record(out):
    return json.loads((out / "bitwright.json").read_text())


def gain(out):
    kl = record(out)["distillation"]
    return kl["kl_before"] - kl["kl_after"]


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
    ("name", "types", "runtime", "tolerance"),
    [
        ("gguf", ("Q2_K", "IQ2_XS"), llama_logits, 1e-3),
        ("compressed-tensors", ("int4g64a", "int2g32"), transformers_logits, 0.1),  # in bfloat16
    ],
)
def test_runtimes_load_the_trained_grids(tiny, tmp_path, name, types, runtime, tolerance):
    pins = pin_arguments({"*self_attn*": types[0], "*mlp*": types[1]})
    options = ("--format", name, "--bits", 8, "--rounding", "gptq", *pins, *TEXT)
    out = quantize(tiny(), tmp_path / "out", *options, "--effort", "max")
    assert gain(out) > 0
    assert record(out)["evaluation"]["kl"] == pytest.approx(
        record(out)["distillation"]["kl_after"], rel=0.25
    )
    assert_close(runtime(out, IDS), our_logits(tiny(), IDS, out), tolerance)


@pytest.mark.parametrize("name", ["deepseek_v3", "qwen3_5_moe", "gemma4-sharing"])
def test_other_kinds_of_layers_learn_within_the_least_memory(tiny, tiny_vision, tmp_path, name):
    source = tiny(name) if name == "deepseek_v3" else tiny_vision(name)
    call = ("quantize", source, "-o", tmp_path / "out", "--format", "mlx", *FIXED, *MAX)
    call += ("--dtype", "float16")  # two steps are too few to move a bfloat16
    cap = least_memory(*call)
    assert peak_of(*call, "--memory", cap) <= cap
    assert gain(tmp_path / "out") > 0


def test_it_is_undone_where_it_gains_nothing(tiny, tmp_path):
    options = ("--format", "mlx", "--bits", 16, "--rounding", "gptq", "--keep-basis", *MAX)
    out = quantize(tiny(), tmp_path / "out", *options)
    assert "undone" in record(out)["warnings"][-1]
    assert record(out)["evaluation"]["kl"] < 1e-3


def test_it_is_left_out_where_the_runtime_rounds_inputs(tiny, tmp_path):
    found = record(quantize(tiny(), tmp_path / "out", "--scheme", "W8A8", *MAX))
    assert "rounds some inputs" in found["warnings"][-1]
    assert not found.get("distillation")


def test_one_window_is_too_few(tiny, tmp_path):
    (tmp_path / "short.txt").write_text("A few words, and no more.")
    options = ("--format", "mlx", *FIXED, *MAX, "--calibration", tmp_path / "short.txt")
    assert "two windows" in record(quantize(tiny(), tmp_path / "out", *options))["warnings"][-1]


def test_a_killed_run_goes_on_to_the_same_bytes(tiny, tmp_path):
    options = ("--format", "mlx", "--bpw", 3.3, "--dtype", "float16", *MAX)
    call = ("quantize", tiny(), "-o", tmp_path / "out", *options)
    stop_at(".bitwright-*/held/tuning/*", tmp_path, call)
    (codes, *_) = sorted(tmp_path.glob(".bitwright-*/held/0.*.codes"))
    kept = codes.read_bytes()
    codes.write_bytes(kept[:-1])
    assert "damaged" in bitwright(*call, status=1).stderr
    codes.write_bytes(kept)
    assert "resuming the rounding" in bitwright(*call).stderr
    assert contents(tmp_path / "out") == contents(quantize(tiny(), tmp_path / "whole", *options))
    assert gain(tmp_path / "out") > 0


@pytest.mark.slow
def test_ranks_and_a_gpu_lose_what_one_process_loses(tiny, tmp_path):
    options = ("--format", "mlx", "--types", "q2g64,q3g64,q4g64", "--bpw", 3.3, *MAX)
    options += ("--dtype", "float16")
    alone = record(quantize(tiny(), tmp_path / "alone", *options))["evaluation"]["kl"]
    quantize_on(2, tiny(), tmp_path / "ranks", *options)
    run(ON_GPU, "quantize", tiny(), "-o", tmp_path / "gpu", *options, "--device", "cuda")
    for name in ("ranks", "gpu"):
        assert record(tmp_path / name)["evaluation"]["kl"] == pytest.approx(alone, rel=0.15)
        assert gain(tmp_path / name) > 0
