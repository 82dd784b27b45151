"""--force replaces what bitwright wrote and what it now writes, and never touches anything else."""

import json
import random
import shutil
import subprocess
import time

import pytest
from programs import BUILD, bitwright, bitwright_json, quantize, run
from test_cli import DATA_FREE, SHORT, refused
from test_ladder import tree
from test_resume import start

GGUF = ("--format", "gguf", "--bits")
MLX = ("--format", "mlx", "--bits")


@pytest.fixture
def clone(tiny, tmp_path):
    """A git repository with notes, a card of its owner's, and two other models."""
    folder = tmp_path / "clone"
    quantize(tiny("qwen2"), folder / "other.gguf", "--bits", 8)
    shutil.copytree(tiny("qwen2"), folder / "older")
    (folder / "notes.txt").write_text("Mine, all mine.")
    (folder / "README.md").write_text("---\nlicense: mit\n---\n# My models\n")
    author = ("-c", "user.name=test", "-c", "user.email=test@localhost")
    for words in (["init"], ["add", "notes.txt", "README.md"], [*author, "commit", "-m", "Start"]):
        run("git", *words, cwd=folder)
    return folder


def without_card(files):
    return {name: data for name, data in files.items() if str(name) != "README.md"}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((*GGUF, "3,4"), (*GGUF, 8)),
        ((*MLX, 4, "--shard-size", "300KB"), (*MLX, 8)),
        ((*MLX, "3,4"), (*GGUF, 4)),
        ((*MLX, 4), (*MLX, "4,8")),
    ],
)
def test_force_leaves_the_owners_files_and_nothing_of_the_last_run(
    tiny, tmp_path, clone, first, second
):
    own = tree(clone)
    assert "--force" in refused("quantize", tiny(), "-o", clone, *first)
    quantize(tiny(), clone, *first, "--force")
    done = bitwright("quantize", tiny(), "-o", ".", *second, "--force", cwd=clone)
    assert "kept ./README.md" in done.stderr
    now, fresh = tree(clone), tree(quantize(tiny(), tmp_path / "fresh", *second))
    assert now.keys() == own.keys() | fresh.keys()
    expected = without_card(fresh) | own
    assert all(now[name] == expected[name] for name in now if str(name) != "bitwright.json")
    assert all(any(folder.iterdir()) for folder in clone.glob("*bpw"))


def test_twenty_kills_lose_nothing_of_a_clone(tiny, tmp_path, clone):
    own, goals = tree(clone), [(*MLX, 4, "--shard-size", "300KB"), (*MLX, 8), (*GGUF, "4,8")]
    began = time.monotonic()
    quantize(tiny(), clone, *goals[0], "--force")
    seconds, draws = time.monotonic() - began, random.Random(2)
    for turn in range(20):
        with start("quantize", tiny(), "-o", clone, *draws.choice(goals), "--force") as process:
            if turn % 2:
                time.sleep(seconds * draws.random())
            else:  # as near to the moves as this can get
                while process.poll() is None and not any(tmp_path.glob(".bitwright-*/merge.json")):
                    pass
            process.kill()
        assert own.items() <= tree(clone).items()
        assert (clone / "bitwright.json").exists()
    quantize(tiny(), clone, *goals[1], "--force")
    assert (
        tree(clone).keys()
        == own.keys() | tree(quantize(tiny(), tmp_path / "new", *goals[1])).keys()
    )
    run("git", "fsck", "--strict", cwd=clone)


def test_a_move_that_was_cut_short_is_finished_by_the_next_run(tiny, tmp_path):
    out = quantize(tiny(), tmp_path / "out", *MLX, 4)
    new = quantize(tiny(), tmp_path / "new", *MLX, 8, "--shard-size", "300KB")
    expected, old_weights = tree(new), (out / "model.safetensors").stat().st_size
    with start("quantize", tiny(), "-o", out, "--format", "mlx", "--bpw", 5, "--force") as process:
        assert any("expect about" in line for line in process.stderr)
        process.kill()
    (scratch,) = tmp_path.glob(".bitwright-*")
    shutil.rmtree(scratch / "new")
    new.rename(scratch / "new")
    first = min((scratch / "new").glob("model-*"))
    first.rename(out / first.name)
    (scratch / "merge.json").write_text(json.dumps({"model.safetensors": old_weights}))
    refused("quantize", tiny(), "-o", out, *DATA_FREE)
    assert tree(out) == expected
    assert not scratch.exists()


@pytest.mark.parametrize("edited", [False, True])
def test_a_card_is_replaced_only_while_it_is_unedited(tiny, tmp_path, edited):
    card = quantize(tiny(), tmp_path / "out", *GGUF, 4) / "README.md"
    text = card.read_text().replace("# ", "# My ", int(edited))
    card.write_text(text, newline="\r\n")
    quantize(tiny(), card.parent, *GGUF, 8, "--force")
    assert (card.read_text() == text) == edited
    assert ("Q8_0.gguf" in card.read_text()) != edited


@pytest.mark.parametrize(
    "name", ["model-00001-of-00002.safetensors", "adapter_config.json", "chat_template.json"]
)
def test_company_that_would_confuse_a_loader_is_refused_before_any_work(tiny, tmp_path, name):
    (tmp_path / name).write_text("mine")
    message = refused("quantize", tiny(), "-o", tmp_path, "--format", "mlx", "--bpw", 5, "--force")
    assert name in message
    assert "layer" not in message
    assert tree(tmp_path).keys() == {(tmp_path / name).relative_to(tmp_path)}


def test_a_record_cannot_claim_what_is_not_as_bitwright_wrote_it(tiny, tmp_path, clone):
    quantize(tiny(), clone, *GGUF, 4, "--force")
    (ours,) = clone.glob("*bpw*.gguf")
    ours.write_text("the owner's own, under that name")
    (tmp_path / "outside.txt").write_text("mine")
    (clone / "link").symlink_to(tmp_path)
    record = json.loads((clone / "bitwright.json").read_text())
    claims = [".git/HEAD", "../outside.txt", "link/outside.txt", str(tmp_path / "outside.txt")]
    record["files"] |= {name: (clone / name).stat().st_size for name in claims}
    (clone / "bitwright.json").write_text(json.dumps(record))
    quantize(tiny(), clone, *GGUF, 8, "--force")
    assert ours.exists()
    assert all((clone / name).exists() for name in claims)


@pytest.mark.parametrize("goal", [(*GGUF, "3,4"), (*MLX, 4, "--shard-size", "300KB")])
def test_the_files_of_a_record_with_no_list_are_known_by_their_names(tiny, tmp_path, goal):
    out = quantize(tiny(), tmp_path / "out", *goal)
    record = json.loads((out / "bitwright.json").read_text())
    del record["files"]
    (out / "bitwright.json").write_text(json.dumps(record))
    (out / "mine.gguf").write_text("mine")
    quantize(tiny(), out, *MLX, 8, "--force")
    names = {path.name for path in quantize(tiny(), tmp_path / "new", *MLX, 8).iterdir()}
    assert {path.name for path in out.iterdir()} == names | {"mine.gguf"}


def test_a_record_with_no_list_claims_no_template(tiny, tmp_path):
    out = quantize(tiny(), tmp_path / "out", *MLX, 4)
    record = json.loads((out / "bitwright.json").read_text())
    del record["files"]
    (out / "bitwright.json").write_text(json.dumps(record))
    (out / "added_tokens.json").write_text("{}")
    assert "added_tokens.json" in refused("quantize", tiny(), "-o", out, *MLX, 8, "--force")


def test_a_file_beside_a_gguf_needs_force_too(tiny, tiny_vision, tmp_path):
    out, record = tmp_path / "a.gguf", tmp_path / "a.bitwright.json"
    record.write_text("mine")
    assert record.name in refused("quantize", tiny(), "-o", out, "--bits", 8)
    assert record.read_text() == "mine"
    quantize(tiny_vision("gemma3"), out, "--bits", 8, "--force")
    assert (tmp_path / "mmproj-a.gguf").exists()
    quantize(tiny(), out, "--bits", 8, "--force")
    assert set(tmp_path.iterdir()) == {out, record}


def test_calibration_text_may_live_in_out(tiny, clone):
    goal = ("--format", "gguf", "--bpw", 6, *SHORT, "--calibration", clone / "notes.txt")
    assert bitwright_json("quantize", tiny(), "-o", clone, *goal, "--force")["kl"] > 0
    assert (clone / "notes.txt").read_text() == "Mine, all mine."
    assert bitwright_json("inspect", clone)["architecture"] == "llama"


def test_a_run_needs_no_standard_streams(tiny, tmp_path):
    out = tmp_path / "a.gguf"
    run(
        "sh",
        "-c",
        '"$@" <&- >&- 2>&-',
        "sh",
        BUILD / "bitwright",
        "quantize",
        tiny(),
        "-o",
        out,
        "--bits",
        8,
    )
    assert out.read_bytes() == quantize(tiny(), tmp_path / "b.gguf", "--bits", 8).read_bytes()


def test_a_reader_that_leaves_early_is_no_error(tiny):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([BUILD / "bitwright", "inspect", tiny()], **pipes) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.parametrize("name", ["caf\udce9.gguf", "caf\udce9"])
def test_names_need_not_be_utf8(tiny, tmp_path, name):
    source = shutil.copytree(tiny(), tmp_path / "mod\udce8le")
    call = ("quantize", source, "-o", tmp_path / name, "--format", "gguf", "--bpw", 6, *SHORT)
    size = bitwright_json(*call)["bytes"]
    assert bitwright_json(*call, "--force")["bytes"] == size
    assert bitwright_json("inspect", tmp_path / name)["bytes"] == size
    assert bitwright_json("report", tmp_path / name, "--as", "card")
