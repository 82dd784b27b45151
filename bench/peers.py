"""The quantizers that bitwright is compared with. To add one, write its steps and add a row."""

import functools
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from timing import Command

ROOT = Path(__file__).resolve().parent.parent
LLAMA = ROOT / ".env" / "llama-native"
WINDOWS = 32
LENGTH = 512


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


@functools.cache
def native_llama() -> Path:
    """Builds llama.cpp for this CPU, and gives the folder of its programs."""
    subprocess.run([ROOT / "bench" / "native_llama.sh"], check=True)
    return LLAMA / "bin"


def convert(job: Job, out: Path) -> Command:
    converter = native_llama().with_name("source") / "convert_hf_to_gguf.py"
    return sys.executable, converter, job.model, "--outtype", "bf16", "--outfile", out


def imatrix(job: Job, floats: Path, out: Path) -> Command:
    return (
        *(native_llama() / "llama-imatrix", "-m", floats, "-f", job.calibration, "-o", out),
        *("-c", LENGTH, "--chunks", WINDOWS, "--parse-special", "--no-ppl", "-t", job.threads),
    )


def quantize(job: Job, floats: Path, preset: str, out: Path, flags: Command) -> Command:
    return native_llama() / "llama-quantize", *flags, floats, out, preset, job.threads


def llama_cpp(job: Job, preset: str, out: Path) -> dict[str, Command]:
    floats, importances = job.folder / "bf16.gguf", job.folder / "imatrix.gguf"
    return {
        "convert": convert(job, floats),
        "imatrix": imatrix(job, floats, importances),
        "quantize": quantize(job, floats, preset, out, ("--imatrix", importances)),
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


def auto_scheme(job: Job, bits: str, out: Path) -> dict[str, Command]:
    program = in_own_environment("auto-round", "auto_scheme.py")
    # AutoRound's converter needs a newer gguf than has been released.
    source = native_llama().with_name("source")
    converter = ("env", f"LLAMA_CPP_ROOT={source}", f"PYTHONPATH={source / 'gguf-py'}")
    return {"mix": (*converter, *program, *script_arguments(job, out), "--bits", bits)}


PEERS = {
    "llama.cpp": Peer("gguf", ("Q4_K_M", "IQ4_XS", "Q3_K_M", "IQ3_XXS"), llama_cpp),
    "mlx-lm": Peer("mlx", ("3", "4"), mlx_lm),
    "dwq": Peer("mlx", ("4",), dwq),
    "dwq-blas": Peer("mlx", ("4",), dwq_on_blas),
    "llm-compressor": Peer("compressed-tensors", ("64",), llm_compressor),
    "auto-round": Peer("compressed-tensors", ("4",), auto_round),
    "auto-scheme": Peer("gguf", (), auto_scheme),
}
