"""Runs bitwright, its probes and llama.cpp's tools."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = (ROOT / os.environ.get("BITWRIGHT_BUILD", "build")).resolve()
ORACLES = Path(sys.base_prefix)
NEWER_LLAMA = ROOT / ".env" / "llama-newer"  # see scripts/newer-llama.sh
TIMEOUT_SECONDS = 900


def run(*command, status=0, timeout=TIMEOUT_SECONDS, **options):
    """Fails, with the program's own words, unless it exits with `status`."""
    words = [str(word) for word in command]
    done = subprocess.run(
        words,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=timeout,
        check=False,
        **options,
    )
    assert done.returncode == status, (
        f"{' '.join(words)}\nexited with {done.returncode}, not {status}:\n{done.stderr[-4000:]}"
    )
    return done


def bitwright(*arguments, **options):
    return run(BUILD / "bitwright", *arguments, **options)


def bitwright_json(*arguments, **options):
    return json.loads(bitwright(*arguments, "--json", **options).stdout)


def quantize(source, out, *arguments):
    """Returns `out`."""
    bitwright("quantize", source, "-o", out, *arguments)
    return out


def record(out):
    return json.loads((out / "bitwright.json").read_text())


def pin_arguments(pins):
    """Turns {glob: type} into --pin options."""
    return [word for glob, codec in pins.items() for word in ("--pin", f"{glob}={codec}")]


def newer_llama(part):
    """A path in the newer llama.cpp, such as "templates"."""
    path = NEWER_LLAMA / part
    assert path.exists(), f"{path} is missing: run `make llama-newer`"
    return path


def llama_tool(name, *arguments, newer=False, **options):
    program = f"bin/llama-{name}"
    return run(newer_llama(program) if newer else ORACLES / program, *arguments, **options)


# A child's peak starts at its parent's, so a small process has to start it.
LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr)
unit = 1 if sys.platform == "darwin" else 1024
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit)
"""


def peak_of(*arguments):
    return int(run(sys.executable, "-c", LAUNCHER, BUILD / "bitwright", *arguments).stdout)


def least_memory(*call):
    message = bitwright(*call, "--memory", "1MB", status=2).stderr
    return int(re.search(r"needs (\d+)MB of memory", message)[1]) * 10**6
