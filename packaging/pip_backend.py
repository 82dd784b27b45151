"""What `pip install` of a clone or a git URL calls. It leaves the work to `make wheel`."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from scikit_build_core.build import build_sdist

__all__ = ["build_sdist", "build_wheel"]


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, str] | None = None,
    metadata_directory: str | None = None,
) -> str:
    """`pip install -C torch=2.12` builds for another minor version of PyTorch."""
    if not shutil.which("make"):
        sys.exit("Building bitwright takes make and a conda client, and there is no make.")
    version = (config_settings or {}).get("torch")
    # pip's isolation would hide the packages of the environments that make installs.
    plain = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    with tempfile.TemporaryDirectory() as folder:
        words = ["make", "wheel", f"DIST={folder}", *([f"TORCH_VERSION={version}"] * bool(version))]
        if subprocess.run(words, env=plain, check=False).returncode != 0:
            sys.exit("`make wheel` failed, for the reason above.")
        [wheel] = Path(folder).glob("*.whl")
        shutil.copy(wheel, wheel_directory)
    return wheel.name
