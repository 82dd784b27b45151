"""KL, time and speed of GGUF files as llama.cpp itself runs them: the peers', and ours.

A step whose file is already in the work folder is not run again.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from chart import draw
from compare import BITWRIGHT, EFFORTS, Result
from native_scores import kl, save_logits, speeds
from peers import PEERS, ROOT, Job, convert, imatrix, quantize
from timing import Command, timed

# The presets keep a tied embedding at 5 or 6 bits. These flags free its bytes for the layers.
MIX_FLAGS = ("--token-embedding-type", "q4_K", "--output-tensor-type", "q4_K")
TOOLS = {
    "preset": "llama.cpp presets",
    "mix": "llama.cpp hand-picked mix",
    "auto-scheme": "AutoRound's AutoScheme",
}
DEFAULT_PEERS = (
    *(f"preset:{preset}" for preset in PEERS["llama.cpp"].variants),
    *(f"mix:{preset}" for preset in ("Q3_K_M", "IQ4_XS", "Q4_K_M", "Q5_K_M")),
)
OUT = Path("OUT")


@dataclass(frozen=True)
class Made:
    file: Path
    seconds: float


def parse_peer(text: str) -> tuple[str, str]:
    kind, _, variant = text.partition(":")
    if kind not in TOOLS or not variant:
        raise argparse.ArgumentTypeError("give preset:NAME, mix:NAME or auto-scheme:BITS")
    return kind, variant


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("work", type=Path, help="the folder for every file, results.json and frontier.svg")
    add(
        "peers",
        nargs="*",
        type=parse_peer,
        default=[parse_peer(peer) for peer in DEFAULT_PEERS],
        help="preset:NAME, mix:NAME or auto-scheme:BITS; bitwright takes each preset's bytes",
    )
    add("--text", type=Path, action="append", required=True, help="to score on; repeatable")
    add("--model", default="ibm-granite/granite-4.0-350m", help="a folder or a Hub name")
    add("--imatrix-text", type=Path, help="for the peers; the built-in corpus by default")
    add("--effort", action="append", choices=("none", *EFFORTS, "max"), help="repeatable")
    add("--flags", type=shlex.split, default=[], help="for bitwright, as in --flags=--rotate")
    add("--from-gguf", action="store_true", help="give bitwright the BF16 GGUF as its source")
    add("--threads", type=int, default=os.cpu_count())
    return parser.parse_args()


def make(job: Job, name: str, command: Command) -> Made:
    """`command` writes to OUT, which takes its name once it is whole."""
    file, seconds = job.folder / name, job.folder / f"{name}.seconds"
    if not file.exists():
        print(name, file=sys.stderr)
        partial = job.folder / "partial" / name
        partial.parent.mkdir(exist_ok=True)
        words = tuple(partial if word == OUT else word for word in command)
        seconds.write_text(str(timed(words, job.threads, job.folder / "log.txt").wall_seconds))
        partial.rename(file)
    return Made(file, float(seconds.read_text()))


def make_peer(job: Job, floats: Made, kind: str, variant: str) -> Made:
    name = f"{kind}-{variant}.gguf"
    if kind == "auto-scheme":
        (command,) = PEERS[kind].steps(job, variant, OUT).values()
        return make(job, name, command)
    importances = make(job, "imatrix.gguf", imatrix(job, floats.file, OUT))
    flags = ("--imatrix", importances.file, *(MIX_FLAGS if kind == "mix" else ()))
    made = make(job, name, quantize(job, floats.file, variant, OUT, flags))
    return Made(made.file, floats.seconds + importances.seconds + made.seconds)


def make_ours(job: Job, source: Path, name: str, goal: Command) -> Made:
    options = ("--format", "gguf", "--threads", job.threads, *goal)
    made = make(job, name.replace("/", "-"), (BITWRIGHT, "quantize", source, "-o", OUT, *options))
    (file,) = made.file.glob("*.gguf")
    return Made(file, made.seconds)


def score(job: Job, tool: str, row: str, made: Made, logits: list[Path]) -> Result:
    """The first text's KL is the one that is drawn."""
    size = made.file.stat().st_size
    kls = [kl(made.file, each, job.threads) for each in logits]
    prompt, generation = speeds(made.file, job.threads)
    cells = (tool, row, size, *kls, *(f"{x:.0f}" for x in (made.seconds, prompt, generation)))
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    return {
        "row": f"llama.cpp:{row}",
        "tool": tool,
        "bytes": size,
        "kl": kls[0],
        "kl_by_text": kls,
        "wall_seconds": made.seconds,
        "tokens_per_second": {"prompt": prompt, "generation": generation},
    }


def main() -> None:
    args = parse_arguments()
    work: Path = args.work.resolve()
    work.mkdir(parents=True, exist_ok=True)
    prepare = [sys.executable, ROOT / "bench" / "prepare.py", args.model, work / "calibration.txt"]
    model = Path(subprocess.check_output(prepare, text=True).splitlines()[-1])
    job = Job(model, args.imatrix_text or work / "calibration.txt", work, args.threads)

    floats = make(job, "bf16.gguf", convert(job, OUT))
    truth = [
        make(job, f"{text.name}.logits", save_logits(floats.file, text, OUT, job.threads)).file
        for text in args.text
    ]
    texts = " | ".join(f"KL on {text.name}" for text in args.text)
    print(f"| Tool | Row | Bytes | {texts} | Seconds | Prompt | Generation |")

    results: list[Result] = []
    label = "".join(f" {word}" for word in ["from GGUF"] * args.from_gguf + args.flags)
    for kind, variant in args.peers:
        theirs = make_peer(job, floats, kind, variant)
        results.append(score(job, TOOLS[kind], variant, theirs, truth))
        size = results[-1]["bytes"]
        for effort in args.effort or EFFORTS:
            if kind != "preset" or effort == "none":
                continue
            goal = ("--size", size, "--effort", effort, *args.flags)
            source = floats.file if args.from_gguf else model
            ours = make_ours(job, source, f"{variant} {effort}{label}", goal)
            results.append(score(job, f"bitwright {effort}{label}", variant, ours, truth))

    report = {"model": args.model, "texts": [text.name for text in args.text], "results": results}
    (work / "results.json").write_text(json.dumps(report, indent=2) + "\n")
    (work / "frontier.svg").write_text(draw([report]) or "", encoding="utf-8")


if __name__ == "__main__":
    main()
