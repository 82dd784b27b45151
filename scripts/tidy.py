"""Runs clang-tidy on the project's sources in parallel, skipping those that passed before."""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TOOLS = Path(sys.prefix, "bin")
PASSES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "bitwright", "tidy")
AS_ON_A_MAC = ROOT / "scripts/as_on_a_mac.h"
INCLUDE = re.compile(rb'^\s*#\s*include\s*["<](.+?)[">]', re.MULTILINE)
DIAGNOSTIC_START = re.compile(r"^(?=\S+:\d+:\d+: (?:error|warning): )", re.MULTILINE)
ABSOLUTE_PATH = re.compile(r"^/\S+(?=:\d+:\d+: )", re.MULTILINE)

# Highway would otherwise include each kernel's source once for every SIMD target.
EXTRA_FLAGS = ["-DHWY_COMPILE_ONLY_STATIC"]


@dataclass(frozen=True)
class Unit:
    """One source file, as the build compiles it."""

    source: Path
    compiler: Path
    flags: tuple[str, ...]
    precompiled: Path | None  # the header that the build precompiles for it


def parse_unit(entry: dict[str, str]) -> Unit:
    compiler, *rest = shlex.split(entry["command"])
    flags, precompiled = [], None
    words = iter(rest)
    for word in words:
        if word == "-include":
            precompiled = Path(next(words))
        elif word in ("-o", "-c", "-x"):
            next(words)
        else:
            flags.append(word)
    return Unit(Path(entry["file"]).resolve(), Path(compiler), tuple(flags), precompiled)


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, input="", stderr=subprocess.STDOUT, text=True)


@functools.cache
def system_flags(compiler: Path) -> list[str]:
    """Gives clang libc++, and the other headers that `compiler` finds but for its intrinsics."""
    listing = output_of(compiler, "-x", "c++", "-E", "-v", "-")
    search_list = listing.split("<...> search starts here:")[1].split("End of search list.")[0]
    folders = [Path(line.strip()) for line in search_list.strip().splitlines()]
    others = [x for x in folders if not (x / "stdarg.h").exists() and "c++" not in x.parts]
    after = [f"-idirafter{folder}" for folder in others]
    libcxx = f"-isystem{TOOLS.parent / 'include/c++/v1'}"
    return ["--no-default-config", "-nostdlibinc", libcxx, *after, f"-include{AS_ON_A_MAC}"]


def clang_flags(unit: Unit) -> list[str]:
    return [*unit.flags, *system_flags(unit.compiler), *EXTRA_FLAGS]


@functools.cache
def toolchain_digest(compiler: Path) -> bytes:
    """Of all that is the same for every file: tools, settings, and the libraries' versions."""
    packages = sorted(path.name for path in compiler.parents[1].glob("conda-meta/*.json"))
    version = re.findall(r"version (\S+)", output_of(TOOLS / "clang-tidy", "--version"))
    settings = [path.read_text() for path in (ROOT / ".clang-tidy", AS_ON_A_MAC, Path(__file__))]
    return hashlib.sha256(json.dumps([packages, version, settings]).encode()).digest()


def project_files(unit: Unit) -> list[Path]:
    """The source and every header of ours that it can reach, under any preprocessor condition."""
    folders = [Path(flag[2:]) for flag in unit.flags if flag.startswith("-I")]
    files = [unit.source, *([unit.precompiled] if unit.precompiled else [])]
    for file in files:
        for name in INCLUDE.findall(file.read_bytes()):
            places = (folder / name.decode() for folder in (file.parent, *folders))
            header = next((place.resolve() for place in places if place.is_file()), None)
            if header and header not in files:
                files.append(header)
    return files


def pass_marker(unit: Unit, build: Path) -> Path:
    """A file that exists if these very inputs have passed, in this clone or any other."""
    parts = [" ".join([str(unit.source), *unit.flags]).encode()]
    parts += [file.read_bytes() for file in project_files(unit)]
    text = b"\0".join(parts).replace(bytes(build), b"BUILD").replace(bytes(ROOT), b"ROOT")
    return PASSES / hashlib.sha256(toolchain_digest(unit.compiler) + text).hexdigest()


def precompile(units: list[Unit], folder: Path) -> dict[Path | None, list[str]]:
    """Clang cannot read GCC's precompiled headers, so make its own. Returns flags by header."""
    flags: dict[Path | None, list[str]] = {None: []}
    # A header's users may define more macros than it was compiled with, but not fewer.
    for unit in sorted(units, key=lambda unit: len(unit.flags)):
        if unit.precompiled not in flags:
            out = str(folder / f"{len(flags)}.pch")
            options = ["-w", "-fpch-instantiate-templates", "-xc++-header", str(unit.precompiled)]
            subprocess.run([TOOLS / "clang++", *clang_flags(unit), *options, "-o", out], check=True)
            flags[unit.precompiled] = ["-include-pch", out]
    return flags


def tidy(unit: Unit, precompiled: list[str], marker: Path) -> list[str]:
    """Returns the findings, none for a pass."""
    options = ["--quiet", f"--config-file={ROOT / '.clang-tidy'}", str(unit.source)]
    command = [str(TOOLS / "clang-tidy"), *options, "--", *clang_flags(unit), *precompiled]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode == 0:
        marker.touch()
        return []
    # Headers are reached through links in the build tree.
    report = ABSOLUTE_PATH.sub(lambda m: os.path.relpath(Path(m[0]).resolve()), done.stdout)
    findings = [finding for finding in DIAGNOSTIC_START.split(report) if finding]
    return findings or [f"{unit.source}: clang-tidy exited with {done.returncode}\n{done.stderr}"]


def select_units(build: Path, files: list[Path]) -> list[Unit]:
    """Those that are or include one of `files`; with none, all but the generated ones."""
    entries = json.loads((build / "compile_commands.json").read_text())
    units = [unit for unit in map(parse_unit, entries) if not unit.source.is_relative_to(build)]
    if not files:
        return units
    wanted = {file.resolve() for file in files}
    reached = {unit: wanted.intersection(project_files(unit)) for unit in units}
    if missing := wanted.difference(*reached.values()):
        sys.exit(f"not part of the build in {build}: {', '.join(map(str, sorted(missing)))}")
    return [unit for unit in units if reached[unit]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="sources or headers; all by default")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="a configured tree")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    args = parser.parse_args()

    build = args.build.resolve()
    markers = {unit: pass_marker(unit, build) for unit in select_units(build, args.files)}
    todo = [unit for unit, marker in markers.items() if not marker.exists()]
    print(f"clang-tidy: {len(todo)} files to check, {len(markers) - len(todo)} cached", flush=True)
    PASSES.mkdir(parents=True, exist_ok=True)
    seen: set[str] = set()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(args.jobs) as pool:
        flags = precompile(todo, Path(folder))
        for findings in pool.map(lambda u: tidy(u, flags[u.precompiled], markers[u]), todo):
            for finding in findings:
                if finding not in seen:
                    print(finding, end="", flush=True)
                seen.add(finding)
    print(f"clang-tidy: {len(seen)} findings")
    return 1 if seen else 0


if __name__ == "__main__":
    sys.exit(main())
