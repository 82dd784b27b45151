"""KL against size as llama.cpp itself runs the files: its presets, its best-known mix, and ours.

A step whose file is already in the work folder is not run again.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path

from chart import draw
from compare import BITWRIGHT, EFFORTS, Result
from peers import CONVERTER, LENGTH, PEERS, ROOT, WINDOWS, native_llama
from timing import Command, timed

SCORED_WINDOWS = 8
# The presets keep a tied embedding at 5 or 6 bits. These flags free its bytes for the layers.
MIX_FLAGS = ("--token-embedding-type", "q4_K", "--output-tensor-type", "q4_K")
MIX_PRESETS = ("Q3_K_M", "IQ4_XS", "Q4_K_M", "Q5_K_M")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("work", type=Path, help="the folder for every file, results.json and frontier.svg")
    add("--text", type=Path, required=True, help="what the files are scored on")
    add("--model", default="ibm-granite/granite-4.0-350m", help="a folder or a Hub name")
    add("--imatrix-text", type=Path, help="for llama.cpp; the built-in corpus by default")
    add("--effort", action="append", choices=("none", *EFFORTS), help="repeatable; both by default")
    add("--preset", action="append", help="repeatable; only these, and no hand-picked mix")
    add("--from-gguf", action="store_true", help="give bitwright the BF16 GGUF as its source")
    add("--threads", type=int, default=os.cpu_count())
    return parser.parse_args()


def make(file: Path, command: Command, args: argparse.Namespace) -> Path:
    """`command` writes to "OUT", which takes the file's name once it is whole."""
    if not file.exists():
        print(file.name, file=sys.stderr)
        partial = file.with_name(f"partial-{file.name}")
        words = tuple(partial if word == "OUT" else word for word in command)
        timed(words, args.threads, args.work / "log.txt")
        partial.rename(file)
    return file


def perplexity(model: Path, logits: Path | str, args: argparse.Namespace) -> Command:
    sizes = ("-c", LENGTH, "-b", LENGTH, "-t", args.threads)
    return (
        native_llama() / "llama-perplexity",
        "-m",
        model,
        *sizes,
        "--kl-divergence-base",
        logits,
    )


def score(tool: str, row: str, file: Path, logits: Path, args: argparse.Namespace) -> Result:
    log = file.with_suffix(".kl.txt")
    if not log.exists():
        command = [*map(str, perplexity(file, logits, args)), "--kl-divergence"]
        log.write_bytes(subprocess.check_output(command, stderr=subprocess.STDOUT))
    (kl,) = re.findall(r"Mean +KLD: +([\d.]+)", log.read_text(errors="replace"))
    print(f"| {tool} | {row} | {file.stat().st_size} | {kl} |", flush=True)
    return {"row": f"llama.cpp:{row}", "tool": tool, "bytes": file.stat().st_size, "kl": float(kl)}


def main() -> None:
    args = parse_arguments()
    work: Path = args.work
    work.mkdir(parents=True, exist_ok=True)
    prepare = [sys.executable, ROOT / "bench" / "prepare.py", args.model, work / "calibration.txt"]
    model = subprocess.check_output(prepare, text=True).splitlines()[-1]

    convert = (sys.executable, CONVERTER, model, "--outtype", "bf16", "--outfile", "OUT")
    floats = make(work / "bf16.gguf", convert, args)
    text = ("-f", args.text, "--chunks", SCORED_WINDOWS)
    logits = make(work / "source.logits", (*perplexity(floats, "OUT", args), *text), args)
    collect = (
        *(native_llama() / "llama-imatrix", "-m", floats, "-o", "OUT", "-t", args.threads),
        *("-f", args.imatrix_text or work / "calibration.txt"),
        *("-c", LENGTH, "--chunks", WINDOWS, "--parse-special", "--no-ppl"),
    )
    imatrix = make(work / "imatrix.gguf", collect, args)

    def peer(tool: str, preset: str, *flags: str) -> Result:
        program: Command = (native_llama() / "llama-quantize", "--imatrix", imatrix, *flags)
        file = work / f"{preset}{'-mix' if flags else ''}.gguf"
        make(file, (*program, floats, "OUT", preset, args.threads), args)
        return score(tool, preset, file, logits, args)

    presets = args.preset or PEERS["llama.cpp"].variants
    results = [peer("llama.cpp presets", preset) for preset in presets]
    sizes = ",".join(str(result["bytes"]) for result in results)
    mixes = () if args.preset else MIX_PRESETS
    results += [peer("llama.cpp hand-picked mix", preset, *MIX_FLAGS) for preset in mixes]
    source, kind = (floats, "-from-gguf") if args.from_gguf else (model, "")
    for effort in [effort for effort in args.effort or EFFORTS if effort != "none"]:
        goal = ("--format", "gguf", "--size", sizes, "--effort", effort, "--threads", args.threads)
        ladder = make(
            work / f"{effort}{kind}", (BITWRIGHT, "quantize", source, "-o", "OUT", *goal), args
        )
        for file in sorted(ladder.glob("*.gguf")):
            results.append(score(f"bitwright {effort}{kind}", file.stem, file, logits, args))

    report = {"model": args.model, "text": args.text.name, "results": results}
    (work / "results.json").write_text(json.dumps(report, indent=2) + "\n")
    (work / "frontier.svg").write_text(draw([report]) or "", encoding="utf-8")


if __name__ == "__main__":
    main()
