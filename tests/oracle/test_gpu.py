"""Whole runs on a GPU against the same on the CPU. `make test` has only the mock GPU."""

import json
import os
import sys

import pytest
from programs import BUILD, bitwright, quantize, run

PROGRAM = BUILD / os.environ.get("BITWRIGHT_GPU_PROGRAM", "bitwright_on_mock_gpu")
TEXT = ("--effort", "fast", "--tokens", 256, "--seq-len", 64)
MLX = ("--format", "mlx", "--types", "q3g64,q6g64", "--bpw", 5)


def record(out):
    return json.loads((out / "bitwright.json").read_text())


def costs(found):
    return [option["cost"] for unit in found["costs"]["units"] for option in unit["options"]]


def compare(source, folder, *options):
    """The GPU multiplies in bfloat16, and so samples other rows and labels."""
    cpu = record(quantize(source, folder / "cpu", *options, *TEXT, "--device", "cpu"))
    run(PROGRAM, "quantize", source, "-o", folder / "gpu", *options, *TEXT, "--device", "cuda")
    gpu = record(folder / "gpu")
    assert gpu["evaluation"]["source_perplexity"] == pytest.approx(
        cpu["evaluation"]["source_perplexity"], rel=1e-3
    )
    assert gpu["evaluation"]["kl"] == pytest.approx(cpu["evaluation"]["kl"], rel=0.25)
    assert sum(costs(gpu)) == pytest.approx(sum(costs(cpu)), rel=0.25)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", ("--format", "gguf", "--types", "Q4_K,IQ4_XS", "--bpw", 4.5)),
        ("qwen3", ("--format", "compressed-tensors", "--types", "nvfp4,fp8", "--bpw", 10)),
        ("llama", (*MLX, "--score", "relative-mse")),
        ("llama", (*MLX, "--score", "kl", "--rounding", "nearest", "--kv-bits", 5)),
    ],
)
def test_a_gpu_loses_what_the_cpu_loses(tiny, tmp_path, family, options):
    compare(tiny(family), tmp_path, *options)


@pytest.mark.slow
def test_so_it_does_with_experts_and_latent_attention(tiny, tmp_path):
    """Every token takes every expert: in a random model, changed routes would be most of the KL."""
    source = tiny("deepseek_v3", n_routed_experts=2, n_group=1, num_hidden_layers=2)
    compare(source, tmp_path, *MLX)


@pytest.mark.parametrize(
    "name", ["qwen3_5", pytest.param("gemma4-sharing", marks=pytest.mark.slow)]
)
def test_so_it_does_with_linear_attention_windows_and_shared_caches(tiny_vision, tmp_path, name):
    compare(tiny_vision(name), tmp_path, *MLX, "--vision", "strip")


def test_a_build_without_a_gpu_path_says_how_to_get_one(tiny, tmp_path):
    call = ("quantize", tiny("llama"), "-o", tmp_path / "out", "--format", "mlx", "--bits", 4)
    assert "CUDA=1" in bitwright(*call, "--device", "CUDA", status=2).stderr
    assert "cuda or cpu" in bitwright(*call, "--device", "tpu", status=2).stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="there is no CUDA compiler")
def test_the_linked_kernels_without_a_gpu_leave_the_work_to_the_cpu(tiny, tmp_path):
    call = (BUILD / "bitwright_with_kernels", "quantize", tiny("llama"), "-o", tmp_path / "out")
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    assert "CUDA says" in run(*call, *MLX, "--device", "cuda", status=2, env=hidden).stderr
    run(*call, *MLX, *TEXT, env=hidden)
    assert record(tmp_path / "out")["evaluation"]["kl"] > 0
