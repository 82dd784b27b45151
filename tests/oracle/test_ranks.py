"""Several ranks or threads write what one would, and a job that loses a rank goes on."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from programs import BUILD, ROOT, quantize, record, run
from test_resume import DEEP, MEASURING, ROUNDING, TEXT, contents, wait_for


def mpirun(ranks, *arguments, program=(BUILD / "bitwright",)):
    launcher = ROOT / ".env/build/bin/mpirun"
    local = ("--allow-run-as-root", "--map-by", ":oversubscribe", "--bind-to", "none")
    words = (launcher, *local, "--mca", "btl", "self,sm", "-n", ranks, *program)
    return [str(word) for word in (*words, *arguments)]


def quantize_on(ranks, source, out, *options):
    done = run(*mpirun(ranks, "quantize", source, "-o", out, "--threads", 1, "--json", *options))
    json.loads(done.stdout)  # one object, and not one from each rank
    assert done.stderr.count("wrote ") == 1
    return out


def test_ranks_meet_by_what_srun_tells_them(tiny, tmp_path):
    """mpirun plays `srun --mpi=pmix`. Without PMIx, as in srun's shell, a task is alone."""
    slurm = ("env", "-u", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS=2", BUILD / "bitwright")
    call = ("quantize", tiny("llama"), "--format", "mlx", "--bpw", 5, "--threads", 1, *TEXT)
    said = run(*mpirun(2, *call, "-o", tmp_path / "two", program=slurm)).stderr
    assert said.count("wrote ") == 1
    assert "wrote " in run(*slurm, *call, "-o", tmp_path / "one").stderr
    each_its_own = ("sh", "-c", 'exec "$@" -o "$0/task-$PMIX_RANK"', tmp_path, *slurm)
    run(*mpirun(2, *call, program=each_its_own))
    assert record(tmp_path / "task-0")["plan"] == record(tmp_path / "task-1")["plan"]


def numbers(value):
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return [number for part in parts for number in numbers(part)]
    return [value] if isinstance(value, float) else []


@pytest.mark.parametrize(
    ("ranks", "model", "options"),
    [
        (2, "llama", ("--format", "gguf", "--bpw", 5)),
        (3, "qwen3_moe", ("--format", "mlx", "--bpw", 6)),
        (2, "qwen3", ("--scheme", "NVFP4", "--kv-cache", "fp8")),
        (2, "llama", ("--format", "mlx", "--max-kl", 0.5, "--kv-bits", 5)),
    ],
)
def test_ranks_lose_what_one_process_loses(tiny, tmp_path, ranks, model, options):
    source = tiny(model)
    one = record(quantize(source, tmp_path / "one", *options, *TEXT))
    several = record(quantize_on(ranks, source, tmp_path / "several", *options, *TEXT))
    assert several["tokens"] == one["tokens"]
    assert several["evaluation"]["source_perplexity"] == pytest.approx(
        one["evaluation"]["source_perplexity"], rel=1e-4
    )
    if "--bpw" in options:
        assert sum(numbers(several["costs"])) == pytest.approx(sum(numbers(one["costs"])), rel=0.2)
    # Most of the tiny mixture's KL is from the few tokens that go to other experts.
    spread = 0.4 if model == "qwen3_moe" else 0.1
    assert several["evaluation"]["kl"] == pytest.approx(one["evaluation"]["kl"], rel=spread)
    assert {path.name for path in tmp_path.iterdir()} == {"one", "several"}


@pytest.mark.parametrize("score", ["fisher", "relative-mse", "kl", "shapley"])
def test_ranks_measure_the_costs_that_one_process_measures(tiny, tmp_path, score):
    options = ("--format", "mlx", "--types", "q3g64,q6g64", "--bpw", 5, "--score", score, *TEXT)
    options += ("--rounding", "nearest")
    source = tiny("llama")
    one = record(quantize(source, tmp_path / "one", *options))
    two = record(quantize_on(2, source, tmp_path / "two", *options))
    pairs = list(zip(numbers(one["costs"]), numbers(two["costs"]), strict=True))
    gaps = sorted(abs(a - b) / max(abs(a), 1e-5) for a, b in pairs)
    # A sum taken in another order can swap one of the few rows that stand for a matrix.
    assert gaps[len(gaps) // 3] < 0.01
    assert gaps[-1] < 0.3


def test_a_rank_may_have_no_window_to_score(tiny, tmp_path):
    options = ("--format", "mlx", "--bpw", 6, "--effort", "fast", "--tokens", 128, "--seq-len", 64)
    one = record(quantize(tiny("llama"), tmp_path / "one", *options))
    two = record(quantize_on(2, tiny("llama"), tmp_path / "two", *options))
    assert two["tokens"]["scoring"] == 64
    assert two["evaluation"]["kl"] == pytest.approx(one["evaluation"]["kl"], rel=0.2)


def test_without_text_ranks_change_no_byte(tiny, tmp_path):
    source, options = tiny("llama"), ("--format", "mlx", "--bits", 4)
    one = contents(quantize(source, tmp_path / "one", *options))
    assert contents(quantize_on(2, source, tmp_path / "two", *options)) == one


@pytest.mark.parametrize(("pattern", "victim"), [(MEASURING, 0), (ROUNDING, 1)])
def test_a_killed_rank_ends_the_job_which_then_goes_on(tiny, tmp_path, pattern, victim):
    source, options = tiny("llama", **DEEP), ("--format", "gguf", "--bpw", 5, *TEXT)
    expected = contents(quantize_on(2, source, tmp_path / "whole", *options))
    call = mpirun(2, "quantize", source, "-o", tmp_path / "out", "--threads", 1, *options)
    with subprocess.Popen(call, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as job:
        wait_for(job, tmp_path, pattern)
        wait_for(job, tmp_path, pattern.replace("*/", "*/rank-1/", 1))
        ranks = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()
        os.kill(int(ranks[victim]), signal.SIGKILL)
        assert job.wait() != 0
    assert not (tmp_path / "out").exists()
    assert "resuming" in run(*call).stderr
    assert contents(tmp_path / "out") == expected


def test_a_refusal_is_told_once_and_leaves_nothing(tiny, tmp_path):
    call = ("quantize", tiny("llama"), "-o", tmp_path / "out", "--format", "mlx", "--bpw", 6)
    told = run(*mpirun(2, *call, "--tokens", 64, "--seq-len", 64), status=2).stderr
    assert told.count("2 ranks need a window of text each") == 1
    assert not list(tmp_path.iterdir())
    assert "only `quantize`" in run(*mpirun(2, "inspect", tiny("llama")), status=2).stderr


@pytest.mark.parametrize(
    "goal", ["gguf --bits 4", "mlx --bits 3", "compressed-tensors --scheme W4A16_ASYM"]
)
def test_threads_write_the_same_files_without_text(tiny, tmp_path, goal):
    source = tiny("llama", hidden_size=512, intermediate_size=2048)  # in several pieces
    options = ("--format", *goal.split(), "--rounding", "search")
    one, many = (quantize(source, tmp_path / f"{n}/out", *options, "--threads", n) for n in (1, 7))
    assert contents(one) == contents(many)
