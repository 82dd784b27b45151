"""What llama.cpp, built for this CPU, makes of a GGUF file. Its output is kept beside the file."""

import json
import re
import subprocess
from pathlib import Path

from peers import LENGTH, native_llama
from timing import Command

SCORED_WINDOWS = 8


def kept_output(command: Command, kept: Path, errors: int) -> str:
    if not kept.exists():
        kept.write_bytes(subprocess.check_output([*map(str, command)], stderr=errors))
    return kept.read_text(errors="replace")


def perplexity(model: Path, logits: Path | str, threads: int) -> Command:
    program = native_llama() / "llama-perplexity"
    sizes = ("-c", LENGTH, "-b", LENGTH, "-t", threads)
    return program, "-m", model, *sizes, "--kl-divergence-base", logits


def save_logits(source: Path, text: Path, out: Path | str, threads: int) -> Command:
    return *perplexity(source, out, threads), "-f", text, "--chunks", SCORED_WINDOWS


def kl(file: Path, logits: Path, threads: int) -> float:
    command = (*perplexity(file, logits, threads), "--kl-divergence")
    output = kept_output(command, file.with_suffix(f".{logits.stem}.txt"), subprocess.STDOUT)
    (found,) = re.findall(r"Mean +KLD: +([\d.]+)", output)
    return float(found)


def speeds(file: Path, threads: int) -> tuple[float, float]:
    """Tokens a second, for a prompt and in generation."""
    sizes = ("-p", LENGTH, "-n", 64, "-r", 3, "-t", threads)
    command = (native_llama() / "llama-bench", "-m", file, *sizes, "-o", "json")
    output = kept_output(command, file.with_suffix(".speed.json"), subprocess.DEVNULL)
    prompt, generation = (test["avg_ts"] for test in json.loads(output))
    return prompt, generation
