"""Runs the program as a child, and listens to it."""

import inspect
import json
import signal
import subprocess
import sys
import tempfile
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from ._errors import BitwrightWarning, InputError, RunError
from ._install import find_program

Json = dict[str, Any]
Listener = Callable[[Json], None]

REFUSED = 2
PATIENCE_SECONDS = 10  # for a child that was told to stop


def warn(message: str) -> None:
    """Blames the first caller outside this package."""
    level, frame = 1, inspect.currentframe()
    while frame and Path(frame.f_code.co_filename).parent == Path(__file__).parent:
        level, frame = level + 1, frame.f_back
    warnings.warn(message, BitwrightWarning, stacklevel=level)


def ignore(event: Json) -> None:
    """Listens to nothing."""


class Bars:
    """A tqdm bar for each stage in turn, with notes between them."""

    def __init__(self) -> None:
        from tqdm.auto import tqdm

        self.tqdm: Any = tqdm
        self.bar: Any = None

    def __call__(self, event: Json) -> None:
        if event["event"] == "note":
            self.tqdm.write(event["message"], file=sys.stderr)
        if event["event"] != "step":
            return
        if self.bar is None or self.bar.desc != event["stage"]:
            self.close()
            in_bytes = event["unit"] == "byte"
            self.bar = self.tqdm(
                desc=event["stage"],
                total=event["total"],
                initial=event["done"],
                unit="B" if in_bytes else event["unit"],
                unit_scale=in_bytes,
            )
        self.bar.update(event["done"] - self.bar.n)
        if event["done"] >= event["total"]:
            self.close()

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
        self.bar = None


@contextmanager
def showing(progress: bool) -> Iterator[Listener]:
    if not progress:
        yield ignore
        return
    with closing(Bars()) as bars:
        yield bars


def stop(child: "subprocess.Popen[bytes]") -> None:
    """On SIGTERM the program keeps what it can go on from, and removes the rest."""
    child.terminate()
    try:
        child.wait(PATIENCE_SECONDS)
    except subprocess.TimeoutExpired:
        child.kill()


def explain(status: int, lines: Sequence[str]) -> str:
    """For a child that ended without an error of its own."""
    if status == -signal.SIGKILL:
        return "the program was killed, perhaps for want of memory; try memory= or fewer tokens="
    how = f"by signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"with {status}"
    return "\n".join([f"the program ended {how}", *lines])


def run(
    command: str, words: Sequence[str], listen: Listener = ignore, seconds: float | None = None
) -> Json:
    """Gives what it prints. If it is still running after `seconds`, it is stopped."""
    program, environment = find_program()
    call = [str(program), command, "--json", "--progress=json", *words]
    error: str | None = None
    others: deque[str] = deque(maxlen=20)  # what libraries print, and errors in the options
    with (
        tempfile.TemporaryFile() as output,
        subprocess.Popen(
            call, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.PIPE, env=environment
        ) as child,
    ):
        alarm = threading.Timer(
            threading.TIMEOUT_MAX if seconds is None else seconds, stop, [child]
        )
        try:
            alarm.start()
            for line in child.stderr or ():
                if not (line.startswith(b'{"') and line.endswith(b"}\n") and b'"event":' in line):
                    others.append(line.decode(errors="replace").rstrip())
                    continue
                event = json.loads(line)
                listen(event)
                if event["event"] == "warning":
                    warn(event["message"])
                if event["event"] == "error":
                    error = event["message"]
            child.wait()
        finally:
            alarm.cancel()
            stop(child)
        output.seek(0)
        if child.returncode == 0:
            result: Json = json.load(output)
            return result
    if child.returncode == REFUSED:
        raise InputError(error or "\n".join(others).removeprefix("error: "))
    raise RunError(error or explain(child.returncode, others))
