"""Runs a program and measures what it used."""

import os
import shlex
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

Command = tuple[str | int | Path, ...]

MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class Usage:
    wall_seconds: float
    cpu_seconds: float
    peak_bytes: int


def in_sequence(steps: Sequence[Usage]) -> Usage:
    return Usage(
        wall_seconds=sum(step.wall_seconds for step in steps),
        cpu_seconds=sum(step.cpu_seconds for step in steps),
        peak_bytes=max(step.peak_bytes for step in steps),
    )


def timed(command: Command, threads: int, log: Path) -> Usage:
    """A child's peak starts at its parent's, so the caller must import nothing large."""
    words = [str(word) for word in command]
    limits = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
    with log.open("a") as output:
        print("$", shlex.join(words), file=output, flush=True)
        start = time.perf_counter()
        child = subprocess.Popen(
            words, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=os.environ | limits
        )
        _, status, used = os.wait4(child.pid, 0)
        wall = time.perf_counter() - start
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode != 0:
        sys.exit(f"{shlex.join(words)}\nexited with {child.returncode}; see {log}")
    return Usage(wall, used.ru_utime + used.ru_stime, used.ru_maxrss * MAXRSS_UNIT)
