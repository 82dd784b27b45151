"""--memory is kept, and --dry-run foresees size and memory."""

import json

import pytest
from programs import ROOT, bitwright, bitwright_json, least_memory, peak_of, quantize
from sparse_models import write_sparse_glm, write_sparse_llama


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


def test_a_model_of_four_times_the_cap_converts_under_it(tmp_path):
    source = write_sparse_llama(tmp_path / "model", num_hidden_layers=1, vocab_size=128256)
    options = ("--format", "mlx", "--bits", 2, "--rounding", "nearest")
    call = ("quantize", source, "-o", tmp_path / "out", *options)
    cap = least_memory(*call)
    assert (source / "model.safetensors").stat().st_size > 4 * cap
    assert peak_of(*call, "--memory", cap) <= cap


@pytest.mark.parametrize("threads", [1, 2, 8])
@pytest.mark.parametrize("bits", [2, 16])
def test_long_rows_stay_under_the_cap_as_codes_and_as_floats(tmp_path, bits, threads):
    shape = {"hidden_size": 4096, "intermediate_size": 28672, "vocab_size": 1024}
    source = write_sparse_llama(tmp_path / "model", num_hidden_layers=1, **shape)
    options = ("--format", "mlx", "--bits", bits, "--rounding", "nearest", "--threads", threads)
    call = ("quantize", source, "-o", tmp_path / "out", *options)
    cap = least_memory(*call)
    assert peak_of(*call, "--memory", cap) <= cap


@pytest.mark.slow
def test_more_tokens_than_memory_holds_are_spilled(tiny, tmp_path):
    narrow = {"intermediate_size": 64, "num_attention_heads": 2, "head_dim": 32}
    source = tiny("llama", hidden_size=512, num_hidden_layers=1, **narrow)
    options = ("--format", "mlx", "--bits", 4, "--rounding", "gptq", "--effort", "fast")
    options += ("--calibration", ROOT / "corpus", "--tokens", 65536, "--seq-len", 64)
    cap = least_memory("quantize", source, "-o", tmp_path / "out", *options)
    assert peak_of("quantize", source, "-o", tmp_path / "roomy", *options) > cap
    assert peak_of("quantize", source, "-o", tmp_path / "out", *options, "--memory", cap) <= cap
    assert weights(tmp_path / "out") == weights(tmp_path / "roomy")


@pytest.mark.parametrize("name", ["qwen3_5_moe", "gemma4-sharing", "gemma4-experts"])
def test_the_least_memory_gives_the_same_weights(tiny_vision, tmp_path, name):
    source = tiny_vision(name)
    options = ("--format", "mlx", "--bpw", 7, "--effort", "fast", "--tokens", 2048)
    cap = least_memory("quantize", source, "-o", tmp_path / "out", *options)
    assert peak_of("quantize", source, "-o", tmp_path / "out", *options, "--memory", cap) <= cap
    assert weights(tmp_path / "out") == weights(quantize(source, tmp_path / "roomy", *options))


def test_many_experts_do_not_fill_the_heap_with_holes(tiny, tmp_path):
    source = tiny("mixtral", hidden_size=512, intermediate_size=256, num_local_experts=64)
    options = ("--format", "mlx", "--bits", 4, "--rounding", "gptq", "--effort", "fast")
    call = ("quantize", source, "-o", tmp_path / "out", *options)
    cap = least_memory(*call)
    assert peak_of(*call, "--memory", cap) <= 0.8 * cap


@pytest.mark.slow
def test_a_wide_layer_stays_under_the_estimate_when_memory_is_ample(tiny, tmp_path):
    source = tiny("llama", hidden_size=512, intermediate_size=6144, num_hidden_layers=1)
    options = ("--format", "mlx", "--bits", 4, "--rounding", "gptq", "--effort", "fast")
    call = ("quantize", source, "-o", tmp_path / "out", *options)
    expected = bitwright_json(*call, "--dry-run")["memory_bytes"]
    assert peak_of(*call, "--memory", expected) <= expected


@pytest.mark.parametrize("window", [4096, pytest.param(8192, marks=pytest.mark.slow)])
def test_a_long_window_stays_under_the_cap(tiny, tmp_path, window):
    heads = {"num_attention_heads": 32, "num_key_value_heads": 2, "head_dim": 16}
    source = tiny("llama", num_hidden_layers=1, max_position_embeddings=8192, **heads)
    options = ("--format", "mlx", "--bits", 4, "--rounding", "gptq", "--effort", "fast")
    call = ("quantize", source, "-o", tmp_path / "out", *options, "--seq-len", window)
    cap = least_memory(*call)
    assert peak_of(*call, "--memory", cap) <= cap


def test_eval_has_a_cap_too(tiny, tmp_path):
    call = ("eval", tiny(), quantize(tiny(), tmp_path / "out.gguf", "--bits", 4))
    cap = least_memory(*call)
    assert peak_of(*call, "--memory", cap) <= cap


@pytest.mark.parametrize("goal", [("--bits", 4), ("--size", "1MB", "--effort", "fast")])
def test_a_dry_run_writes_nothing_and_foresees_the_size(tiny, tmp_path, goal):
    call = ("quantize", tiny(), "-o", tmp_path / "out.gguf", *goal, "--work", tmp_path / "work")
    forecast = bitwright_json(*call, "--dry-run")
    assert not list(tmp_path.iterdir())
    done = bitwright(*call, "--json")
    assert "expect about" in done.stderr
    assert 0.99 * forecast["bytes"] < json.loads(done.stdout)["bytes"] <= forecast["bytes"]
    assert forecast["disk_bytes"] >= forecast["bytes"]


def test_a_dry_run_of_750_billion_weights(tmp_path):
    source = write_sparse_glm(tmp_path / "model")
    options = ("--format", "mlx", "--recipe", "by-role", "--bits", 4, "--dry-run")
    call = ("quantize", source, "-o", tmp_path / "out", *options)
    forecast = bitwright_json(*call)
    assert forecast["matrices"] == 58_224
    assert forecast["bytes"] == pytest.approx(459e9, rel=0.02)
    assert peak_of(*call) < 500e6


def test_a_disk_that_is_too_small_is_refused_at_the_start(tmp_path):
    source = write_sparse_llama(
        tmp_path / "model", num_hidden_layers=512, intermediate_size=1 << 19
    )
    call = ("quantize", source, "-o", tmp_path / "out", "--format", "gguf", "--bits", 8)
    assert "more bytes on the disk" in bitwright(*call, "--pin", "*=f32", status=2).stderr
    assert list(tmp_path.iterdir()) == [source]
