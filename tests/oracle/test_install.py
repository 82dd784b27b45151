"""What is installed runs the main job with no build tree, and the example builds against it."""

import os
import shutil

import pytest
from programs import BUILD, ROOT, run
from runtimes import llama_logits, relative_error, transformers_logits
from tiny_models import token_ids

TOOLS = ROOT / ".env/build/bin"
BARE = {"PATH": "/usr/bin:/bin"}
AN_HOUR = 3600


def check_installed(prefix, source, folder, compiler):
    example = folder / "example"
    places = ("-S", prefix / "share/doc/bitwright/examples/shrink", "-B", example)
    tools = (f"-DCMAKE_CXX_COMPILER={compiler}", f"-DCMAKE_MAKE_PROGRAM={TOOLS / 'ninja'}")
    run(TOOLS / "cmake", *places, "-G", "Ninja", *tools, f"-DCMAKE_PREFIX_PATH={prefix}", env=BARE)
    run(TOOLS / "cmake", "--build", example, env=BARE)

    job = ("quantize", source, "-o", "program.gguf", "--size", "1.2MB", "--effort", "fast")
    run(prefix / "bin/bitwright", *job, cwd=folder, env=BARE)
    run(example / "shrink", source, "example.gguf", "1.2MB", cwd=folder, env=BARE)
    assert (folder / "example.gguf").read_bytes() == (folder / "program.gguf").read_bytes()
    logits = llama_logits(folder / "program.gguf", token_ids())
    assert relative_error(logits, transformers_logits(source, token_ids())) < 0.1
    refusal = run(example / "shrink", source, "small.gguf", "1KB", status=2, cwd=folder, env=BARE)
    assert refusal.stderr.startswith("refused: ")
    for file in ("bin/bitwright", "lib/libbitwright.so"):
        assert str(ROOT) not in run("ldd", prefix / file, env=BARE).stdout


@pytest.fixture
def clone(tmp_path):
    """Of what is committed."""
    run("git", "clone", ROOT.as_uri(), tmp_path / "clone")
    return tmp_path / "clone"


def make(folder, *arguments):
    plain = {name: value for name, value in os.environ.items() if name != "BITWRIGHT_BUILD"}
    run("make", "-C", folder, *arguments, env=plain, timeout=AN_HOUR)


def test_an_installed_build_can_be_moved(tiny, tmp_path):
    run(TOOLS / "cmake", "--install", BUILD, "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "another place")
    (prefix / "lib/bitwright").symlink_to(ROOT / ".env/build")  # as if by install-runtime.sh
    check_installed(prefix, tiny(), tmp_path, next(TOOLS.glob("*-g++")))


def test_the_library_leaves_its_host_s_allocator_threads_and_ranks_alone():
    def calls(file):
        return run(next(TOOLS.glob("*-gnu-nm")), "-DCu", BUILD / file).stdout

    for name in ("mallopt", "MPI_Init"):
        assert name in calls("bitwright")
    for name in ("mallopt", "MPI_", "at::set_num_threads"):
        assert name not in calls("libbitwright.so")


@pytest.mark.slow
def test_an_install_from_a_git_url(tiny, clone, tmp_path):
    make(clone, "install", f"PREFIX={tmp_path / 'prefix'}")
    shutil.rmtree(clone)
    check_installed(tmp_path / "prefix", tiny(), tmp_path, "/usr/bin/c++")


@pytest.mark.slow
def test_the_conda_package(tiny, clone, tmp_path):
    make(clone, "package")
    channel = (clone / "build-package").rename(tmp_path / "channel")
    shutil.rmtree(clone)
    channels = ("--override-channels", "-c", channel.as_uri(), "-c", "conda-forge")
    run(
        ROOT / "scripts/conda.sh", "create", "-y", "-p", tmp_path / "prefix", *channels, "bitwright"
    )
    check_installed(tmp_path / "prefix", tiny(), tmp_path, "/usr/bin/c++")
