"""What each step of the method is worth, in MLX at the bytes of 4 bits, over several seeds."""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from pathlib import Path

from compare import BITWRIGHT, WORK, weight_bytes
from timing import timed

ABLATED = BITWRIGHT.with_name("bitwright_ablated")
FEW_TOKENS = "--tokens 4096"
GPTQ = f"--bits 4 --rounding gptq {FEW_TOKENS}"

# Each adds one step to the one before: its name, its options, and the steps still left out.
STEPS = (
    ("Nearest rounding", "--bits 4 --rounding nearest", ""),
    ("Grid search, with no text", "--bits 4 --rounding search", ""),
    ("Feedback between columns", GPTQ, "rows,upstream,refit"),
    ("Feedback between rows", GPTQ, "upstream,refit"),
    ("Upstream correction", GPTQ, "refit"),
    ("Refit", GPTQ, ""),
    ("A measured mix of types", f"--size SIZE {FEW_TOKENS}", ""),
    ("16,384 tokens, for 4,096", "--size SIZE", ""),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--text", type=Path, required=True, help="what the files are scored on")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    args = parser.parse_args()

    WORK.mkdir(exist_ok=True)
    size = 0
    for name, options, without in STEPS:
        os.environ["BITWRIGHT_WITHOUT"] = without
        seeds = range(args.seeds if "gptq" in options or "SIZE" in options else 1)
        with tempfile.TemporaryDirectory(dir=WORK) as scratch:
            folders = [Path(scratch, str(seed)) for seed in seeds]
            goal = options.replace("SIZE", str(size)).split()
            common = ("--format", "mlx", "--threads", args.threads, *goal)
            seconds = statistics.mean(
                timed(
                    (ABLATED, "quantize", args.model, "-o", out, *common, "--seed", seed),
                    args.threads,
                    WORK / "ablation.txt",
                ).wall_seconds
                for seed, out in enumerate(folders)
            )
            size = size or weight_bytes(folders[0])
            command = [BITWRIGHT, "eval", args.model, *folders, "--text", args.text, "--json"]
            kls = [each["kl"] for each in json.loads(subprocess.check_output(command))["results"]]
        each = ", ".join(f"{kl:.4f}" for kl in kls)
        print(f"| {name} | {statistics.mean(kls):.4f} | {each} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
