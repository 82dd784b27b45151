"""Finds the program, and what it takes from this Python's packages."""

import importlib.util
import os
import re
import sys
from pathlib import Path

from ._errors import InstallError

BIN = Path(__file__).parent / "bin"
CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


def torch_libraries() -> list[Path]:
    """The folders of LibTorch and what it needs. Importing torch would take seconds."""
    wanted = (BIN / "torch-version").read_text()
    spec = importlib.util.find_spec("torch")
    folder = Path(spec.origin).parent if spec and spec.origin else None
    text = (folder / "version.py").read_text() if folder else ""
    found = re.search(r"""__version__ = ['"]((\d+\.\d+)[^'"]*)""", text)
    if not folder or not found or found[2] != wanted:
        present = f"{found[1]} is installed" if found else "there is none"
        raise InstallError(
            f"this bitwright needs torch {wanted}, and {present}; "
            f'run: pip install "torch=={wanted}.*"'
        )
    # conda's package has links here, and the libraries among those that they need.
    elsewhere = {file.resolve().parent for file in folder.glob("lib/libtorch_cpu.*")}
    # As in `import torch`, pip's CUDA libraries come before any toolkit on the caller's path.
    nvidia = importlib.util.find_spec("nvidia")
    roots = (nvidia and nvidia.submodule_search_locations) or []
    cuda = [lib for root in roots for lib in sorted(Path(root).glob("*/lib"))]
    return list(dict.fromkeys([folder / "lib", *elsewhere, *cuda]))


def find_program() -> tuple[Path, dict[str, str]]:
    """The program and its environment. BITWRIGHT_PROGRAM names another build than the wheel's."""
    environment = dict(os.environ)
    other = environment.get("BITWRIGHT_PROGRAM")
    program = Path(other).absolute() if other else BIN / "bitwright"
    if not (program.is_file() and os.access(program, os.X_OK)):
        raise InstallError(f"there is no program at {program}; install bitwright's wheel")
    if other:
        return program, environment

    search = "DYLD_LIBRARY_PATH" if sys.platform == "darwin" else "LD_LIBRARY_PATH"
    folders = [*map(str, torch_libraries()), environment.get(search, "")]
    environment[search] = os.pathsep.join(filter(None, folders))
    environment["BITWRIGHT_PYTHON"] = sys.executable
    # libcurl and OpenSSL would look for these files where the wheel was built.
    environment.setdefault("OPENSSL_CONF", os.devnull)
    if not any(map(environment.get, CERTIFICATE_VARIABLES)):
        import certifi

        environment["SSL_CERT_FILE"] = certifi.where()
    return program, environment
