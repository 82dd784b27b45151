"""mlx-lm's DWQ, on windows of a text file in place of a data set from the Hub."""

import argparse
import sys
from pathlib import Path
from typing import Any

# MLX, if first, loads the system's libstdc++, which can be too old for torch.
import torch  # noqa: F401
from mlx_lm.quant import dwq

# Validation only decides whether a warning is printed, so it gets the least it takes: one batch.
VALIDATION_WINDOWS = 4

Samples = list[tuple[list[int], int]]  # tokens, and where the loss starts in them


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "text", "out"):
        parser.add_argument(name, type=Path)
    for name in ("--bits", "--windows", "--length"):
        parser.add_argument(name, type=int, required=True)
    args = parser.parse_args()

    def load_windows(tokenizer: Any, *_: object) -> tuple[Samples, Samples]:
        ids = tokenizer.encode(args.text.read_text(encoding="utf-8"), verbose=False)
        windows = [(ids[i * args.length : (i + 1) * args.length], 0) for i in range(args.windows)]
        return windows, windows[:VALIDATION_WINDOWS]

    dwq.load_data = load_windows
    options = {"model": args.model, "mlx-path": args.out, "bits": args.bits, "group-size": 64}
    options["max-seq-length"] = args.length
    sys.argv[1:] = [f"--{name}={value}" for name, value in options.items()]
    dwq.main()


if __name__ == "__main__":
    main()
