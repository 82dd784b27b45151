"""AutoRound's tuned rounding to symmetric integers in groups, saved as compressed-tensors."""

import argparse
import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import torch
from auto_round import AutoRound
from transformers import AutoModelForCausalLM, AutoTokenizer

# Its default comes first. The format needs a group that divides every row.
GROUP_SIZES = (128, 64, 32)


def group_size(model: torch.nn.Module) -> int:
    rows = {layer.in_features for layer in model.modules() if isinstance(layer, torch.nn.Linear)}
    fitting = (size for size in GROUP_SIZES if all(row % size == 0 for row in rows))
    return next(fitting, GROUP_SIZES[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "text", "out"):
        parser.add_argument(name, type=Path)
    for name in ("--bits", "--windows", "--length"):
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--iterations", type=int, help="for each layer; AutoRound's own by default")
    args = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(args.model.resolve())
    ids = tokenizer(args.text.read_text(encoding="utf-8"), verbose=False).input_ids
    windows = torch.tensor(ids[: args.windows * args.length]).view(args.windows, args.length)
    model = AutoModelForCausalLM.from_pretrained(args.model.resolve(), dtype="auto")
    tuner = AutoRound(
        model,
        tokenizer,
        scheme=f"W{args.bits}A16",
        group_size=group_size(model),
        dataset=list(windows.split(1)),
        nsamples=args.windows,
        seqlen=args.length,
        iters=args.iterations,
        device_map="cpu",
        # By default it compiles its kernels, which needs a C++ compiler.
        enable_torch_compile=None if shutil.which(os.getenv("CXX", "g++")) else False,
    )
    # It spills weights into the current folder, and saves into one that it names itself.
    out = args.out.resolve()
    with tempfile.TemporaryDirectory(dir=out.parent) as scratch, contextlib.chdir(scratch):
        tuner.quantize_and_save("model", format="llm_compressor")
        (config,) = Path("model").rglob("config.json")
        config.parent.rename(out)


if __name__ == "__main__":
    main()
