"""The wheel of `make wheel`, in a virtual environment of its own, with no conda on the path."""

import json
import os
import re
import shutil
import struct
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

import peft
import pytest
from gguf_files import as_gguf
from huggingface_hub import snapshot_download
from programs import LAUNCHER, ORACLES, ROOT, bitwright, bitwright_json, run
from runtimes import llama_logits, mlx_logits, relative_error, transformers_logits
from test_text_input import WRITERS, random_rows
from tiny_models import token_ids
from transformers import AutoModelForCausalLM

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SYSTEM = "/usr/bin:/bin"
QUICK = ("--effort", "fast", "--tokens", 512, "--seq-len", 64)
AN_HOUR = 3600

# A GPU that the driver shows, and that nothing can compute on.
DRIVER = """
#include <stdlib.h>
int cuInit(unsigned flags) { return 0; }
int cuDeviceGetCount(int* count) { *count = 1; return 0; }
int cuDeviceGet(int* device, int index) { *device = 0; return 0; }
int cuDeviceGetAttribute(int* value, int which, int device) {
  *value = which == 75 ? atoi(getenv("MAJOR")) : 0;
  return 0;
}
"""


@dataclass
class Venv:
    folder: Path

    def environment(self, **more):
        kept = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("CONDA", "LD_", "PYTHON", "BITWRIGHT"))
        }
        return kept | {"PATH": f"{self.folder / 'bin'}:{SYSTEM}"} | more

    def run(self, name, *words, env=None, **options):
        options.setdefault("cwd", self.folder)
        return run(self.folder / "bin" / name, *words, env=self.environment(**env or {}), **options)


def make_venv(folder, *requirements):
    """uv links the 5 GB of PyTorch from its cache, where pip would unpack them each time."""
    python = shutil.which("python3", path=SYSTEM) or sys.executable
    run(ORACLES / "bin/uv", "venv", "--python", python, folder)
    run(ORACLES / "bin/uv", "pip", "install", "--python", folder, *requirements, timeout=AN_HOUR)
    return Venv(folder)


@pytest.fixture(scope="module")
def wheel():
    return max((ROOT / "dist").glob("bitwright-*.whl"), key=lambda file: file.stat().st_mtime)


@pytest.fixture(scope="module")
def venv(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("with a space") / "venv"
    yield make_venv(folder, wheel, "peft", "pip")
    shutil.rmtree(folder)


def test_it_is_small_typed_and_for_any_python(wheel):
    assert wheel.stat().st_size < 50e6
    assert re.fullmatch(r"bitwright-[\d.]+-py3-none-(manylinux_2_28|macosx)_\w+\.whl", wheel.name)
    names = zipfile.ZipFile(wheel).namelist()
    assert "bitwright/py.typed" in names
    assert any(re.search(r"licenses/libcurl/COPYING", name) for name in names)
    assert not [name for name in names if re.search(r"lib(torch|c10|g?omp|mpi|arrow)", name)]


@pytest.mark.parametrize(
    ("target", "logits"),
    [("gguf", llama_logits), ("mlx", mlx_logits), ("compressed-tensors", transformers_logits)],
)
def test_it_takes_a_hub_name_to_each_format(venv, tmp_path, target, logits):
    call = ("quantize", SMOL, "-o", tmp_path / "out", "--format", target, "--bits", 8, "--json")
    # The first also downloads, so that the wheel's own libcurl does.
    cache = {"HF_HUB_CACHE": str(venv.folder / "hub")}
    printed = json.loads(venv.run("bitwright", *call, env=cache).stdout)
    assert printed["parameters"] == 134_515_008
    ids = token_ids(32)
    truth = transformers_logits(
        snapshot_download(SMOL, allow_patterns=["*.json", "*.safetensors"]), ids
    )
    assert relative_error(logits(tmp_path / "out", ids), truth) < 0.1


def test_it_loses_what_the_conda_build_loses(venv, tiny, tmp_path):
    rows = [{"text": text} for text in random_rows(300, 80)]
    (tmp_path / "text").mkdir()
    for part, name in enumerate(["a.parquet", "a.csv", "a.json.gz"]):
        WRITERS[name](tmp_path / "text" / name, rows[part::3])
    call = ("quantize", tiny(), "--bits", 4, "--rounding", "gptq", *QUICK)
    call += ("--calibration", tmp_path / "text")
    ours = json.loads(venv.run("bitwright", *call, "-o", tmp_path / "a.gguf", "--json").stdout)
    theirs = bitwright_json(*call, "-o", tmp_path / "b.gguf")
    assert ours["source_perplexity"] == pytest.approx(theirs["source_perplexity"], rel=1e-4)
    assert ours["kl"] == pytest.approx(theirs["kl"], rel=0.07)


@pytest.mark.parametrize("model", ["tiny", pytest.param("real", marks=pytest.mark.slow)])
def test_a_fine_tuner_s_script_runs_as_the_docs_have_it(venv, tiny, tmp_path, monkeypatch, model):
    monkeypatch.chdir(tmp_path)
    if model == "tiny":  # a folder comes before the Hub's model of that name
        shutil.copytree(tiny(), SMOL)
    script = re.search(
        r"## After fine-tuning.*?```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S
    )[1]
    assert len(script.splitlines()) < 15
    lora = peft.LoraConfig(r=2, target_modules=["q_proj"], init_lora_weights="gaussian")
    peft.get_peft_model(AutoModelForCausalLM.from_pretrained(SMOL), lora).save_pretrained(
        tmp_path / "my-lora"
    )
    lines = (ROOT / "corpus/prose.txt").read_text().split("\n\n")
    chats = [
        [{"role": "user", "content": ask[:200]}, {"role": "assistant", "content": answer[:200]}]
        for ask, answer in zip(lines[:8], lines[8:], strict=False)
    ]
    (tmp_path / "chats.json").write_text(json.dumps(chats))
    printed = venv.run("python", "-c", script, cwd=tmp_path).stdout
    assert 0 < float(printed.split()[-1]) < 0.2


def test_its_libraries_are_its_own_torch_s_or_the_system_s(venv, tmp_path):
    (tmp_path / "libcudart.so.13").write_text("of another toolkit")
    machine = {"LD_DEBUG": "libs", "LD_LIBRARY_PATH": str(tmp_path)}
    traced = venv.run("bitwright", "--version", env=machine).stderr
    loaded = re.findall(r"calling init: (.+)", traced[traced.index("libtorch_cpu") :])
    assert not [path for path in loaded if path.startswith(str(ROOT))]
    [openmp] = [path for path in loaded if re.search(r"/libg?omp", path)]
    [runtime] = [path for path in loaded if "libstdc++" in path]
    assert "/torch/" in openmp
    assert "/bitwright.libs/" in runtime


def test_it_trusts_certifi_unless_told_otherwise(venv):
    show = "from bitwright._install import find_program as f; print(f()[1].get('SSL_CERT_FILE'))"
    none = dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"), "")
    assert "certifi" in venv.run("python", "-c", show, env=none).stdout
    assert not venv.run("python", "-c", show, env=none | {"CURL_CA_BUNDLE": "x"}).stdout.strip()


@pytest.mark.parametrize("version", ["2.1.0", "2.110.1+cu128"])
def test_another_torch_gets_one_line(venv, tmp_path, version):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").touch()
    (tmp_path / "torch/version.py").write_text(f"__version__ = '{version}'\n")
    said = venv.run("bitwright", "--help", env={"PYTHONPATH": str(tmp_path)}, status=2).stderr
    needs = venv.run(
        "python", "-c", "import importlib.metadata as m; print(*m.requires('bitwright'))"
    )
    [line] = said.splitlines()
    assert version in line
    assert f'pip install "{re.search(r"torch==\S+", needs.stdout)[0]}"' in line


def test_it_keeps_to_the_least_memory_that_it_names(venv, tiny, tmp_path):
    call = ("quantize", tiny(), "-o", tmp_path / "a.gguf", "--bpw", 5, *QUICK)
    said = venv.run("bitwright", *call, "--memory", "1MB", status=2).stderr
    least = int(re.search(r"needs (\d+)MB", said)[1])
    command = (venv.folder / "bin/bitwright", *call, "--memory", f"{least}MB")
    peak = int(run(sys.executable, "-c", LAUNCHER, *command, env=venv.environment()).stdout)
    assert peak <= least * 1e6


def test_it_refuses_to_run_as_several_ranks(venv):
    ranks = {"OMPI_COMM_WORLD_SIZE": "2"}
    assert "without MPI" in venv.run("bitwright", "--version", env=ranks, status=2).stderr


linux = pytest.mark.skipif(sys.platform != "linux", reason="there is no CUDA")


@linux
def test_its_kernels_are_for_turing_to_blackwell_and_later(wheel):
    """Each entry of a fat binary has its kind at 0, its sizes at 4 and 8, and its GPU at 28."""
    program = zipfile.ZipFile(wheel).read("bitwright/bin/bitwright")
    found = set()
    for header in re.finditer(rb"\x50\xed\x55\xba\x01\x00\x10\x00(.{8})", program, re.S):
        at, end = header.end(), header.end() + int.from_bytes(header[1], "little")
        while at < end:
            kind, head, size, gpu = struct.unpack_from("<HxxIQ12xI", program, at)
            found.add(("PTX" if kind == 1 else "sm", gpu))
            at += head + size
    assert found >= {("PTX", 75), *(("sm", gpu) for gpu in (75, 80, 90, 100, 120))}


@linux
@pytest.mark.parametrize(
    ("major", "cause"),
    [(0, "CUDA's driver|no driver"), (7, "is 7.0, and 7.5"), (9, r"is for CUDA 1\d\.\d, which")],
)
def test_a_gpu_that_cannot_be_used_leaves_the_work_to_the_cpu(venv, tiny, tmp_path, major, cause):
    """The last case gets as far as loading LibTorch's CUDA operators, and asking them."""
    machine = {"CUDA_VISIBLE_DEVICES": ""}
    if major:
        compiler = ROOT / ".env/build/bin/gcc"
        run(compiler, "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libcuda.so.1", input=DRIVER)
        machine = {"LD_LIBRARY_PATH": str(tmp_path), "MAJOR": str(major)}
    call = ("bitwright", "quantize", tiny(), "-o", tmp_path / "a.gguf", "--bpw", 5, *QUICK)
    assert re.search(cause, venv.run(*call, "--device", "cuda", env=machine, status=2).stderr)
    assert ("the GPU is not used" in venv.run(*call, env=machine).stderr) == bool(major)


def test_building_with_pip_says_so_if_there_is_no_conda_client(venv, tmp_path):
    for name in ("packaging", "scripts"):
        shutil.copytree(ROOT / name, tmp_path / name)
    for name in ("Makefile", "environment.yml", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    call = ("-m", "pip", "wheel", "--no-deps", tmp_path)
    done = venv.run("python", *call, env={"MAMBA_EXE": ""}, status=1)
    assert "Put micromamba, mamba or conda on PATH" in done.stdout + done.stderr


@pytest.mark.slow
def test_pip_installs_from_git(tiny, tmp_path):
    """Of what is committed."""
    venv = make_venv(tmp_path / "venv", "pip")
    call = ("-m", "pip", "install", f"git+{ROOT.as_uri()}")
    venv.run("python", *call, env={"PATH": os.environ["PATH"]}, timeout=AN_HOUR)
    venv.run("bitwright", "quantize", tiny(), "-o", tmp_path / "a.gguf", "--bits", 8)
    ids = token_ids()
    assert (
        relative_error(llama_logits(tmp_path / "a.gguf", ids), transformers_logits(tiny(), ids))
        < 0.1
    )


def test_its_helper_runs_an_architecture_that_conda_s_lacks(venv, tiny_case, tmp_path):
    source = as_gguf(tiny_case("laguna"))
    call = ("quantize", source, "-o", tmp_path / "a.gguf", "--bpw", 6, *QUICK, "--json")
    assert "name a newer llama.cpp" in bitwright(*call, status=2).stderr
    assert 0 < json.loads(venv.run("bitwright", *call).stdout)["kl"] < 0.1
