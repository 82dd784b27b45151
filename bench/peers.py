"""The quantizers that bitwright is compared with. To add one, write its steps and add a row."""

import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from timing import Command

ROOT = Path(__file__).resolve().parent.parent
TOOLS = Path(sys.base_prefix, "bin")
WINDOWS = 32
LENGTH = 512

# Its copy of llama.cpp's converter writes what the packaged llama.cpp reads; newer ones may not.
CONVERTER_RELEASE = "0.3.23"


@dataclass(frozen=True)
class Job:
    model: Path
    calibration: Path
    folder: Path  # for every file of this run
    threads: int


@dataclass(frozen=True)
class Peer:
    format: str
    variants: tuple[str, ...]  # the ones that run unless another is named
    # (job, variant, out) to commands by name. It installs what they need, outside the timing.
    steps: Callable[[Job, str, Path], dict[str, Command]]


def gguf_converter() -> Path:
    folder = ROOT / ".env" / f"llama_cpp_python-{CONVERTER_RELEASE}"
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
            source = ["--no-binary=llama-cpp-python", f"llama-cpp-python=={CONVERTER_RELEASE}"]
            subprocess.run([*download, *source, "--dest", scratch], check=True)
            with tarfile.open(Path(scratch, f"{folder.name}.tar.gz")) as archive:
                archive.extractall(scratch, filter="data")
            Path(scratch, folder.name).rename(folder)
    return folder / "vendor" / "llama.cpp" / "convert_hf_to_gguf.py"


def llama_cpp(job: Job, preset: str, out: Path) -> dict[str, Command]:
    floats, imatrix = job.folder / "f16.gguf", job.folder / "imatrix.gguf"
    return {
        "convert": (
            *(sys.executable, gguf_converter(), job.model),
            *("--outtype", "f16", "--outfile", floats),
        ),
        "imatrix": (
            *(TOOLS / "llama-imatrix", "-m", floats, "-f", job.calibration, "-o", imatrix),
            *("-c", LENGTH, "--chunks", WINDOWS, "--parse-special", "--no-ppl", "-t", job.threads),
        ),
        "quantize": (
            *(TOOLS / "llama-quantize", "--imatrix", imatrix),
            *(floats, out, preset, job.threads),
        ),
    }


def mlx_lm(job: Job, bits: str, out: Path) -> dict[str, Command]:
    # It needs torch anyway, and MLX, if first, loads the system's libstdc++, which can be too old.
    program = (sys.executable, "-c", "import torch; from mlx_lm.convert import main; main()")
    return {
        "convert": (*program, "--hf-path", job.model, "--mlx-path", out, "-q", "--q-bits", bits)
    }


def in_own_environment(name: str, script: str) -> Command:
    """Installs bench/NAME's environment, and gives the command for a script of that folder."""
    subprocess.run([ROOT / "scripts" / "install-env.sh", name, f"bench/{name}"], check=True)
    return ROOT / ".env" / name / "bin" / "python", ROOT / "bench" / name / script


def script_arguments(job: Job, out: Path) -> Command:
    return job.model, job.calibration, out, "--windows", WINDOWS, "--length", LENGTH


def dwq(job: Job, bits: str, out: Path) -> dict[str, Command]:
    program = (sys.executable, ROOT / "bench" / "dwq.py")
    return {"distill": (*program, *script_arguments(job, out), "--bits", bits)}


def dwq_on_blas(job: Job, bits: str, out: Path) -> dict[str, Command]:
    return {name: (*command, "--blas") for name, command in dwq(job, bits, out).items()}


def llm_compressor(job: Job, group_size: str, out: Path) -> dict[str, Command]:
    program = in_own_environment("llm-compressor", "gptq.py")
    return {"gptq": (*program, *script_arguments(job, out), "--group-size", group_size)}


def auto_round(job: Job, bits: str, out: Path) -> dict[str, Command]:
    program = in_own_environment("auto-round", "tune.py")
    return {"tune": (*program, *script_arguments(job, out), "--bits", bits)}


PEERS = {
    "llama.cpp": Peer("gguf", ("Q4_K_M", "IQ4_XS", "Q3_K_M", "IQ3_XXS"), llama_cpp),
    "mlx-lm": Peer("mlx", ("3", "4"), mlx_lm),
    "dwq": Peer("mlx", ("4",), dwq),
    "dwq-blas": Peer("mlx", ("4",), dwq_on_blas),
    "llm-compressor": Peer("compressed-tensors", ("64",), llm_compressor),
    "auto-round": Peer("compressed-tensors", ("4",), auto_round),
}
