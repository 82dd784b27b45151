"""What headers can tell is refused before any weight is downloaded."""

import shutil

import peft
import pytest
from programs import bitwright, quantize
from test_hub import MODEL, WEIGHTS, Hub
from transformers import AutoModelForCausalLM

FAULTS = {
    "a type": ("--bpw 5 --types Q4_KK", "q4_kk"),
    "a pin": ("--bpw 5 --pin nothing=Q8_0", "matches no matrix"),
    "a size": ("--size 10KB", "too small"),
    "a cap": ("--bpw 5 --memory 10MB", "--memory allows"),
    "text": ("--bpw 5 --calibration broken.jsonl", "broken.jsonl"),
    "no tokenizer": ("--bits 4", "tokenizer"),
}


@pytest.fixture
def hub(tiny):
    with Hub() as server:
        server.files = {file.name: file.read_bytes() for file in tiny().iterdir()}
        yield server


@pytest.fixture
def ask(hub, tmp_path):
    def call(*arguments, **options):
        env = {"HOME": tmp_path, "HF_ENDPOINT": hub.url}
        return bitwright(*arguments, env=env, cwd=tmp_path, **options)

    return call


@pytest.mark.parametrize(
    "command", [("quantize", "-o", "out"), ("plan",)], ids=["quantize", "plan"]
)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_call_downloads_only_headers(hub, ask, tmp_path, command, fault):
    options, cause = FAULTS[fault]
    (tmp_path / "broken.jsonl").write_text('{"text": "cut sho')
    if fault == "no tokenizer":
        del hub.files["tokenizer.json"]
    assert cause in ask(*command, MODEL, "--format", "gguf", *options.split(), status=2).stderr
    assert None not in hub.header_of(WEIGHTS, "Range")
    assert not list(tmp_path.glob(f".cache/**/{WEIGHTS}"))


def test_eval_of_another_model_downloads_only_headers(hub, ask, tiny, tmp_path):
    other = quantize(tiny(num_hidden_layers=1), tmp_path / "other.gguf", "--bits", 8)
    assert "other.gguf" in ask("eval", MODEL, other, status=2).stderr
    assert not list(tmp_path.glob(f".cache/**/{WEIGHTS}"))


@pytest.mark.parametrize(
    "address", ["https://huggingface.co/acme/tiny", "hf.co/acme/tiny/tree/main", "hf://acme/tiny/"]
)
def test_a_page_of_the_hub_names_its_model(ask, tmp_path, address):
    forecast = ask(
        "quantize", address, "-o", "out", "--format", "gguf", "--bits", 8, "--dry-run", "--json"
    )
    ask("quantize", address, "-o", "out", "--format", "gguf", "--bits", 8)
    (file,) = (tmp_path / "out").glob("tiny-*.gguf")
    assert f'"bytes": {file.stat().st_size},' in forecast.stdout
    assert 'base_model: "acme/tiny"' in (tmp_path / "out" / "README.md").read_text()


def test_an_adapter_is_merged_into_the_base_that_it_names(ask, tiny, tmp_path):
    config = peft.LoraConfig(target_modules=["v_proj"], init_lora_weights=False)
    adapted = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(tiny()), config)
    adapted.peft_config["default"].base_model_name_or_path = MODEL
    adapted.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    beside = shutil.copytree(tiny(), tmp_path / "beside")
    shutil.copytree(tmp_path / "adapter", beside, dirs_exist_ok=True)
    weights = {}
    for model in ("adapter", "beside", MODEL):
        ask("quantize", model, "-o", "out", "--format", "mlx", "--bits", 8, "--force")
        weights[model] = (tmp_path / "out" / WEIGHTS).read_bytes()
        assert not list((tmp_path / "out").glob("adapter*"))
    assert weights["adapter"] == weights["beside"] != weights[MODEL]
    config = tmp_path / "adapter" / "adapter_config.json"
    config.write_text(config.read_text().replace(MODEL, "/gone/base"))
    message = ask("quantize", "adapter", "-o", "a.gguf", "--bits", 8, status=2).stderr
    assert "base_model_name_or_path" in message
