"""Gives scikit-build-core's wheel the libraries that neither PyTorch nor the system brings."""

import argparse
import json
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

# From the installed torch. A second OpenMP runtime would have threads of its own.
FROM_TORCH = ["libtorch_cpu", "libc10", "libgomp", "libomp"]

# auditwheel counts on the system's, which may be older than our compiler's. Under their own names
# they serve LibTorch as well, so the program, which is a process of its own, has one C++ runtime.
CXX_RUNTIME = ["libstdc++.so.6", "libgcc_s.so.1"]

GLIBC = (2, 28)


def run(*words: str | Path) -> None:
    subprocess.run(words, check=True)


def tool(name: str, *words: str | Path) -> None:
    run(Path(sys.executable).with_name(name), *words)


def only(folder: Path) -> Path:
    [entry] = folder.iterdir()
    return entry


def binutil(environment: Path, name: str) -> Path:
    return environment / f"bin/{platform.machine()}-conda-linux-gnu-{name}"


def newest_glibc(readelf: Path, file: Path) -> tuple[int, ...]:
    listing = subprocess.check_output([readelf, "--version-info", "--wide", file], text=True)
    needs = listing.partition("Version needs section")[2]
    versions = re.findall(r"\bGLIBC_(\d+)\.(\d+)", needs)
    return max((tuple(map(int, version)) for version in versions), default=())


def finish_for_linux(tree: Path, environment: Path) -> str:
    """Returns the platform's tag, which auditwheel would take from the C++ runtime's age."""
    libraries = tree / "bitwright.libs"
    for name in CXX_RUNTIME:
        run(binutil(environment, "strip"), environment / "lib" / name, "-o", libraries / name)
    for file in [*libraries.iterdir(), *tree.glob("bitwright/bin/bitwright*")]:
        if newest_glibc(binutil(environment, "readelf"), file) > GLIBC:
            sys.exit(f"{file.name} needs a newer glibc than {GLIBC}")
    return f"manylinux_{GLIBC[0]}_{GLIBC[1]}_{platform.machine()}"


def add_licences(tree: Path, environment: Path, folder: Path) -> None:
    """Of each conda package that one of the wheel's libraries came from."""

    def stem(file: Path) -> str:
        return re.sub(r"-[0-9a-f]{8}$", "", file.name.partition(".")[0])

    bundled = {stem(file) for file in tree.rglob("lib*") if file.is_file()}
    for record in sorted(environment.glob("conda-meta/*.json")):
        package = json.loads(record.read_text(encoding="utf-8"))
        libraries = {
            stem(path) for path in map(Path, package["files"]) if path.parent.name == "lib"
        }
        if not libraries & bundled:
            continue
        own = folder / package["name"]
        own.mkdir(parents=True)
        (own / "PACKAGE").write_text(f"{package['fn']} of conda-forge: {package['license']}\n")
        texts = Path(package["extracted_package_dir"], "info/licenses")
        if texts.is_dir():
            shutil.copytree(texts, own, dirs_exist_ok=True)


def replace_line(file: Path, start: str, rest: str) -> None:
    pattern = re.compile(rf"(?:^{re.escape(start)}.*\n)+", re.MULTILINE)
    file.write_text(pattern.sub(f"{start}{rest}\n", file.read_text("utf-8"), count=1), "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("environment", type=Path, help="the one that it was built in")
    parser.add_argument("llama", type=Path, help="the source of the helper's llama.cpp")
    parser.add_argument("out", type=Path, help="a folder")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        repaired, unpacked = Path(name, "repaired"), Path(name, "unpacked")
        if sys.platform == "darwin":
            left_out = [f"--exclude={library}" for library in FROM_TORCH]
            tool("delocate-wheel", *left_out, "--wheel-dir", repaired, args.wheel)
        else:
            left_out = [f"--exclude={library}.so*" for library in FROM_TORCH]
            quickly = "--zip-compression-level=0"
            tool("auditwheel", "repair", *left_out, quickly, "--wheel-dir", repaired, args.wheel)
        tool("wheel", "unpack", only(repaired), "--dest", unpacked)
        tree = only(unpacked)
        [info] = tree.glob("*.dist-info")
        if sys.platform != "darwin":
            replace_line(info / "WHEEL", "Tag: py3-none-", finish_for_linux(tree, args.environment))
        add_licences(tree, args.environment, info / "licenses")
        (info / "licenses/llama.cpp-newer").mkdir()
        shutil.copy(args.llama / "LICENSE", info / "licenses/llama.cpp-newer")
        version = (tree / "bitwright/bin/torch-version").read_text()
        replace_line(info / "METADATA", "Requires-Dist: torch==", f"{version}.*")
        args.out.mkdir(parents=True, exist_ok=True)
        tool("wheel", "pack", tree, "--dest-dir", args.out)


if __name__ == "__main__":
    main()
