"""Runs a program and measures what it used."""

import contextlib
import math
import os
import shlex
import signal
import subprocess
import sys
import threading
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


def kill(pid: int) -> None:
    """Popen.kill may collect the child, and its usage would be lost."""
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


def timed(command: Command, threads: int, log: Path, limit_seconds: float = math.inf) -> Usage:
    """Stops the program at the limit, and raises TimeoutError.

    A child's peak starts at its parent's, so the caller must import nothing large.
    """
    words = [str(word) for word in command]
    limits = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
    with log.open("a") as output:
        print("$", shlex.join(words), file=output, flush=True)
        start = time.perf_counter()
        child = subprocess.Popen(
            words, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=os.environ | limits
        )
        alarm = threading.Timer(min(limit_seconds, threading.TIMEOUT_MAX), kill, [child.pid])
        alarm.start()
        try:
            _, status, used = os.wait4(child.pid, 0)
        finally:
            alarm.cancel()
        wall = time.perf_counter() - start
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode == -signal.SIGKILL and wall >= limit_seconds:
        raise TimeoutError(shlex.join(words))
    if child.returncode != 0:
        sys.exit(f"{shlex.join(words)}\nexited with {child.returncode}; see {log}")
    return Usage(wall, used.ru_utime + used.ru_stime, used.ru_maxrss * MAXRSS_UNIT)
