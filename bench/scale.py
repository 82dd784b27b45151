"""Measures memory caps, the dry run's estimates, growth with size, and two ranks against one."""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from timing import Command, timed

ROOT = Path(__file__).resolve().parents[1]
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GRANITE_MOE = "ibm-granite/granite-3.1-1b-a400m-instruct"

Config = dict[str, str | int]

LLAMA_8B: Config = {
    "model_type": "llama",
    "intermediate_size": 14336,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
}
SMALL: Config = {
    "model_type": "llama",
    "hidden_size": 512,
    "intermediate_size": 1024,
    "num_attention_heads": 8,
    "num_key_value_heads": 8,
    "num_hidden_layers": 2,
    "vocab_size": 49152,
}
EXPERTS: Config = SMALL | {"model_type": "mixtral", "intermediate_size": 256}
FAST = "--format mlx --bpw 5 --effort fast"
CAPPED = f"{FAST} --memory 800MB"


@dataclass(frozen=True)
class Case:
    model: str | Config
    options: str
    ranks: int = 1
    threads: int = 2


CASES = {
    "data-free": [Case(LLAMA_8B | {"num_hidden_layers": 14}, "--format mlx --bits 4 --memory 1GB")],
    "wide": [Case(LLAMA_8B | {"num_hidden_layers": 4}, f"{FAST} --memory 6GB")],
    "moe": [Case(GRANITE_MOE, "--format gguf --bpw 5 --effort fast --memory 1300MB")],
    "layers": [Case(SMALL | {"num_hidden_layers": n}, FAST) for n in (2, 20)],
    "tokens": [Case(SMALL, f"{CAPPED} --tokens {n}") for n in (4096, 40960)],
    "experts": [Case(EXPERTS | {"num_local_experts": n}, CAPPED) for n in (8, 80)],
    "ranks": [Case(SMOL, FAST, ranks=n, threads=1) for n in (1, 2)],
}


def measure(case: Case, program: Path, folder: Path, log: Path) -> str:
    model = case.model
    if not isinstance(model, str):
        generate = (sys.executable, ROOT / "python/bitwright/_generate.py", folder / "model")
        timed((*generate, json.dumps(model)), case.threads, log)
        model = str(folder / "model")
    call: Command = (program, "quantize", model, "-o", folder / "out", *case.options.split())
    call += ("--threads", case.threads)
    if case.ranks > 1:
        call = (ROOT / ".env/build/bin/mpirun", "--allow-run-as-root", "-n", case.ranks, *call)
    dry_run = [*map(str, call), "--dry-run", "--json"]
    forecast = json.loads(subprocess.run(dry_run, check=True, stdout=subprocess.PIPE).stdout)
    used = timed(call, case.threads, log)
    record = json.loads((folder / "out/bitwright.json").read_text(encoding="utf-8"))
    kl = (record.get("evaluation") or {}).get("kl")
    return (
        f"{used.wall_seconds:.0f} s (expected {forecast['seconds']:.0f}), "
        f"{used.peak_bytes / 1e6:.0f} MB (expected {forecast['memory_bytes'] / 1e6:.0f})"
        + (f", KL {kl:.5f}" if kl else "")
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--program", type=Path, default=ROOT / "build/bitwright")
    args = parser.parse_args()

    work = ROOT / "bench/work"
    work.mkdir(exist_ok=True)
    for name in args.cases:
        for case in CASES[name]:
            with tempfile.TemporaryDirectory(dir=work) as folder:
                line = measure(case, args.program, Path(folder), work / "scale.log")
            print(f"{name}: {line}", flush=True)


if __name__ == "__main__":
    main()
