"""Runs bitwright, its probes and llama.cpp's tools."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = (ROOT / os.environ.get("BITWRIGHT_BUILD", "build")).resolve()
ORACLES = Path(sys.base_prefix)
NEWER_LLAMA = ROOT / ".env" / "llama-newer"  # see newer_llama.sh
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
