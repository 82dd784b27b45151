"""Runs bitwright beside other quantizers, on the same model and cores and at each peer's bytes."""

import argparse
import functools
import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

from chart import draw
from peers import PEERS, ROOT, Job
from timing import Command, Usage, in_sequence, timed

BITWRIGHT = ROOT / os.environ.get("BITWRIGHT_BUILD", "build") / "bitwright"
WORK = ROOT / "bench" / "work"
EFFORTS = ("fast", "standard")
MODELS = {
    "granite": "ibm-granite/granite-4.0-350m",
    "smollm2-1.7b": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "granite-moe": "ibm-granite/granite-3.1-1b-a400m-instruct",
}

# key: (heading, unit, format). Each is also given as a ratio to the peer.
COMPARED = {
    "kl": ("KL", 1, ".4f"),
    "wall_seconds": ("Wall s", 1, ".1f"),
    "cpu_seconds": ("CPU s", 1, ".1f"),
    "peak_bytes": ("Peak MB", 1e6, ".0f"),
}

# The stages that a run reports, by the phase that they belong to.
PHASES = {"run": "run", "draw": "measure", "measure": "measure", "round": "round", "check": "check"}

Result = dict[str, Any]


@functools.cache
def peer_step(command: Command, threads: int, log: Path, minutes: float) -> Usage | None:
    """None if it was stopped. A step that rows share, such as the imatrix, runs once for all."""
    try:
        return timed(command, threads, log, 60 * minutes)
    except TimeoutError:
        return None


def parse_rows(text: str) -> list[tuple[str, str]]:
    name, _, variant = text.partition(":")
    if name not in PEERS:
        raise argparse.ArgumentTypeError(f"no peer {name!r}; there are {', '.join(PEERS)}")
    return [(name, each) for each in ([variant] if variant else PEERS[name].variants)]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "rows",
        nargs="*",
        type=parse_rows,
        default=[parse_rows(name) for name in PEERS],
        metavar="PEER[:VARIANT]",
        help="llama.cpp:PRESET, mlx-lm:BITS, dwq[-blas]:BITS, llm-compressor:GROUP_SIZE, "
        "auto-round:BITS or auto-scheme:BITS; all but the last by default",
    )
    add("--model", default="granite", help=f"a folder, a Hub name, or one of {', '.join(MODELS)}")
    add(
        "--effort",
        action="append",
        choices=("none", *EFFORTS, "max"),
        help=f"repeatable; {' and '.join(EFFORTS)} by default, and none runs the peers alone",
    )
    add("--limit", type=float, default=60, metavar="MINUTES", help="for a peer's step; default 60")
    add("--data-free", action="store_true", help="for mlx-lm: its bits, and no calibration")
    add("--threads", type=int, default=os.cpu_count())
    add("--text", type=Path, help="score on this file, not the corpus's final-check part")
    add("--tokens", type=int, help="how many tokens to score on")
    add("--work", type=Path, default=WORK, help="each run makes a new folder in this one")
    args = parser.parse_args()
    args.model = MODELS.get(args.model, args.model)
    if args.text and not args.text.is_file():
        parser.error(f"{args.text} is not a file")
    if not args.limit > 0:
        parser.error("--limit must be above zero")
    if "none" in (args.effort or ()) and set(args.effort) != {"none"}:
        parser.error("--effort none goes with no other effort")
    if args.data_free and any(name != "mlx-lm" for rows in args.rows for name, _ in rows):
        parser.error("--data-free needs mlx-lm rows alone")
    return args


def prepare(args: argparse.Namespace) -> Job:
    args.work.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="run-", dir=args.work)).resolve()
    calibration = folder / "calibration.txt"
    command = [sys.executable, ROOT / "bench" / "prepare.py", args.model, calibration]
    model = Path(subprocess.check_output(command, text=True).splitlines()[-1])
    return Job(model, calibration, folder, args.threads)


def weight_bytes(path: Path) -> int:
    files = path.glob("*.safetensors") if path.is_dir() else [path]
    return sum(file.stat().st_size for file in files)


def evaluate(job: Job, paths: list[Path], args: argparse.Namespace) -> list[Result]:
    options = {"--threads": job.threads, "--text": args.text, "--tokens": args.tokens}
    given = [f"{name}={value}" for name, value in options.items() if value]
    output = subprocess.check_output([BITWRIGHT, "eval", job.model, *paths, *given, "--json"])
    return list(json.loads(output)["results"])


def goals(variant: str, size: int, args: argparse.Namespace) -> dict[str, Command]:
    """bitwright's runs for one row, by name."""
    if "none" in (args.effort or ()):
        return {}
    if args.data_free:
        return {way: ("--bits", variant, "--rounding", way) for way in ("nearest", "search")}
    return {effort: ("--size", size, "--effort", effort) for effort in args.effort or EFFORTS}


def run_ours(command: Command, job: Job) -> tuple[Usage, Result]:
    """Also gives a dry run's estimate, and each phase's time and share of the products' peak."""
    forecast = json.loads(subprocess.check_output([*map(str, command), "--dry-run", "--json"]))
    log = job.folder / "log.txt"
    start = log.stat().st_size
    usage = timed(command, job.threads, log)
    seconds: dict[str, float] = {}
    for stage, took in re.findall(
        rb"^(\w+).*: done in ([\d.]+) s$", log.read_bytes()[start:], re.M
    ):
        if phase := PHASES.get(stage.decode()):
            seconds[phase] = seconds.get(phase, 0) + float(took)
    phases = {
        phase: {"seconds": took, "share_of_peak": forecast["product_seconds"][phase] / took}
        for phase, took in seconds.items()
        if took > 0 and phase in forecast["product_seconds"]
    }
    return usage, {"expected_seconds": forecast["seconds"], "phases": phases}


def run_row(job: Job, name: str, variant: str, args: argparse.Namespace) -> list[Result]:
    """The peer's result, then each of ours. A peer that was stopped has no size to match."""
    peer = PEERS[name]
    suffix = ".gguf" if peer.format == "gguf" else ""
    log = job.folder / "log.txt"
    theirs = job.folder / f"{name}-{variant}{suffix}"
    runs: dict[str, tuple[Path, dict[str, Usage]]] = {}
    details: dict[str, Result] = {}

    print(f"{name} {variant}", file=sys.stderr)
    row = f"{name}:{variant}"
    usages: dict[str, Usage] = {}
    for step, command in peer.steps(job, variant, theirs).items():
        usage = peer_step(command, job.threads, log, args.limit)
        if usage is None:
            reason = f"{step} was stopped after {args.limit:g} min"
            print(reason, file=sys.stderr)
            return [{"row": row, "tool": name, "not_finished": reason}]
        usages[step] = usage
    runs[name] = theirs, usages
    for label, goal in goals(variant, weight_bytes(theirs), args).items():
        print(f"bitwright {label}", file=sys.stderr)
        ours = job.folder / f"{name}-{variant}-bitwright-{label}{suffix}"
        options = ("--format", peer.format, *goal, "--threads", job.threads)
        command = (BITWRIGHT, "quantize", job.model, "-o", ours, *options)
        used, details[f"bitwright {label}"] = run_ours(command, job)
        runs[f"bitwright {label}"] = ours, {"quantize": used}

    scores = evaluate(job, [path for path, _ in runs.values()], args)
    results: list[Result] = []
    for (tool, (_, usages)), score in zip(runs.items(), scores, strict=True):
        result = {"row": row, "tool": tool} | score | details.get(tool, {})
        result |= asdict(in_sequence(list(usages.values())))
        result["steps"] = {step: asdict(usage) for step, usage in usages.items()}
        results.append(result)
    for result in results[1:]:
        result["ratios"] = {key: result[key] / results[0][key] for key in COMPARED}
    return results


def describe_time(result: Result) -> str:
    if "phases" not in result:
        return ", ".join(f"{name} {x['wall_seconds']:.0f} s" for name, x in result["steps"].items())
    parts = [
        f"{name} {phase['seconds']:.0f} s at {phase['share_of_peak']:.0%} of the peak"
        for name, phase in result["phases"].items()
    ]
    return ", ".join([*parts, f"a dry run expected {result['expected_seconds']:.0f} s in all"])


def markdown_table(results: list[Result]) -> str:
    rows = [["Row", "Tool", "Bytes", *(heading for heading, _, _ in COMPARED.values())]]
    notes = ""
    for result in results:
        if "not_finished" in result:
            rows.append([result["row"], result["tool"], "not finished", *[""] * len(COMPARED)])
            notes += f"\n\n{result['row']}: {result['not_finished']}."
            continue
        row = [result["row"], result["tool"], str(result["bytes"])]
        for key, (_, unit, spec) in COMPARED.items():
            ratio = f" ({result['ratios'][key]:.2f}x)" if "ratios" in result else ""
            row.append(format(result[key] / unit, spec) + ratio)
        rows.append(row)
        notes += f"\n\n{result['row']}, {result['tool']}: {describe_time(result)}."
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows) + notes


def main() -> None:
    args = parse_arguments()
    job = prepare(args)
    print(f"Models, log.txt, results.json and frontier.svg go to {job.folder}", file=sys.stderr)
    results: list[Result] = []
    setting = {"model": args.model, "threads": job.threads, "text": args.text and args.text.name}
    for name, variant in dict.fromkeys(row for rows in args.rows for row in rows):
        results += run_row(job, name, variant, args)
        report = setting | {"results": results}
        (job.folder / "results.json").write_text(json.dumps(report, indent=2) + "\n")
        if chart := draw([report]):
            (job.folder / "frontier.svg").write_text(chart, encoding="utf-8")
    print(markdown_table(results))


if __name__ == "__main__":
    main()
