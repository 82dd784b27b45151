"""Whole runs on a GPU against the same on the CPU. `make test` has only the mock GPU."""

import json
import os
import re
import sys

import pytest
from programs import BUILD, ROOT, bitwright, quantize, run

PROGRAM = BUILD / os.environ.get("BITWRIGHT_GPU_PROGRAM", "bitwright_on_mock_gpu")
TEXT = ("--effort", "fast", "--tokens", 256, "--seq-len", 64)
MLX = ("--format", "mlx", "--types", "q3g64,q6g64", "--bpw", 5)


def record(out):
    return json.loads((out / "bitwright.json").read_text())


def costs(found):
    return [option["cost"] for unit in found["costs"]["units"] for option in unit["options"]]


def run_on_both(source, folder, *options):
    """The GPU multiplies in bfloat16, and so samples other rows and labels."""
    quantize(source, folder / "cpu", *options, "--device", "cpu")
    run(PROGRAM, "quantize", source, "-o", folder / "gpu", *options, "--device", "cuda")
    return record(folder / "cpu"), record(folder / "gpu")


def compare(source, folder, *options):
    cpu, gpu = run_on_both(source, folder, *options, *TEXT)
    assert gpu["evaluation"]["source_perplexity"] == pytest.approx(
        cpu["evaluation"]["source_perplexity"], rel=1e-3
    )
    same_plan = gpu["plan"] == cpu["plan"]
    assert gpu["evaluation"]["kl"] == pytest.approx(
        cpu["evaluation"]["kl"], rel=0.05 if same_plan else 0.12
    )
    if cpu["costs"]["score"] == "fisher":  # which samples, here from only two windows
        assert sum(costs(gpu)) == pytest.approx(sum(costs(cpu)), rel=0.25)
    else:
        assert costs(gpu) == pytest.approx(costs(cpu), rel=0.01)


@pytest.mark.parametrize(
    "options",
    [
        pytest.param(("--format", "mlx", "--bits", 3), marks=pytest.mark.slow),
        ("--format", "gguf", "--bits", 3, "--pin", "*=Q3_K"),
        ("--format", "compressed-tensors", "--scheme", "NVFP4A16"),
    ],
    ids=lambda options: options[1],
)
def test_a_gpu_takes_every_step_of_rounding(tiny, tmp_path, options):
    """Each step moves weights away from the source's, by an amount that chance hardly changes.

    Without feedback between rows, the upstream correction or folds, the total falls by 3% to 10%.
    That is plainer than their share of the KL, which other arithmetic alone moves by 2%.
    """
    steps = ("--rounding", "gptq", "--no-keep-basis", "--tokens", 512, "--seq-len", 64)
    cpu, gpu = run_on_both(tiny("llama"), tmp_path, *options, *steps)
    expected, found = ([tensor["error_energy"] for tensor in x["tensors"]] for x in (cpu, gpu))
    assert sum(found) == pytest.approx(sum(expected), rel=0.01)
    assert found == pytest.approx(expected, rel=0.05)
    assert gpu["evaluation"]["kl"] == pytest.approx(cpu["evaluation"]["kl"], rel=0.07)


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


KERNELS = re.findall(
    r"\w+", re.search(r"variant<(.*?)>;", (ROOT / "src/gpu/steps.h").read_text(), re.S)[1]
)
MOCK = BUILD / "bitwright_on_mock_gpu"


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_run_stops_if_one_of_the_mock_s_kernels_is_broken(tiny, tmp_path, kernel):
    call = (MOCK, "quantize", tiny("llama"), "-o", tmp_path / "out", *MLX, *TEXT)
    broken = os.environ | {"MOCK_GPU_SKIPS": str(KERNELS.index(kernel))}
    [line] = run(*call, env=broken, status=1).stderr.splitlines()
    assert line.endswith("run with --device cpu")
    assert not list(tmp_path.iterdir())


def test_the_mock_is_taken_unasked_but_only_to_run_the_model(tiny, tmp_path):
    call = (MOCK, "quantize", tiny("llama"), "-o", tmp_path / "out", "--force")
    assert "running on mock:0" in run(*call, *MLX, *TEXT).stderr
    assert "mock" not in run(*call, *MLX, *TEXT, "--device", "cpu").stderr.replace(
        str(tmp_path), ""
    )
    assert "running on" not in run(*call, "--format", "mlx", "--bits", 4).stderr


def test_a_full_mock_names_the_ways_out(tiny, tmp_path):
    call = (MOCK, "quantize", tiny("llama"), "-o", tmp_path / "out", *MLX, *TEXT)
    said = run(*call, env=os.environ | {"MOCK_GPU_LARGEST": "300000"}, status=1).stderr
    assert said.endswith("lower --tokens, or run with --device cpu\n")
    assert "--device cpu" in run(*call, "--memory", "1GB", status=2).stderr


def test_a_mock_without_bfloat16_multiplies_in_float32(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("MOCK_GPU_TURING", "1")
    compare(tiny("llama"), tmp_path, *MLX)


def check_gpu(program, *words, status=0, **variables):
    variables |= {"PYTHONPATH": str(ROOT / "python"), "BITWRIGHT_PROGRAM": str(program)}
    call = (sys.executable, "-m", "bitwright.check_gpu", "--width", 64, "--tokens", 512, *words)
    return json.loads(
        run(*call, env=os.environ | variables | {"HF_HUB_OFFLINE": "1"}, status=status).stdout
    )


@pytest.mark.slow
def test_check_gpu_compares_every_kernel_and_a_run_and_times_layers():
    report = check_gpu(PROGRAM)
    assert report["passed"]
    assert sorted(report["kernels"]["worst"]) == sorted(KERNELS)
    assert report["whole_run"]["kl"]["gpu"] != report["whole_run"]["kl"]["cpu"]
    timing = report["timing"]
    assert {"run", "measure", "round", "check"} <= timing["stages"].keys()
    assert timing["computed_seconds_for_32_layers"] > timing["seconds"]


def test_check_gpu_names_the_mock_s_broken_kernel_or_the_lack_of_a_gpu():
    skips = {"MOCK_GPU_SKIPS": str(KERNELS.index("Descend"))}
    worst = check_gpu(MOCK, status=1, **skips)["kernels"]["worst"]
    assert (worst["Descend"]["passed"], worst["RoundPlainly"]["passed"]) == (False, True)
    assert (
        "no GPU"
        in check_gpu(BUILD / "bitwright", status=1, CUDA_VISIBLE_DEVICES="")["kernels"]["error"]
    )
