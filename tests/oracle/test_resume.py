"""A run that is stopped goes on to the same bytes, and OUT never exists half-written."""

import json
import random
import resource
import shutil
import signal
import subprocess
import time

import pytest
from programs import BUILD, bitwright, quantize

TEXT = ("--effort", "fast", "--tokens", 512, "--seq-len", 64)
DEEP = {"num_hidden_layers": 6}


def contents(folder):
    """Of the record, all but the one time that it holds."""
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    record = json.loads(files["bitwright.json"])
    for layer in record.get("experts", []):
        del layer["seconds"]
    return files | {"bitwright.json": record}


def start(*arguments):
    return subprocess.Popen(
        [BUILD / "bitwright", *map(str, arguments)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def wait_for(process, folder, pattern):
    while not any(folder.glob(pattern)):
        assert process.poll() is None, f"the run ended with no {pattern}"
        time.sleep(0.001)


def stop_at(pattern, folder, call, how=signal.SIGKILL):
    with start(*call) as process:
        wait_for(process, folder, pattern)
        process.send_signal(how)
        assert process.wait() == -how


MEASURING = ".bitwright-*/measuring-*/.savepoint/*/values.cbor"
ROUNDING = ".bitwright-*/rounding/*/values.cbor"


def test_a_rounding_that_cannot_be_resumed_says_why(tiny, tmp_path):
    call = ("quantize", tiny("llama", **DEEP), "-o", tmp_path / "a.gguf", "--bpw", 5, *TEXT)
    stop_at(ROUNDING, tmp_path, (*call, "--threads", 1))
    notes = bitwright(*call, "--threads", 2).stderr
    assert notes.count("cannot be used, since it was made with other --threads") == 2


@pytest.mark.slow
def test_twenty_kills_at_random_moments(tiny, tmp_path):
    """Each follows a run for a random share of the time that an unbroken one takes."""
    source, options = tiny("llama", **DEEP), ("--format", "gguf", "--bpw", 5, *TEXT)
    began = time.monotonic()
    expected = contents(quantize(source, tmp_path / "whole", *options))
    seconds, draws = time.monotonic() - began, random.Random(1)
    out, kills, messages = tmp_path / "out", 0, ""
    while kills < 20:
        with start("quantize", source, "-o", out, *options) as process:
            try:
                assert process.wait(seconds * draws.uniform(0.1, 0.6)) == 0, process.stderr.read()
            except subprocess.TimeoutExpired:
                process.kill()
                kills += 1
            messages += process.stderr.read()
        if out.exists():
            assert contents(out) == expected
            shutil.rmtree(out)
    assert contents(quantize(source, out, *options)) == expected
    assert "resuming" in messages
    assert {path.name for path in tmp_path.iterdir()} == {"whole", "out"}


def test_a_kill_while_a_run_clears_up_leaves_no_half_of_its_work(tiny, tmp_path):
    out = tmp_path / "out"
    call = ("quantize", tiny("llama", **DEEP), "-o", out, "--format", "gguf", "--bpw", 5, *TEXT)
    with start(*call) as process:
        wait_for(process, tmp_path, ROUNDING)
        process.send_signal(signal.SIGSTOP)
        (measured,) = tmp_path.glob(".bitwright-*/measured-*")
        files = list(measured.iterdir())
        for number in range(10_000):  # so that clearing up lasts
            (measured / f"{number}.padding").touch()
        process.send_signal(signal.SIGCONT)
        while process.poll() is None and all(file.exists() for file in files):
            pass
        process.kill()
    assert not any(file.exists() for file in files)
    expected = contents(out)
    bitwright(*call, "--force")
    assert contents(out) == expected
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("qwen3_moe", ("--format", "mlx", "--bpw", 6, "--shard-size", "1MB")),
        ("gemma4-sharing", ("--format", "gguf", "--bpw", 7)),
        ("qwen3", ("--scheme", "NVFP4", "--kv-cache", "fp8")),
    ],
)
def test_each_stage_goes_on_where_it_was_stopped(tiny, tiny_vision, tmp_path, model, options):
    source = tiny_vision(model) if "-" in model else tiny(model, **DEEP)
    expected = contents(quantize(source, tmp_path / "whole", *options, *TEXT))
    call = ("quantize", source, "-o", tmp_path / "out", *options, *TEXT)
    stop_at(MEASURING, tmp_path, call, signal.SIGINT)
    stop_at(ROUNDING, tmp_path, call)
    assert not (tmp_path / "out").exists()
    messages = bitwright(*call).stderr
    assert "using the measurement" in messages
    assert "resuming the rounding after layer" in messages
    assert contents(tmp_path / "out") == expected


@pytest.mark.parametrize("form", ["gguf", "compressed-tensors"])
def test_work_on_other_inputs_is_never_used(tiny, tmp_path, form):
    source = shutil.copytree(tiny("llama", num_hidden_layers=40), tmp_path / "model")
    call = ("quantize", source, "-o", tmp_path / "out", "--format", form, "--force", "--bits")
    stop_at(ROUNDING, tmp_path, (*call, 4))
    bitwright(*call, 99, status=2)  # a slip loses nothing
    assert "resuming" in bitwright(*call, 4).stderr
    expected = contents(quantize(source, tmp_path / "whole", "--format", form, "--bits", 4))
    assert contents(tmp_path / "out") == expected

    stop_at(ROUNDING, tmp_path, (*call, 8))
    assert "resuming" not in bitwright(*call, 4).stderr
    assert contents(tmp_path / "out") == expected

    stop_at(ROUNDING, tmp_path, (*call, 4))
    other = tiny("llama", num_hidden_layers=40, seed=1)
    shutil.copyfile(other / "model.safetensors", source / "model.safetensors")
    assert "resuming" not in bitwright(*call, 4).stderr


def test_a_run_that_cannot_write_goes_on_once_it_can(tiny, tmp_path):
    """The limit on a file's size lets the measurement through, and stops the model."""
    source, options = tiny("llama", **DEEP), ("--format", "mlx", "--bpw", 6, *TEXT)
    call = ("quantize", source, "-o", tmp_path / "out", *options)

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_500_000, 1_500_000))

    assert "the same command goes on" in bitwright(*call, status=1, preexec_fn=limit).stderr
    assert not (tmp_path / "out").exists()
    assert "using the measurement" in bitwright(*call).stderr
    assert contents(tmp_path / "out") == contents(quantize(source, tmp_path / "whole", *options))


def test_a_disk_that_fills_during_the_rounding_costs_only_the_last_layers(tiny, tmp_path):
    source, options = tiny("llama", **DEEP), ("--format", "mlx", "--bpw", 6, *TEXT)
    call = ("quantize", source, "-o", tmp_path / "out", *options)
    with start(*call) as process:
        wait_for(process, tmp_path, ROUNDING)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (100_000, 100_000))
        assert process.wait() == 1
    assert not (tmp_path / "out").exists()
    assert "resuming the rounding" in bitwright(*call).stderr
    assert contents(tmp_path / "out") == contents(quantize(source, tmp_path / "whole", *options))


@pytest.mark.parametrize("change", ["removed", "cut short", "joined by a stray"])
def test_a_half_written_model_that_was_touched_is_never_shipped(tiny, tmp_path, change):
    source, options = tiny("llama", num_hidden_layers=40), ("--format", "mlx", "--bits", 4)
    call = ("quantize", source, "-o", tmp_path / "out", *options)
    stop_at(ROUNDING, tmp_path, call)
    (weights,) = tmp_path.glob(".bitwright-*/new/*.safetensors")
    if change == "removed":
        weights.unlink()
    elif change == "cut short":
        weights.write_bytes(weights.read_bytes()[:1000])
    else:
        weights.with_name("config.json.1.partial").touch()
    assert ("resuming" in bitwright(*call).stderr) == (change == "joined by a stray")
    assert contents(tmp_path / "out") == contents(quantize(source, tmp_path / "whole", *options))


def test_work_is_found_after_the_folders_above_out_were_made(tiny, tmp_path):
    out = tmp_path / "runs/first/out"
    call = ("quantize", tiny("llama", num_hidden_layers=40), "-o", out, "--format", "mlx")
    stop_at(ROUNDING, tmp_path, (*call, "--bits", 4))
    out.parent.mkdir(parents=True)
    assert "resuming" in bitwright(*call, "--bits", 4).stderr
    assert not list(tmp_path.rglob(".bitwright-*"))


def test_two_runs_share_a_work_folder_but_not_an_out(tiny, tmp_path):
    source = tiny("llama", **DEEP)
    options = ("--format", "mlx", "--bpw", 6, *TEXT, "--work", tmp_path / "work")
    with start("quantize", source, "-o", tmp_path / "first", *options) as first:
        wait_for(first, tmp_path, "work/measuring-*/*")
        first.send_signal(signal.SIGSTOP)
        try:
            same = bitwright("quantize", source, "-o", tmp_path / "first", *options, status=2)
            quantize(source, tmp_path / "second", *options)
        finally:
            first.send_signal(signal.SIGCONT)
        assert first.wait() == 0, first.stderr.read()
    assert "another run is writing" in same.stderr
    assert contents(tmp_path / "first") == contents(tmp_path / "second")
    assert [path.name[:9] for path in (tmp_path / "work").iterdir()] == ["measured-"]
