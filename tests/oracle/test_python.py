"""The Python package, on the build tree's program. test_wheel.py has it as it is installed."""

import contextlib
import json
import os
import pty
import re
import shutil
import signal
import subprocess
import sys
import termios

import bitwright as bw
import datasets
import peft
import programs
import pytest
import torch
from bitwright._text import files_of
from jupyter_client.manager import start_new_kernel
from programs import BUILD, ROOT, bitwright_json
from runtimes import assert_close, llama_logits, mlx_logits
from test_adapters import CASES, IDS, adapt, logits_of
from test_resume import ROUNDING, contents, wait_for
from test_text_input import TOOLS, random_rows, write_lines
from transformers import (
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoProcessor,
    AutoTokenizer,
)

QUICK = {"effort": "fast", "tokens": 256, "seq_len": 64, "progress": False}
FLOATS = {"format": "gguf", "like": "F32", "progress": False}

# Nothing that the program could guess from its markers.
TEMPLATE = (
    "{% for tool in tools or [] %}TOOL {{ tool.function.name }};{% endfor %}"
    "{% for turn in messages %}[{{ turn.role | upper }}]{{ turn.content }}"
    "{% for call in turn.tool_calls %}({{ call.function.arguments.city }}){% endfor %}"
    "{% if turn.role == 'robot' %}{{ raise_exception('no robots') }}{% endif %}{% endfor %}"
)


@pytest.fixture(autouse=True)
def program(monkeypatch):
    monkeypatch.setenv("BITWRIGHT_PROGRAM", str(BUILD / "bitwright"))
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))


def chats(count=80):
    texts = iter(random_rows(2 * count, 60))
    return [
        [{"role": role, "content": next(texts)} for role in ("user", "assistant")]
        for _ in range(count)
    ]


@pytest.mark.parametrize(
    ("command", "keywords"),
    [("quantize", bw.QuantizeOptions), ("plan", bw.QuantizeOptions), ("eval", bw.EvalOptions)],
)
def test_each_option_is_a_keyword(command, keywords):
    listed = re.findall(
        r"^ +(?:-\w, +)?--([a-z-]+)", programs.bitwright(command, "--help").stdout, re.M
    )
    options = {name.replace("-", "_") for name in listed} - {"help", "json", "progress", "out"}
    assert options == keywords.__optional_keys__ - ({"add"} if command == "plan" else set())


def test_a_call_writes_what_the_command_writes(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pins = {"*.0.mlp.*": "Q8_0", "lm_head": "Q6_K"}
    result = bw.quantize(
        tiny(), "-a/m.gguf", size=1.3e6, pin=pins, keep_basis=False, name="--x, y", **QUICK
    )
    words = ("--size", "1.3MB", "--effort", "fast", "--tokens", 256, "--seq-len", 64)
    words += (*programs.pin_arguments(pins), "--no-keep-basis", "--name=--x, y")
    printed = bitwright_json("quantize", tiny(), "-o", "b/m.gguf", *words)
    assert result.path.read_bytes() == (tmp_path / "b/m.gguf").read_bytes()
    assert (result.bytes, result.kl, result.top1) == (
        result.path.stat().st_size,
        printed["kl"],
        printed["top1"],
    )
    assert result.plan["model.layers.0.mlp.up_proj.weight"] == "Q8_0"
    assert sorted(result.files) == sorted((tmp_path / "-a").iterdir())

    [again] = bw.evaluate(tiny(), result, tokens=256, seq_len=64, progress=False)
    assert (again.path, again.bytes) == (result.path, result.bytes)
    assert again.kl == pytest.approx(result.kl, rel=0.3)
    stored = {tensor.name: tensor.type for tensor in bw.inspect(result).tensors}
    assert stored["blk.0.ffn_up.weight"] == "Q8_0"
    assert bw.report(result, "html", "page.html") == (tmp_path / "page.html").read_text()
    assert bw.report(result, "fidelity") == bitwright_json("report", "b/m.gguf", "--as", "fidelity")
    (tmp_path / "t.jinja").write_text(TEMPLATE)
    bw.edit(result, chat_template="t.jinja")
    assert TEMPLATE.encode() in result.path.read_bytes()


@pytest.mark.parametrize("target", ["gguf", "mlx"])
def test_a_ladder_has_a_result_for_each_size(tiny, tmp_path, target):
    ladder = bw.quantize(tiny(), tmp_path / "out", format=target, bits=[4, 8], progress=False)
    assert set(ladder.files) == {file for file in ladder.path.rglob("*") if file.is_file()}
    assert ladder.bytes == sum(size.bytes for size in ladder.sizes)
    for size in ladder.sizes:
        weights = [file for file in size.files if file.suffix in (".gguf", ".safetensors")]
        assert sum(file.stat().st_size for file in weights) == size.bytes == bw.inspect(size).bytes


def test_a_plan_is_saved_and_used(tiny, tmp_path):
    plan = bw.plan(tiny(), tmp_path / "p.json", format="mlx", bpw=5, **QUICK)
    costs = {"costs": tmp_path / "p.costs.json", "progress": False}
    assert bw.plan(**costs).curve[0]["predicted_kl"] > plan.predicted_kl
    assert [round(size.bpw) for size in bw.plan(bpw=[4, 6], **costs).sizes] == [4, 6]
    options = {"plan": tmp_path / "p.json", "rounding": "nearest", "progress": False}
    assert bw.quantize(tiny(), tmp_path / "out", dry_run=True, **options).bytes == plan.bytes
    assert bw.quantize(tiny(), tmp_path / "out", **options).plan == plan.tensors


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"size": "1KB"}, "smallest"),
        ({"bpw": "many"}, "--bpw"),
        ({"bpw": 5, "effort": "slow"}, "standard or fast"),
        ({"bpw": 5, "name": ""}, "name is empty"),
        ({"bpw": 5, "calibration": []}, "is empty"),
        ({"bpw": 5, "calibration": [__file__]}, "pathlib.Path"),
        ({"bpw": 5, "calibration": chats(1)[0]}, "is one turn"),
        ({"bpw": 5, "calibration": [1, 2]}, "not text"),
        ({"bpw": 5, "calibration": {"a": [], "b": []}}, "give one split"),
        ({"bpw": 5, "calibration": [{"input_ids": [1]}]}, '"input_ids"'),
        ({"bpw": 5, "tools": TOOLS}, "only to chats"),
        ({"bpw": 5, "tokenizer": object()}, "goes with a loaded model"),
    ],
)
def test_a_wrong_call_names_its_cause_and_leaves_nothing(tiny, tmp_path, options, cause):
    with pytest.raises(bw.InputError, match=cause):
        bw.quantize(tiny(), tmp_path / "out.gguf", progress=False, **options)
    assert not list(tmp_path.iterdir())


def test_each_other_failure_has_its_type(tiny, tmp_path, monkeypatch):
    with pytest.raises(TypeError, match="did you mean seq_len"):
        bw.plan(tiny(), seqlen=4)
    with pytest.raises(bw.RunError, match="no plan"):
        bw.plan(tiny(), format="mlx", max_kl=1e-9, types="q2g64", **QUICK)
    with pytest.warns(bw.BitwrightWarning, match="no vision tower") as heard:
        bw.quantize(tiny(), tmp_path / "a.gguf", vision="strip", **FLOATS)
    assert heard[0].filename == __file__

    crash = tmp_path / "crash"
    monkeypatch.setenv("BITWRIGHT_PROGRAM", str(crash))
    with pytest.raises(bw.InstallError, match="no program"):
        bw.inspect(tiny())
    crash.write_text("#!/bin/sh\necho last words >&2\nkill -TERM $$\n")
    crash.chmod(0o755)
    with pytest.raises(bw.RunError, match=r"signal 15.*\nlast words"):
        bw.inspect(tiny())


@pytest.mark.parametrize(
    "case", ["all-linear", "tied-embedding", "saved", "tied-saved-head", "biases", "listed-experts"]
)
def test_a_loaded_peft_model_is_quantized_as_it_computes(tiny, tmp_path, case):
    family, options, settings = CASES[case]
    source = tiny(family, **options)
    model = adapt(source, tmp_path / "unused", **settings)
    model.get_base_model().model.norm.weight.data *= 1.5  # which no file has
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    truth = logits_of(model)
    result = bw.quantize(
        model, tmp_path / "m.gguf", tokenizer=AutoTokenizer.from_pretrained(source), **FLOATS
    )
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert {path.name for path in tmp_path.iterdir()} == {"unused", "m.gguf", "m.bitwright.json"}
    assert_close(llama_logits(result.path, IDS), truth, 5e-3)


def attach_in_transformers(model):
    model.add_adapter(peft.LoraConfig(target_modules=["v_proj"], init_lora_weights=False))
    return model


def wrapped(model):
    config = peft.LoraConfig(target_modules=["v_proj"], init_lora_weights=False)
    return peft.get_peft_model(model, config, adapter_name="mine")


def after(method):
    def change(model):
        model = wrapped(model)
        return getattr(model.base_model, method)() or model

    return change


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model,
        attach_in_transformers,
        wrapped,
        *map(after, ["merge_adapter", "disable_adapter_layers", "merge_and_unload"]),
    ],
    ids=["plain", "transformers", "named", "merged", "disabled", "unloaded"],
)
def test_an_adapter_counts_once_if_it_is_in_use(tiny, tmp_path, change):
    torch.manual_seed(0)
    model = change(AutoModelForCausalLM.from_pretrained(tiny(), dtype=torch.float32)).eval()
    tokenizer = AutoTokenizer.from_pretrained(tiny())
    result = bw.quantize(model, tmp_path / "m.gguf", tokenizer=tokenizer, **FLOATS)
    assert_close(llama_logits(result.path, IDS), logits_of(model), 5e-3)


def test_under_qlora_the_base_comes_from_its_files(tiny, tmp_path):
    model = adapt(tiny(), tmp_path / "unused")
    truth = logits_of(model)
    model.get_base_model().is_quantized = True
    model.get_base_model().lm_head.weight.data.zero_()
    result = bw.quantize(
        model, tmp_path / "m.gguf", tokenizer=AutoTokenizer.from_pretrained(tiny()), **FLOATS
    )
    assert_close(llama_logits(result.path, IDS), truth, 5e-3)


@pytest.mark.parametrize("qlora", [False, True])
def test_what_training_changed_beside_the_weights_is_written(tiny, tmp_path, qlora):
    base = AutoModelForCausalLM.from_pretrained(tiny(), dtype=torch.float32)
    base.resize_token_embeddings(544, mean_resizing=False)
    model = wrapped(base).eval()
    base.is_quantized = qlora
    base.config.eos_token_id = 1
    base.generation_config.eos_token_id = [1, 2]
    base.generation_config.temperature = 0.6  # which transformers would not save without do_sample
    tokenizer = AutoTokenizer.from_pretrained(tiny())
    tokenizer.pad_token = tokenizer.eos_token
    tokenizer("a b c", truncation=True, max_length=8, padding="max_length")
    options = {"format": "mlx", "bits": 16, "dtype": "float16", "progress": False}
    out = bw.quantize(model, tmp_path / "out", tokenizer=tokenizer, **options).path
    files = {file.stem: json.loads(file.read_text()) for file in out.glob("*.json")}
    assert files["generation_config"]["eos_token_id"] == [1, 2]
    assert files["config"]["vocab_size"] == 544
    assert (files["tokenizer"]["truncation"], files["tokenizer"]["padding"]) == (None, None)
    assert tokenizer.backend_tokenizer.truncation
    assert_close(mlx_logits(out, IDS), logits_of(model), 0.03)


def test_a_loaded_vision_model_keeps_its_processor(tiny_vision, tmp_path):
    source = tiny_vision("qwen3_5")
    model = AutoModelForImageTextToText.from_pretrained(source)
    with pytest.raises(bw.InputError, match="pass its processor"):
        bw.quantize(
            model, tmp_path / "a", tokenizer=AutoTokenizer.from_pretrained(source), **FLOATS
        )
    loaded = bw.quantize(
        model, tmp_path / "a", tokenizer=AutoProcessor.from_pretrained(source), **FLOATS
    )
    named = bw.quantize(source, tmp_path / "b", **FLOATS)
    towers = [bw.inspect(next(x.path.glob("mmproj-*"))).tensors for x in (loaded, named)]
    assert towers[0] == towers[1]


def test_a_model_that_cannot_be_saved_as_it_computes_is_refused(tiny, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(tiny())
    two = wrapped(AutoModelForCausalLM.from_pretrained(tiny()))
    two.add_adapter("other", peft.LoraConfig(target_modules=["v_proj"]))
    two.base_model.set_adapter(["mine", "other"])
    plain = AutoModelForCausalLM.from_pretrained(tiny())
    prompted = peft.get_peft_model(
        plain, peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    )
    scaled = wrapped(AutoModelForCausalLM.from_pretrained(tiny()))
    scaled.get_base_model().model.layers[0].self_attn.v_proj.set_scale("mine", 0.3)
    half = adapt(tiny(), tmp_path / "half", modules_to_save=["lm_head"])
    half.merge_adapter()
    dora = adapt(tiny(), tmp_path / "dora", use_dora=True)
    for model, given, cause in [
        (scaled, tokenizer, "rescaled"),
        (half, tokenizer, "half merged"),
        (dora, tokenizer, "only LoRA"),
        (two, tokenizer, "several adapters"),
        (prompted, tokenizer, "only LoRA"),
        (plain, None, "needs its tokenizer"),
        (torch.nn.Linear(2, 2), tokenizer, "not Linear"),
    ]:
        with pytest.raises(bw.InputError, match=cause):
            bw.quantize(model, tmp_path / "m.gguf", tokenizer=given, **FLOATS)
    assert {path.name for path in tmp_path.iterdir()} == {"half", "dora"}


def test_text_is_the_same_in_every_container(tiny, tmp_path):
    texts = random_rows(200, 80)
    write_lines(tmp_path / "a.jsonl", texts)
    table = datasets.Dataset.from_dict({"text": texts, "id": range(200)})
    kinds = [
        tmp_path / "a.jsonl",
        [tmp_path / "a.jsonl"],
        texts,
        iter(texts),
        table,
        table.to_pandas(),
    ]
    kinds += [
        table.to_iterable_dataset(),
        datasets.DatasetDict(train=table, test=table.select([0])),
    ]
    out = tmp_path / "out.gguf"
    [expected, *others] = (
        bw.quantize(tiny(), out, bits=4, rounding="gptq", calibration=kind, force=True, **QUICK).kl
        for kind in kinds
    )
    assert others == [expected] * len(others)
    assert bw.quantize(tiny(), out, bits=4, rounding="gptq", force=True, **QUICK).kl != expected


def rendered(tiny, folder, rows, tools=None, **options):
    tokenizer = AutoTokenizer.from_pretrained(tiny(), chat_template=TEMPLATE)
    [file] = files_of("calibration", rows, folder, options, tools, lambda: tokenizer)
    return [json.loads(line) for line in file.read_text().splitlines()]


def test_each_shape_of_chat_goes_through_the_template(tiny, tmp_path):
    ask, answer = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Ho"}
    call = {"function": {"name": "city", "arguments": '{"city": "Leeds"}'}}
    calling = {"role": "assistant", "content": None, "tool_calls": [call]}
    plain = "[USER]Hi[ASSISTANT]Ho"
    for rows, options, expected in [
        ([[ask, answer]], {}, [plain]),
        ([[ask, answer]], {"tools": TOOLS}, ["TOOL city;TOOL word;" + plain]),
        ([{"messages": [ask, answer], "tools": json.dumps(TOOLS[:1])}], {}, ["TOOL city;" + plain]),
        ([{"prompt": [ask], "completion": [answer], "system": "Eh"}], {}, ["[SYSTEM]Eh" + plain]),
        ([{"Instruction": "Hi", "input": "", "output": "Ho"}], {}, [plain]),
        ([{"prompt": [ask], "response": "Ho"}], {}, [plain]),
        ([[{"from": "human", "content": "Hi"}, {"role": "model", "parts": ["Ho"]}]], {}, [plain]),
        (
            [[ask | {"content": [{"type": "image"}, {"type": "text", "text": "Hi"}]}, answer]],
            {},
            [plain],
        ),
        ([[ask, calling | {"tool_calls": json.dumps([call])}]], {}, ["[USER]Hi[ASSISTANT](Leeds)"]),
        (
            [
                [
                    {"from": "function_call", "value": json.dumps(call["function"])},
                    {"from": "observation", "value": "Ho"},
                ]
            ],
            {},
            ["[ASSISTANT](Leeds)[TOOL]Ho"],
        ),
        ([{"own": [ask, answer]}], {"column": "own"}, [plain]),
        (
            [{"conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Ho"}]}],
            {},
            [plain],
        ),
        (
            datasets.Dataset.from_list([{"messages": [ask, answer]}, {"messages": [ask, calling]}]),
            {},
            [plain, "[USER]Hi[ASSISTANT](Leeds)"],
        ),
    ]:
        assert [
            row["rendered_chat"] for row in rendered(tiny, tmp_path, rows, **options)
        ] == expected
    assert call["function"]["arguments"] == '{"city": "Leeds"}'
    with pytest.raises(bw.InputError, match=r"calibration\[1\]: no robots"):
        rendered(tiny, tmp_path, [[ask], [{"role": "robot", "content": ""}]])
    with pytest.raises(bw.InputError, match=r"no content, only \['words'\]"):
        rendered(tiny, tmp_path, [[{"role": "user", "words": "Hi"}]])


def test_a_template_in_the_processor_s_file_is_found(tiny, tmp_path):
    source = shutil.copytree(tiny(), tmp_path / "source")
    settings = json.loads((source / "tokenizer_config.json").read_text())
    (source / "tokenizer_config.json").write_text(json.dumps(settings | {"chat_template": None}))
    (source / "chat_template.jinja").unlink(missing_ok=True)
    (source / "chat_template.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    with pytest.raises(bw.InputError, match="no robots"):
        bw.plan(source, format="mlx", calibration=[[{"role": "robot", "content": "Hi"}]], **QUICK)


def test_a_large_data_set_is_sampled_from_end_to_end(tiny, tmp_path):
    rows = rendered(tiny, tmp_path, [str(i) for i in range(200_000)])
    assert len(set(rows)) == len(rows) == 20_000
    assert sum(map(int, rows)) / len(rows) == pytest.approx(100_000, rel=0.02)


def test_the_program_gets_the_very_tokens_of_the_template(tiny, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(tiny(), chat_template=TEMPLATE + " \n")
    [file] = files_of("text", chats(1), tmp_path, {}, TOOLS, lambda: tokenizer)
    ids = json.loads(programs.run(BUILD / "text_probe", "eval", tiny(), file, 4096, 4096).stdout)
    assert ids == tokenizer.apply_chat_template(chats(1)[0], TOOLS, return_dict=False)


def test_chats_take_the_template_that_the_output_gets(tiny, tmp_path):
    (tmp_path / "t.jinja").write_text(TEMPLATE)
    tokenizer = AutoTokenizer.from_pretrained(tiny(), chat_template=TEMPLATE)
    rows = [
        {"rendered_chat": tokenizer.apply_chat_template(chat, tokenize=False)} for chat in chats()
    ]
    adapt(tiny(), tmp_path / "both").save_pretrained(tmp_path / "adapter")

    def kl(text, **options):
        options |= {"bits": 4, "rounding": "gptq", "calibration": text, "force": True}
        return bw.quantize(tmp_path / "adapter", tmp_path / "m.gguf", **options, **QUICK).kl

    assert kl(chats(), chat_template=tmp_path / "t.jinja") == kl(rows) != kl(chats())


def script(source, out, loaded=False):
    model = f"{str(source)!r}"
    if loaded:
        load = f"from_pretrained({model})"
        model = f"T.AutoModelForCausalLM.{load}, tokenizer=T.AutoTokenizer.{load}"
    return (
        "import bitwright" + ", transformers as T" * loaded + "\n"
        f"bitwright.quantize({model}, out={str(out)!r}, format='gguf', bpw=5, effort='fast')"
    )


def start_python(code, **options):
    return subprocess.Popen(
        [sys.executable, "-c", code],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **options,
    )


def test_ctrl_c_stops_a_loaded_model_s_run_and_the_same_call_goes_on(tiny, tmp_path, capsys):
    source = tiny("llama", num_hidden_layers=6)
    code = script(source, tmp_path / "out", loaded=True)
    with start_python(code, stderr=subprocess.PIPE, text=True) as python:
        wait_for(python, tmp_path, ROUNDING)
        python.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in python.communicate()[1]
    assert len(list(tmp_path.iterdir())) == 1  # the saved work, and no copy of the model
    exec(code)
    assert "resuming the rounding" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    exec(script(source, tmp_path / "whole", loaded=True))
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")


def test_the_program_ends_with_the_python_that_started_it(tiny, tmp_path):
    call = (BUILD / "bitwright", "quantize", tiny(), "-o", tmp_path / "a.gguf", "--bpw", "5")
    with subprocess.Popen([*call, "--progress", "json"], stderr=subprocess.PIPE) as child:
        assert json.loads(child.stderr.readline())["event"] == "note"
        child.stderr.close()
        assert child.wait() == -signal.SIGHUP
    assert not (tmp_path / "a.gguf").exists()


def test_a_terminal_shows_a_bar_for_each_stage(tiny, tmp_path):
    reader, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    shown = b""
    with start_python(script(tiny(), tmp_path / "out"), stderr=terminal) as python:
        os.close(terminal)
        with contextlib.suppress(OSError):  # how Linux ends a terminal's text
            while more := os.read(reader, 4096):
                shown += more
    os.close(reader)
    assert python.returncode == 0
    for stage in ("run", "measure", "round", "check"):
        assert re.search(rf"\r{stage}: 100%.*2/2", shown.decode())


def test_a_notebook_shows_widgets_and_can_interrupt(tiny, tmp_path):
    code = script(tiny("llama", num_hidden_layers=6), tmp_path / "out")
    kernel, client = start_new_kernel()
    shown = []

    def interrupt_once_rounding(message):
        shown.append(message["content"].get("data", {}))
        if str(shown[-1].get("text/plain")).startswith("round:"):
            wait_for(kernel.provisioner.process, tmp_path, ROUNDING)
            kernel.interrupt_kernel()

    try:
        first = client.execute_interactive(code, output_hook=interrupt_once_rounding)["content"]
        said = []
        second = client.execute_interactive(code, output_hook=said.append)["content"]
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
    assert (first.get("ename"), second["status"]) == ("KeyboardInterrupt", "ok")
    assert any("application/vnd.jupyter.widget-view+json" in data for data in shown)
    assert "resuming the rounding" in str(said)
