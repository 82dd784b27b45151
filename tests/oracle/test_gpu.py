"""Whole runs on a GPU against the same on the CPU. `make test` has only the mock GPU."""

import json
import math
import os
import re
import sys
from pathlib import Path

import pytest
import torchgen
import yaml
from programs import BUILD, ROOT, bitwright, record, run
from sparse_models import write_sparse_llama
from test_ranks import mpirun

PROGRAM = BUILD / os.environ.get("BITWRIGHT_GPU_PROGRAM", "bitwright_on_mock_gpu")
MOCK = BUILD / "bitwright_on_mock_gpu"
TEXT = ("--effort", "fast", "--tokens", 256, "--seq-len", 64)
MLX = ("--format", "mlx", "--types", "q3g64,q6g64", "--bpw", 5)


def costs(found):
    return [option["cost"] for unit in found["costs"]["units"] for option in unit["options"]]


def run_on_both(source, folder, *options, device="cuda", env=None):
    for name, place in (("cpu", "cpu"), ("gpu", device)):
        done = run(
            PROGRAM, "quantize", source, "-o", folder / name, *options, "--device", place, env=env
        )
    return record(folder / "cpu"), record(folder / "gpu"), done.stderr


def compare(source, folder, *options, device="cuda"):
    """Both multiply in float32 here, so that they sample the same rows and labels.

    A real GPU cannot be told to, and so is allowed more. Returns the operators that it was given.
    """
    alike = os.environ | {"MOCK_GPU_TURING": "1", "ONEDNN_MAX_CPU_ISA": "AVX", "MOCK_GPU_LOG": "1"}
    cpu, gpu, said = run_on_both(source, folder, *options, *TEXT, device=device, env=alike)
    allowed = 0.03 if PROGRAM == MOCK else 0.25
    assert gpu["evaluation"]["source_perplexity"] == pytest.approx(
        cpu["evaluation"]["source_perplexity"], rel=1e-3
    )
    if cpu["costs"]["score"] == "fisher":  # which samples, here from only two windows
        assert sum(costs(gpu)) == pytest.approx(sum(costs(cpu)), rel=max(allowed, 0.1))
    else:
        assert costs(gpu) == pytest.approx(costs(cpu), rel=0.01)
    if gpu["plan"] != cpu["plan"]:  # that alone would move the KL by more than a fault does
        same = ("--costs", folder / "gpu/bitwright.json", "--device", "cpu")
        bitwright("quantize", source, "-o", folder / "again", *options, *TEXT, *same, env=alike)
        cpu = record(folder / "again")
    assert gpu["evaluation"]["kl"] == pytest.approx(cpu["evaluation"]["kl"], rel=allowed)
    return set(re.findall(r"^launch (.*)$", said, re.M))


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
    cpu, gpu, _ = run_on_both(tiny("llama"), tmp_path, *options, *steps)
    expected, found = ([tensor["error_energy"] for tensor in x["tensors"]] for x in (cpu, gpu))
    assert sum(found) == pytest.approx(sum(expected), rel=0.01)
    assert found == pytest.approx(expected, rel=0.05)
    assert gpu["evaluation"]["kl"] == pytest.approx(cpu["evaluation"]["kl"], rel=0.07)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", ("--format", "gguf", "--types", "Q4_K,IQ3_XXS", "--bpw", 4)),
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


@pytest.mark.skipif(sys.platform == "darwin", reason="it has one")
def test_a_build_without_a_gpu_path_says_how_to_get_one(tiny, tmp_path):
    call = ("quantize", tiny("llama"), "-o", tmp_path / "out", "--format", "mlx", "--bits", 4)
    assert "CUDA=1" in bitwright(*call, "--device", "CUDA", status=2).stderr
    assert "not a Mac" in bitwright(*call, "--device", "mps", status=2).stderr
    assert "mps or cpu" in bitwright(*call, "--device", "tpu", status=2).stderr
    assert not list(tmp_path.iterdir())


KERNELS = re.findall(
    r"\w+", re.search(r"variant<(.*?)>;", (ROOT / "src/gpu/steps.h").read_text(), re.S)[1]
)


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


def operators_without_a_kernel_for_macs():
    """By PyTorch's own table. A structured operator has the kernels of the one that it names."""
    table = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    entries = {x["func"].split("(")[0]: x for x in yaml.load(table.read_text(), yaml.CSafeLoader)}

    def has_one(entry):
        if re.search("MPS|Composite", " ".join(entry.get("dispatch", {}))):
            return True
        delegate = entry.get("structured_delegate")
        return has_one(entries[delegate]) if delegate else "dispatch" not in entry

    return {f"aten::{name}" for name, entry in entries.items() if not has_one(entry)}


def test_the_mock_as_a_mac_leaves_rounding_to_the_cpu(tiny, tiny_vision, tmp_path):
    """It refuses float64 and our kernels."""
    experts = tiny("mixtral", num_local_experts=2, num_hidden_layers=1)
    used = compare(experts, tmp_path / "experts", *MLX, device="mps")
    used |= compare(
        tiny_vision("qwen3_5"), tmp_path / "linear", *MLX, "--vision", "strip", device="mps"
    )
    missing = operators_without_a_kernel_for_macs()
    assert "aten::addmm.out" in used
    assert "aten::mm.dtype" in missing
    assert not used & missing


def gpu_bytes(source, out, memory, *options, status=0):
    call = (MOCK, "quantize", source, "-o", out, *options, "--dry-run", "--json")
    done = run(*call, env=os.environ | {"MOCK_GPU_MEMORY": str(memory)}, status=status)
    return done.stderr if status else json.loads(done.stdout)["gpu_memory_bytes"]


def test_the_shape_of_a_70b_model_fits_a_mock_of_24_gb(tmp_path):
    sizes = {"hidden_size": 8192, "intermediate_size": 28672, "num_attention_heads": 64}
    source = write_sparse_llama(tmp_path / "model", 80, **sizes)
    assert 15e9 < gpu_bytes(source, tmp_path / "out.gguf", 24 * 10**9, "--bpw", 4) <= 24e9


def test_ranks_on_a_mock_each_round_some_of_the_rows(tiny, tmp_path):
    options = ("--format", "gguf", "--bits", 4, "--pin", "*=Q4_K", "--rounding", "gptq", *TEXT)
    found = []
    for ranks in (1, 2):
        call = ("quantize", tiny("llama"), "-o", tmp_path / str(ranks), *options, "--threads", 1)
        run(*mpirun(ranks, *call, program=[MOCK]))
        found.append(record(tmp_path / str(ranks)))
    one, two = ([tensor["error_energy"] for tensor in each["tensors"]] for each in found)
    assert two == pytest.approx(one, rel=0.05)


def test_ranks_that_share_a_mock_share_its_memory(tiny, tmp_path):
    source, out, options = tiny("llama"), tmp_path / "out", (*MLX, *TEXT)
    memory = 3 * gpu_bytes(source, out, 2**40, *options) // 2
    call = mpirun(2, "quantize", source, "-o", out, *options, "--dry-run", program=[MOCK])
    done = run(*call, env=os.environ | {"MOCK_GPU_MEMORY": str(memory)}, status=2)
    assert f"which has {math.ceil(memory // 2 / 1e6)}MB free" in done.stderr


def test_a_small_mock_spills_to_the_host_within_what_it_stated(tiny, tmp_path):
    source, out = tiny("llama", num_hidden_layers=1), tmp_path / "out"
    options = (*MLX, "--effort", "fast", "--tokens", 1024, "--seq-len", 64)
    whole = gpu_bytes(source, out, 2**40, *options)
    spilling = gpu_bytes(source, out, whole - 1, *options)
    assert spilling < whole
    assert "--device cpu" in gpu_bytes(source, out, spilling - 1, *options, status=2)
    for name, memory in (("whole", whole), ("spilled", spilling)):
        call = (MOCK, "quantize", source, "-o", tmp_path / name, *options)
        run(*call, env=os.environ | {"MOCK_GPU_MEMORY": str(memory)})
    weights = [
        (tmp_path / name / "model.safetensors").read_bytes() for name in ("whole", "spilled")
    ]
    assert weights[0] == weights[1]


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
    skips = {"MOCK_GPU_SKIPS": str(KERNELS.index("Refit"))}
    worst = check_gpu(MOCK, status=1, **skips)["kernels"]["worst"]
    assert (worst["Refit"]["passed"], worst["RoundPlainly"]["passed"]) == (False, True)
    assert (
        "no GPU"
        in check_gpu(BUILD / "bitwright", status=1, CUDA_VISIBLE_DEVICES="")["kernels"]["error"]
    )
