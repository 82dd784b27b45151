"""The model card, as the Hub's own library and a CommonMark parser read it."""

import json
import shlex
import shutil

import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt
from programs import bitwright, bitwright_json, quantize
from test_cli import DATA_FREE, SHORT, refused

SOURCE_CARD = "---\nlicense: other\nlicense_name: 'acme: 1.0'\nlanguage:\n- en\n- 'no'\n---\n# A\n"
COMMIT = "5" * 40


def card_of(out):
    return ModelCard.load(out / "README.md")


def parsed(card):
    return MarkdownIt("commonmark").enable("table").parse(card.text)


def command_in(card):
    return shlex.split([block for block in parsed(card) if block.type == "fence"][-1].content)


@pytest.fixture
def source(tiny, tmp_path):
    return shutil.copytree(tiny(), tmp_path / "model")


@pytest.mark.parametrize(
    ("options", "library", "runs"),
    [
        (("--format", "gguf", "--bpw", "4,6"), "gguf", "llama-cli -m tiny-"),
        (("--format", "mlx", "--bpw", 5), "mlx", "mlx_lm.generate --model ."),
        (("--scheme", "W4A16"), "transformers", "vllm serve ."),
    ],
)
def test_a_card_has_what_the_hub_needs(tiny, tmp_path, options, library, runs):
    source = shutil.copytree(tiny(), tmp_path / "models--acme--tiny" / "snapshots" / COMMIT)
    (source / "README.md").write_text(SOURCE_CARD)
    (source / "LICENSE").write_text("Be kind.")
    out = tmp_path / "out"
    result = bitwright_json("quantize", source, "-o", out, *options, *SHORT)
    card = card_of(out)
    front = card.data.to_dict()
    assert "quantized" in front.pop("tags")
    assert front == {
        "base_model": "acme/tiny",
        "base_model_relation": "quantized",
        "license": "other",
        "license_name": "acme: 1.0",
        "language": ["en", "no"],
        "library_name": library,
    }
    for size in result.get("results", [result]):
        assert f"| {size['kl']:.4g} |" in card.text
    assert runs in card.text
    assert "256 tokens for statistics" in card.text
    assert "still fit" in card.text
    assert command_in(card)[:3] == ["bitwright", "quantize", f"acme/tiny@{COMMIT}"]
    assert str(tmp_path) not in card.content
    assert (out / "LICENSE").read_text() == "Be kind."
    assert bitwright("report", out, "--as", "card").stdout == (out / "README.md").read_text()


def test_the_cards_command_makes_the_same_files(source, tmp_path):
    options = ("--format", "mlx", "--size", "1MB", "--pin", "*.0.mlp.*=q6g64", "--seed", 3)
    first = quantize(source, tmp_path / "first", *options, "--no-keep-basis", *SHORT)
    bitwright(*command_in(card_of(first))[1:], cwd=tmp_path)
    for file in first.iterdir():
        assert (tmp_path / "out" / file.name).read_bytes() == file.read_bytes()


def test_a_card_promises_only_what_the_files_can_do(tiny_vision, tmp_path):
    source = shutil.copytree(tiny_vision("gemma3"), tmp_path / "model")
    (source / "README.md").write_text("---\npipeline_tag: image-text-to-text\n---\n")
    options = ("--format", "gguf", "--bits", 4)
    whole = card_of(quantize(source, tmp_path / "whole", *options))
    assert whole.data.pipeline_tag == "image-text-to-text"
    assert all(word in whole.text for word in ("--mmproj", "ollama"))
    cut = ("--vision", "strip", "--shard-size", "400KB")
    parts = card_of(quantize(source, tmp_path / "parts", *options, *cut))
    assert parts.data.pipeline_tag == "text-generation"
    assert not any(word in parts.text for word in ("--mmproj", "ollama"))


def test_a_local_model_has_a_base_only_if_one_is_given(source, tmp_path):
    done = bitwright("quantize", source, "-o", tmp_path / "none", *DATA_FREE)
    assert "--base-model" in done.stderr
    assert card_of(tmp_path / "none").data.base_model is None
    named = quantize(source, tmp_path / "named", *DATA_FREE, "--base-model", "acme/tiny")
    assert card_of(named).data.base_model == "acme/tiny"
    call = ("quantize", source, "-o", tmp_path / "out", *DATA_FREE, "--base-model")
    assert "OWNER/NAME" in refused(*call, "acme/tiny\nlicense: mit")


@pytest.mark.parametrize(
    ("name", "text", "licence"),
    [
        ("README.md", "\ufeff" + SOURCE_CARD.replace("\n", "\r\n"), "other"),
        ("README.md", SOURCE_CARD.replace("\n", "\r"), "other"),
        ("readme.MD", "\n\n" + SOURCE_CARD.replace("---", "--- "), "other"),
        ("README.md", "---\nlicense:\n- mit\n- gemma\n---\n", ["mit", "gemma"]),
        ("README.md", "# No front matter\n---\nlicense: mit\n---\n", None),
        ("README.md", "---\n---\n", None),
        ("README.md", "---\nlicense: [mit\n---\n", "unread"),
        ("README.md", "---\nlicense: mit\n", "unread"),
        ("README.md", "---\nlicense: " + "[" * 10_000 + "\n---\n", "unread"),
    ],
    ids=range(9),
)
def test_the_sources_card_as_people_save_it(source, tmp_path, name, text, licence):
    (source / name).write_bytes(text.encode())
    done = bitwright("quantize", source, "-o", tmp_path / "out", *DATA_FREE)
    assert ("no licence is known" in done.stderr) == (licence == "unread")
    assert card_of(tmp_path / "out").data.license == (None if licence == "unread" else licence)


@pytest.mark.parametrize(
    "name", ["<img src=x> *a* [b](c) | `d` &amp;", "it's $(x)\n```\n# e", "..mmproj-of-00002 模型"]
)
def test_names_stay_text(tiny, tmp_path, name):
    source = shutil.copytree(tiny(), tmp_path / name)
    (source / "README.md").write_text(f"---\nlicense_name: {json.dumps('---: ' + name)}\n---\n")
    out = quantize(source, tmp_path / "out", "--format", "gguf", "--bits", "4,8")
    card = card_of(out)
    assert card.data.license_name == "---: " + name
    inline = [part for block in parsed(card) for part in block.children or []]
    assert {part.type for part in inline} <= {"text", "code_inline"}
    assert [block.tag for block in parsed(card) if block.type == "heading_open"].count("h1") == 1
    shown = name.partition("\n")[0]
    assert inline[0].content.startswith(shown)
    assert command_in(card)[2].startswith("./" + shown)
    files = [file.name for file in out.glob("*.gguf")]
    assert len(files) == 2
    assert all(file[0].isalnum() and file.isascii() and "mmproj" not in file for file in files)
