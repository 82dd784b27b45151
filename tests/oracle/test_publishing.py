"""Names, metadata, chat templates, honest labels, and sizes that are added later."""

import json
import math
import re
import shutil
from pathlib import Path

import gguf
import pytest
from programs import ROOT, bitwright, bitwright_json, quantize
from safetensors import safe_open
from servers import llama_server
from test_card import card_of, parsed
from test_cli import SHORT, refused
from test_ladder import tree
from tiny_models import edit_config
from transformers import AutoTokenizer

CARD = """---
license: apache-2.0
language: [en, 'no']
tags: [chat, {odd: 1}]
pipeline_tag: text-generation
base_model: [acme/base, /home/someone/checkpoint]
---
"""
NAMES = ("--name", "Tiny Chat", "--repo", "me/Tiny-GGUF", "--quantized-by", "me: <too>")
TEMPLATE = "{% for turn in messages %}<<{{ turn.content }}>>\n{% endfor %}"
CHAT = [{"role": "user", "content": "héllo"}]


def keys_of(file):
    return {key: field.contents() for key, field in gguf.GGUFReader(file).fields.items()}


def types_of(file):
    tensors = gguf.GGUFReader(file).tensors
    return {tensor.tensor_type.name for tensor in tensors if len(tensor.shape) > 1}


@pytest.fixture
def source(tiny, tmp_path):
    return shutil.copytree(tiny(), tmp_path / "model")


@pytest.fixture
def template(tmp_path):
    file = tmp_path / "new.jinja"
    file.write_text(TEMPLATE, encoding="utf-8-sig", newline="\r\n")
    return file


def test_names_reach_the_files_the_card_and_the_metadata(source, tmp_path):
    (source / "README.md").write_text(CARD)
    options = ("--like", "Q4_K_M,Q8_0", "--base-model", "acme/tiny", *NAMES, *SHORT)
    out = quantize(source, tmp_path / "out", *options)
    file = next(out.glob("Tiny_Chat-*bpw-Q8_0.gguf"))
    expected = {
        "name": "Tiny Chat",
        "quantized_by": "me: <too>",
        "repo_url": "https://huggingface.co/me/Tiny-GGUF",
        "license": "apache-2.0",
        "languages": ["en", "no"],
        "tags": ["chat", "text-generation"],
        "base_model.count": 2,
        "base_model.0.repo_url": "https://huggingface.co/acme/tiny",
        "base_model.1.repo_url": "https://huggingface.co/acme/base",
    }
    keys = keys_of(file)
    assert {key: keys[f"general.{key}"] for key in expected} == expected
    assert not any(b"someone" in data for data in tree(out).values())
    card = card_of(out)
    assert (card.data.quantized_by, card.data.base_model) == ("me: <too>", "acme/tiny")
    assert "ollama run hf.co/me/Tiny-GGUF:Q8_0" in card.text
    assert "llama-cli -hf me/Tiny-GGUF:Q8_0" in card.text
    assert [block.type for block in parsed(card)].count("table_open") == 1
    assert "| File | Size | KL | Top-1 | Memory to run |" in card.text
    cache = 2 * 2 * 512 * 2 * 64 * 2  # layers, keys and values, tokens, heads, width, bytes
    assert f"| {(file.stat().st_size + cache) / 1e6:.1f} MB |" in card.text


@pytest.mark.parametrize(
    "option", [("--repo", "me"), ("--name", "a\nb"), ("--quantized-by", "x" * 200)]
)
def test_a_name_that_is_none_is_refused(tiny, tmp_path, option):
    assert option[0] in refused("quantize", tiny(), "-o", tmp_path / "a.gguf", "--bits", 8, *option)


def test_a_configs_infinity_is_written_back(source, tmp_path):
    edit_config(source, time_step_limit=[0.0, math.inf])
    out = quantize(source, tmp_path / "out", "--format", "compressed-tensors", "--bits", 8)
    assert json.loads((out / "config.json").read_text())["time_step_limit"] == [0, math.inf]


@pytest.mark.parametrize("file", ["generation_config.json", "config.json"])
def test_llama_cpp_samples_as_the_author_does(source, tmp_path, file):
    settings = {"temperature": 0.55, "top_k": 17, "top_p": 0.85, "min_p": 0.02}
    (source / "generation_config.json").unlink()
    if file == "config.json":
        edit_config(source, repetition_penalty=1.25, **settings)
    else:
        (source / file).write_text(json.dumps(settings | {"repetition_penalty": 1.25}))
    with llama_server(quantize(source, tmp_path / "a.gguf", "--bits", 8)) as ask:
        used = ask("props")["default_generation_settings"]["params"]
    expected = settings | {"repeat_penalty": 1.25}
    assert {key: used[key] for key in expected} == pytest.approx(expected)


@pytest.mark.parametrize("width", [256, 576])
def test_a_tag_is_never_far_from_the_files_width(tiny, width):
    source = tiny(hidden_size=width, num_attention_heads=width // 32, num_key_value_heads=2)
    sizes = [
        *bitwright_json("plan", source, "--format", "gguf", "--bits", "2,3,4,5,6,8")["results"],
        *bitwright_json("plan", source, "--format", "gguf", "--bpw", "5,6,7,8,9,12", *SHORT)[
            "results"
        ],
    ]
    tagged = [size for size in sizes if "preset" in size]
    assert 8 <= len(tagged) < len(sizes)
    for size in tagged:
        assert abs(int(re.search(r"\d+", size["preset"])[0]) - size["nominal_bits"]) < 1.25
        if re.fullmatch(r"Q\d_[01]|IQ4_NL", size["preset"]):
            assert set(size["types"]) == {size["preset"]}


def test_a_preset_that_the_rows_rule_out_lends_no_name(tiny):
    source = tiny(hidden_size=96, intermediate_size=96, num_attention_heads=2)
    sizes = bitwright_json("plan", source, "--like", "IQ2_XXS,IQ3_XXS,Q3_K_M", *SHORT)["results"]
    assert all(re.match("I?Q[45]", size["preset"]) for size in sizes)


def test_a_preset_of_one_type_means_that_type_throughout(tiny, tmp_path):
    result = bitwright("quantize", tiny(), "-o", tmp_path, "--like", "F16,Q8_0,Q4_K_M,Q4_0", *SHORT)
    assert result.stderr.count("measure: done") == 1
    files = {file.stem.rpartition("-")[2]: file for file in tmp_path.glob("*.gguf")}
    assert len(types_of(files.pop("Q4_K_M"))) > 1
    assert {tag: types_of(file) for tag, file in files.items()} == {
        tag: {tag} for tag in ("F16", "Q8_0", "Q4_0")
    }
    assert (
        bitwright_json("plan", "--costs", tmp_path / "bitwright.json", "--bpw", 5)["predicted_kl"]
        > 0
    )


@pytest.mark.parametrize("goal", ["--like F16", "--format gguf --fit 1G", "--format mlx --bpw 17"])
def test_floats_need_no_calibration(tiny, tmp_path, goal):
    done = bitwright(
        "quantize", tiny(), "-o", tmp_path, *goal.split(), "--effort", "fast", "--json"
    )
    result = json.loads(done.stdout)
    assert "measure" not in done.stderr
    assert (result["nominal_bits"], result["tokens"]["statistics"]) == (16, 0)
    assert result["kl"] < 1e-6


@pytest.mark.parametrize("form", ["gguf", "mlx"])
def test_a_changed_basis_is_told_everywhere(tiny, tmp_path, form):
    for flags, changed in [((), False), (("--no-keep-basis",), True)]:
        out = tmp_path / str(changed)
        done = bitwright(
            "quantize", tiny(), "-o", out, "--format", form, "--bpw", 5, *SHORT, *flags
        )
        if form == "gguf":
            metadata = keys_of(next(out.glob("*.gguf")))
        else:
            metadata = safe_open(out / "model.safetensors", "pt").metadata()
        told = ["do not fit" in done.stdout, "do not fit" in card_of(out).text]
        assert [*told, "bitwright.keep_basis" in metadata] == [changed] * 3


def test_a_ruined_model_and_an_unchecked_one_say_so(tiny, tmp_path):
    goal = ("--format", "mlx", "--bits", "2,8")
    done = bitwright(
        "quantize",
        tiny(),
        "-o",
        tmp_path / "a",
        *goal,
        "--rounding",
        "search",
        "--check-text",
        ROOT / "LICENSE",
        *SHORT[:2],
    )
    small, large = sorted(folder.name for folder in (tmp_path / "a").glob("*bpw"))
    for text in (done.stdout, card_of(tmp_path / "a").text):
        assert f"{small}: ruined" in text
        assert large + ": ruined" not in text
        assert "unchecked" not in text
    result = bitwright_json("quantize", tiny(), "-o", tmp_path / "b c", *goal)
    assert [size["checked"] for size in result["results"]] == [False, False]
    assert f"bitwright eval {tiny()} '{tmp_path}/b c'" in result["cautions"][0]
    assert "unchecked" in card_of(tmp_path / "b c").text


def test_the_check_takes_its_own_text_and_shows_the_built_in_one_beside_it(tiny, tmp_path):
    out, text = tmp_path / "out", ROOT / "corpus" / "code.txt"
    goal = ("--format", "gguf", "--bpw", 5, *SHORT)
    result = bitwright_json("quantize", tiny(), "-o", out, *goal, "--check-text", text)
    same = ("eval", tiny(), out, "--tokens", result["tokens"]["check"], "--seq-len", 64)
    assert result["kl"] == pytest.approx(
        bitwright_json(*same, "--text", text)["results"][0]["kl"], rel=0.02
    )
    assert result["builtin"]["kl"] == pytest.approx(
        bitwright_json(*same)["results"][0]["kl"], rel=0.02
    )
    assert result["builtin"]["kl"] != result["kl"]
    assert all(words in card_of(out).text for words in ("code.txt", "KL on the built-in text"))


def rendered(model):
    if model.suffix != ".gguf":
        inline = json.loads((model / "tokenizer_config.json").read_text()).get("chat_template")
        assert inline in (None, TEMPLATE)
        return AutoTokenizer.from_pretrained(model).apply_chat_template(CHAT, tokenize=False)
    with llama_server(model, "--jinja") as ask:
        return ask("apply-template", messages=CHAT)["prompt"]


@pytest.mark.parametrize("had_one", [False, True])
@pytest.mark.parametrize(
    ("name", "goal", "models"),
    [
        ("a.gguf", "--bits 8", "."),
        ("a", "--format gguf --bits 4,8 --shard-size 300KB", "*-00001-of-*"),
        ("a", "--format mlx --bits 4,8", "*bpw"),
    ],
)
def test_a_template_is_replaced_before_or_after_rounding(
    source, tmp_path, template, had_one, name, goal, models
):
    settings = json.loads((source / "tokenizer_config.json").read_text())
    settings.pop("chat_template", None)
    (source / "chat_template.jinja").unlink(missing_ok=True)
    old = {"chat_template": "{{ messages[0].content }} of old"} if had_one else {}
    (source / "tokenizer_config.json").write_text(json.dumps(settings | old))
    before = tree(source)
    first = quantize(source, tmp_path / "first" / name, *goal.split(), "--chat-template", template)
    later = quantize(source, tmp_path / "later" / name, *goal.split())
    assert "round" not in bitwright("edit", later, "--chat-template", template).stderr
    assert tree(source) == before
    pairs = (
        [(first, later)]
        if models == "."
        else zip(*(sorted(out.glob(models)) for out in (first, later)), strict=True)
    )
    for made, edited in pairs:
        assert rendered(edited) == "<<héllo>>\n"
        if made.is_dir():
            assert tree(made).keys() == tree(edited).keys()
            assert rendered(made) == "<<héllo>>\n"
        else:
            assert keys_of(made) == keys_of(edited)
            assert made.read_bytes()[-100_000:] == edited.read_bytes()[-100_000:]
    assert "--chat-template new.jinja" in bitwright("report", later, "--as", "card").stdout
    quantize(source, later, *goal.replace("4,8", "3,5").split(), "--force")
    assert not set(later.glob("*-8.*bpw*"))


@pytest.mark.parametrize("data", [b"", b"plain words", TEMPLATE.encode("utf-16"), b"{{ caf\xe9 }}"])
def test_what_is_no_template_changes_nothing(tiny, tmp_path, data):
    out = quantize(tiny(), tmp_path / "out", "--format", "mlx", "--bits", 4)
    before = tree(out)
    (tmp_path / "bad.jinja").write_bytes(data)
    assert "bad.jinja" in refused("edit", out, "--chat-template", tmp_path / "bad.jinja")
    assert tree(out) == before


@pytest.mark.parametrize(("form", "first"), [("gguf", "4,6"), ("gguf", "6"), ("mlx", "4,6")])
def test_an_added_size_is_the_one_that_the_ladder_would_have_had(tiny, tmp_path, form, first):
    options = ("--format", form, *SHORT, "--seed", 3, *NAMES)
    whole = tree(quantize(tiny(), tmp_path / "whole", "--bpw", f"{first},5", *options))
    out = quantize(tiny(), tmp_path / "out", "--bpw", first, *options)
    (out / "notes.txt").write_text("mine")
    stamps = {path: path.stat().st_mtime_ns for path in out.rglob("*") if path.is_file()}
    sizes = bitwright_json("quantize", tiny(), "-o", out, "--bpw", 5, "--add")["results"]
    changed = {path.name for path, stamp in stamps.items() if path.stat().st_mtime_ns != stamp}
    assert changed == {"README.md", "bitwright.json"}
    assert [size["tokens"]["scoring"] for size in sizes if 4.5 < size["bpw"] <= 5] == [0]
    now = tree(out)
    weights = [name for name in whole if name.suffix in (".gguf", ".safetensors")]
    assert all(now[name] == whole[name] for name in weights)
    assert len(re.findall(r"^\| Tiny_Chat-", card_of(out).text, re.MULTILINE)) == len(weights)
    assert (
        "again, so it is left out"
        in bitwright("quantize", tiny(), "-o", out, "--bpw", 5, "--add").stderr
    )
    quantize(tiny(), out, "--format", "gguf", "--bits", 8, "--force")
    assert len(list(out.iterdir())) == 4


@pytest.mark.parametrize("form", ["gguf", "mlx"])
def test_a_deleted_size_is_forgotten_and_can_come_back(tiny, tmp_path, template, form):
    out = quantize(tiny(), tmp_path / "out", "--format", form, "--bits", "2,4,8")
    small, middle, large = sorted(path for path in out.glob("*bpw*") if path.suffix != ".json")
    assert "edit the folder" in refused("edit", large, "--chat-template", template)
    for size in (small, middle):
        (shutil.rmtree if size.is_dir() else Path.unlink)(size)
    quantize(tiny(), out, "--bits", 4, "--add", "--repo", "me/later")
    bitwright("edit", out, "--chat-template", template)
    assert middle.exists()
    assert [size.name in card_of(out).text for size in (small, middle, large)] == [
        False,
        True,
        True,
    ]
    assert "me/later" in card_of(out).text.partition("Making it again")[0]


def test_a_plan_made_without_prediction_layers_still_holds(tiny, tmp_path):
    source, plan = tiny("glm_moe_dsa", mtp=True), tmp_path / "plan.json"
    goal = ("plan", source, "--format", "gguf", "--bits", 4)
    stripped = bitwright_json(*goal, "--mtp", "strip", "-o", plan)["bytes"]
    assert bitwright_json("plan", source, "--plan", plan)["bytes"] == stripped
    assert bitwright_json(*goal)["bytes"] > stripped


def test_a_size_is_added_only_to_a_ladder_of_the_same_making(tiny, tmp_path):
    text = ("--calibration", ROOT / "corpus" / "prose.txt")
    ladder = quantize(
        tiny(), tmp_path / "ladder", "--format", "gguf", "--bpw", "4,6", *SHORT, *text
    )
    one = quantize(tiny(), tmp_path / "one", "--format", "mlx", "--bits", 4)
    namesake = shutil.copytree(tiny(seed=1), tmp_path / "retrained" / tiny().name)
    before = tree(tmp_path)
    for model, out, more, cause in [
        (tiny(), tmp_path / "absent", (), "bitwright.json"),
        (tiny(), one, (), "one model"),
        (tiny("qwen2"), ladder, text, "the ladder is of"),
        (namesake, ladder, text, "other weights"),
        (tiny(), ladder, (), "--calibration prose.txt"),
        (tiny(), ladder, (*text, "--format", "mlx"), "the ladder is in gguf"),
        (tiny(), ladder, (*text, "--force"), "give one"),
    ]:
        assert cause in refused("quantize", model, "-o", out, "--bpw", 5, "--add", *more)
    assert tree(tmp_path) == before
