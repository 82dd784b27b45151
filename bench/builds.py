"""Runs the wheel's command and the conda build in turn, with several seeds, on the same cores."""

import argparse
import json
import os
import statistics
import tempfile
from pathlib import Path

from timing import Usage, timed

ROOT = Path(__file__).resolve().parents[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", type=Path, help="bin/bitwright, where the wheel is installed")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()

    work = ROOT / "bench/work"
    work.mkdir(exist_ok=True)
    programs = {"conda": ROOT / "build/bitwright", "wheel": args.command}
    runs: dict[str, list[tuple[float, Usage]]] = {name: [] for name in programs}
    for seed in range(args.seeds):
        for name, program in programs.items():
            with tempfile.TemporaryDirectory(dir=work) as out:
                call = (
                    program,
                    "quantize",
                    args.model,
                    "-o",
                    out,
                    "--format",
                    "gguf",
                    "--bpw",
                    "5.5",
                )
                options = ("--effort", "fast", "--device", "cpu", "--seed", seed)
                used = timed((*call, *options), os.cpu_count() or 1, work / "wheel.log")
                kl = json.loads(Path(out, "bitwright.json").read_bytes())["evaluation"]["kl"]
            runs[name].append((kl, used))
            usage = f"{used.wall_seconds:.1f} s, {used.peak_bytes / 1e6:.0f} MB"
            print(f"{name}, seed {seed}: KL {kl:.5f}, {usage}", flush=True)
    conda, wheel = (
        [
            statistics.mean(column)
            for column in zip(*((kl, x.wall_seconds, x.peak_bytes) for kl, x in own), strict=True)
        ]
        for own in runs.values()
    )
    ratios = (ours / theirs for ours, theirs in zip(wheel, conda, strict=True))
    print("wheel / conda: KL {:.3f}, time {:.3f}, memory {:.3f}".format(*ratios))


if __name__ == "__main__":
    main()
