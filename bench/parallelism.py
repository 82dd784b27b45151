"""How well the work spreads: over a ladder's sizes, over cores, and in a GPU's launches."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from scale import LLAMA_8B, ROOT, Config
from timing import Command, timed

BUILD = ROOT / os.environ.get("BITWRIGHT_BUILD", "build")
PRESETS = "IQ3_XXS,Q3_K_M,IQ4_XS,Q4_K_M,Q5_K_M"

QWEN3_30B: Config = {
    "model_type": "qwen3_moe",
    "hidden_size": 2048,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "moe_intermediate_size": 768,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "norm_topk_prob": True,
    "vocab_size": 151936,
}
SHAPES = {"Llama-3.1-8B": (LLAMA_8B, 32), "Qwen3-30B-A3B": (QWEN3_30B, 48)}

# Our kernels, and the products between them.
OF_THE_ROUNDER = ("kernel", "aten::baddbmm.out")


def one_layer(config: Config, folder: Path) -> Path:
    model = Path(tempfile.mkdtemp(dir=folder), "model")
    shape = json.dumps(config | {"num_hidden_layers": 1})
    subprocess.run(
        [sys.executable, ROOT / "python/bitwright/_generate.py", model, shape], check=True
    )
    return model


def quantize(program: str, model: str | Path, folder: Path, *options: str | int) -> Command:
    out = Path(tempfile.mkdtemp(dir=folder), "out")
    return BUILD / program, "quantize", model, "-o", out, "--format", "gguf", *options


def ratios(args: argparse.Namespace, folder: Path) -> None:
    """The three kinds of run take turns, since a machine's speed drifts."""
    runs = {"one size": ("Q4_K_M", 2), "five sizes": (PRESETS, 2), "one core": ("Q4_K_M", 1)}
    seconds: dict[str, list[float]] = {name: [] for name in runs}
    for seed in range(args.repeats):
        for name, (like, threads) in runs.items():
            options = ("--like", like, "--effort", args.effort, "--threads", threads)
            call = quantize("bitwright", args.model, folder, *options, "--seed", seed)
            seconds[name].append(timed(call, threads, folder.parent / "log.txt").wall_seconds)
            print(f"{name}: {seconds[name][-1]:.1f} s", flush=True)
    one = statistics.median(seconds.pop("one size"))
    for name, times in seconds.items():
        print(f"{name}: {statistics.median(times) / one:.2f} times as long as one on two cores")


def cores(args: argparse.Namespace, folder: Path) -> None:
    """Beside one layer, whatever a run does once would weigh 32 times too much.

    So the tables are small, and the start, which is all that a dry run does, is taken off.
    """
    model = one_layer(LLAMA_8B | {"vocab_size": 4096}, folder)
    options = ("--bpw", 5, "--effort", args.effort, "--threads", 64)
    call = quantize("bitwright_on_many_cores", model, folder, *options)
    variables = os.environ | {"OMP_WAIT_POLICY": "passive", "MKL_NUM_THREADS": "1"}

    def seconds_by_cores(*more: str) -> dict[str, float]:
        output = subprocess.check_output([*map(str, call), *more], env=variables, text=True)
        found = json.loads(output.splitlines()[-1])
        return {n: found["seconds"] / x for n, x in ({"1": 1} | found["speedups"]).items()}

    start = seconds_by_cores("--dry-run")
    seconds = {count: whole - start[count] for count, whole in seconds_by_cores().items()}
    for count, took in seconds.items():
        print(f"{count} cores: {took:.1f} s, a computed speed-up of {seconds['1'] / took:.1f}")


def launches(args: argparse.Namespace, folder: Path) -> None:
    """What a stage launches while it walks the one layer counts for every layer."""
    for name in args.shape or SHAPES:
        config, layers = SHAPES[name]
        options = ("--bpw", 5, "--effort", args.effort, "--progress", "json")
        call = quantize("bitwright_on_mock_gpu", one_layer(config, folder), folder, *options)
        variables = os.environ | {"MOCK_GPU_LOG": "1", "MOCK_GPU_HOLLOW": "1"}
        done = subprocess.run([*map(str, call)], env=variables, capture_output=True, text=True)
        if done.returncode != 0:
            sys.exit(done.stderr.splitlines()[-1])
        counts: Counter[str] = Counter()
        times = 1
        for line in done.stderr.splitlines():
            if line.startswith("launch "):
                counts[line.removeprefix("launch ")] += times
            elif (event := json.loads(line))["event"] == "step":
                times = layers if event["unit"] == "layer" and event["done"] == 0 else 1
        rounder = sum(counts[launch] for launch in OF_THE_ROUNDER)
        print(
            f"{name}: the rounder's {rounder:,}; with all operators and copies {counts.total():,}",
            *(f"  {count:,} {launch}" for launch, count in counts.most_common(12)),
            sep="\n",
            flush=True,
        )


CASES = {case.__name__: case for case in (ratios, cores, launches)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--effort", default="fast")
    parser.add_argument("--model", default="ibm-granite/granite-4.0-350m", help="for ratios")
    parser.add_argument("--repeats", type=int, default=3, help="for ratios")
    parser.add_argument("--shape", action="append", choices=SHAPES, help="for launches")
    args = parser.parse_args()

    work = ROOT / "bench/work"
    work.mkdir(exist_ok=True)
    for name in args.cases:
        with tempfile.TemporaryDirectory(dir=work) as folder:
            CASES[name](args, Path(folder))


if __name__ == "__main__":
    main()
