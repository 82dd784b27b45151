"""How a tower is counted, where its file goes, and what is refused."""

import json
import shutil

import pytest
import torch
from gguf import GGUFReader
from programs import bitwright, bitwright_json, quantize
from runtimes import assert_close, llama_tokens, load_transformers, our_logits, transformers_logits
from safetensors.torch import load_file, save_file
from tiny_models import edit_config
from tiny_vision import rename_token
from transformers import AutoModelForImageTextToText, AutoTokenizer

SHORT = ("--effort", "fast", "--tokens", 128, "--seq-len", 64)


def refused(*arguments):
    return bitwright(*arguments, status=2).stderr


def edit_text_config(folder, **changes):
    text = json.loads((folder / "config.json").read_text())["text_config"]
    edit_config(folder, text_config=text | changes)


@pytest.fixture
def copy_of(tiny_vision, tmp_path):
    return lambda name: shutil.copytree(tiny_vision(name), tmp_path / "source")


@pytest.mark.parametrize("form", ["gguf", "mlx", "compressed-tensors"])
def test_a_size_covers_the_tower_and_bits_a_weight_do_not(tiny_vision, tmp_path, form):
    source, out = tiny_vision("qwen3_5"), tmp_path / "out"
    result = bitwright_json("quantize", source, "-o", out, "--format", form, "--bpw", 7, *SHORT)
    files = [*out.glob("*.gguf"), *out.glob("*.safetensors")]
    assert result["bytes"] == sum(file.stat().st_size for file in files)
    decoder = result["bytes"] - result["vision_bytes"]
    assert 6.9 < result["bpw"] == 8 * decoder / result["parameters"] <= 7
    tensors = load_file(source / "model.safetensors")
    tower = sum(tensor.numel() for name, tensor in tensors.items() if ".visual." in name)
    assert result["parameters"] == sum(tensor.numel() for tensor in tensors.values()) - tower
    assert result["vision_bytes"] >= 2 * tower
    (seen,) = bitwright_json("eval", source, out, "--tokens", 64)["results"]
    assert seen["bpw"] == result["bpw"]

    again = ("plan", source, "--costs", out / "bitwright.json", "--size", result["bytes"])
    assert 0.99 * result["bytes"] < bitwright_json(*again)["bytes"] <= result["bytes"]
    smaller_tower = bitwright_json(*again, "--vision", "int8")
    assert smaller_tower["vision_bytes"] < result["vision_bytes"]
    assert smaller_tower["bpw"] > result["bpw"]


def test_a_projector_beside_the_file_is_not_replaced_unasked(tiny_vision, tmp_path):
    projector = tmp_path / "mmproj-out.gguf"
    projector.write_text("mine")
    call = ("quantize", tiny_vision("idefics3"), "-o", tmp_path / "out.gguf", "--bits", 8)
    assert "mmproj-out.gguf" in refused(*call)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]
    bitwright(*call, "--force")
    assert projector.read_bytes().startswith(b"GGUF")


def test_a_tower_with_no_processor_can_only_be_stripped_for_gguf(copy_of, tmp_path):
    source = copy_of("idefics3")
    (source / "preprocessor_config.json").unlink()
    call = ("quantize", source, "-o", tmp_path / "out.gguf", "--bits", 8)
    assert "preprocessor_config.json" in refused(*call)
    bitwright(*call, "--vision", "strip")


@pytest.mark.parametrize("form", ["gguf", "mlx"])
def test_a_damaged_tower_is_named_and_nothing_is_written(copy_of, tmp_path, form):
    source, name = copy_of("qwen3_vl"), "model.visual.blocks.1.attn.qkv.weight"
    tensors = {key: t.clone() for key, t in load_file(source / "model.safetensors").items()}
    tensors[name][3, 5] = torch.nan
    save_file(tensors, source / "model.safetensors")
    assert name in refused("quantize", source, "-o", tmp_path / "o", "--format", form, "--bits", 8)
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize(
    ("name", "changes", "options", "cause"),
    [
        ("gemma3", {"query_pre_attn_scalar": 100}, ["gguf"], "query_pre_attn_scalar"),
        ("gemma3", {"final_logit_softcapping": 30.0}, ["mlx"], "final_logit_softcapping"),
        ("gemma3", {"layer_types": ["full_attention", "sliding_attention"]}, ["mlx"], "n-th"),
        ("idefics3", {}, ["mlx", "--runtime", "mlx-lm"], "--vision strip"),
        ("qwen3_5", {}, ["mlx", "--runtime", "mlx-vlm", "--vision", "strip"], "vision tower"),
        ("qwen3_5", {}, ["mlx", "--vision", "half"], "keep or int8 or strip"),
    ],
)
def test_what_a_runtime_would_run_wrongly_is_refused(copy_of, name, changes, options, cause):
    source = copy_of(name)
    edit_text_config(source, **changes)
    assert cause in refused("plan", source, "--bits", 8, "--format", *options)


@pytest.mark.parametrize("form", ["gguf", "mlx"])
def test_a_tower_s_activation_that_a_runtime_would_ignore_is_refused(copy_of, form):
    source = copy_of("muse_glimmer")
    edit_config(source, projector_hidden_act="silu")
    assert "projector_hidden_act" in refused("plan", source, "--bits", 8, "--format", form)


def test_a_model_that_only_hears_gets_no_empty_projector(copy_of):
    source = copy_of("gemma4_unified")
    tensors = load_file(source / "model.safetensors")
    kept = {name: tensor.clone() for name, tensor in tensors.items() if "vision" not in name}
    save_file(kept, source / "model.safetensors")
    edit_config(source, vision_config=None)
    assert "--vision strip" in refused("plan", source, "--bits", 8, "--format", "gguf")


@pytest.mark.usefixtures("experts_in_float32")
@pytest.mark.parametrize("width", [128, 256])
def test_transformers_reads_a_square_stack_of_experts_upright(tiny_vision, tmp_path, width):
    source = tiny_vision("qwen3_vl_moe", moe_intermediate_size=width)
    options, ids = ("--format", "compressed-tensors", "--bits", 8), list(range(3, 40))
    assert_close(our_logits(source, ids), transformers_logits(source, ids), 2e-4)
    result = bitwright_json("quantize", source, "-o", tmp_path / "out", *options)
    assert any("so does --vision strip" in warning for warning in result["warnings"])
    ours = our_logits(source, ids, tmp_path / "out")
    assert_close(transformers_logits(tmp_path / "out", ids), ours, 2e-3)
    assert "square" in refused("plan", source, *options, "--runtime", "vllm")


def test_suppressed_tokens_reach_llama_cpp(copy_of, tmp_path):
    source = copy_of("gemma4_unified")
    (source / "generation_config.json").write_text(json.dumps({"suppress_tokens": [9, 5, 70000]}))
    out = quantize(source, tmp_path / "out.gguf", "--bits", 8)
    field = GGUFReader(out).fields["tokenizer.ggml.suppress_tokens"]
    assert (field.types[-1].name, field.contents()) == ("INT32", [9, 5])


def test_added_runs_of_spaces_are_spaces_in_llama_cpp(copy_of, tmp_path):
    source = copy_of("gemma3")
    rename_token(source, 511, "\u2581\u2581", special=False)
    out = quantize(source, tmp_path / "out.gguf", "--bits", 8)
    assert 511 in llama_tokens(out, "a  b")
    assert GGUFReader(out).fields["tokenizer.ggml.tokens"].contents(511) == "  "


def test_gemma_4_gets_its_bos_whatever_its_tokenizer_adds(copy_of, tmp_path):
    source = copy_of("gemma4-experts")
    rename_token(source, 511, "<|turn>")
    file = source / "tokenizer.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"post_processor": None}))
    out = quantize(source, tmp_path / "out.gguf", "--bits", 8)
    assert GGUFReader(out).fields["tokenizer.ggml.add_bos_token"].contents()


@pytest.mark.parametrize("place", ["chat_template.json", "tokenizer-compat/chat_template.jinja"])
def test_a_processor_s_chat_template_reaches_the_tokenizer(copy_of, tmp_path, place):
    source = copy_of("mistral3")
    settings = json.loads((source / "tokenizer_config.json").read_text())
    template = settings.pop("chat_template")
    (source / "tokenizer_config.json").write_text(json.dumps(settings))
    file = source / place
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps({"chat_template": template}) if file.suffix == ".json" else template)
    fields = GGUFReader(quantize(source, tmp_path / "out.gguf", "--bits", 8)).fields
    assert fields["tokenizer.chat_template"].contents() == template
    out = quantize(source, tmp_path / "out", "--format", "mlx", "--bits", 8, "--vision", "strip")
    assert AutoTokenizer.from_pretrained(out).chat_template == template


def test_a_tower_s_groups_stay_whole_on_each_rank(tiny_vision):
    options = ("--format", "compressed-tensors", "--bits", 8, "--vision", "int8")
    source = tiny_vision("qwen3_vl")
    sizes = [
        bitwright_json("plan", source, *options, "--tensor-parallel", ranks)["vision_bytes"]
        for ranks in (1, 2)
    ]
    # Half of a row of 128 needs a group of 64, so each such row has one more scale.
    assert sizes[1] - sizes[0] == 2 * 2 * (3 * 128 + 128 + 256)


def test_qwen_s_prediction_layer_is_kept_for_vllm_alone(copy_of, tmp_path):
    source = copy_of("qwen3_5")
    tensors = {key: t.clone() for key, t in load_file(source / "model.safetensors").items()}
    last = "model.language_model.layers.1."
    extra = {k.replace(last, "mtp.layers.0."): t.clone() for k, t in tensors.items() if last in k}
    for norm in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"):
        extra[f"mtp.{norm}.weight"] = torch.rand(256).bfloat16() + 0.5
    extra["mtp.fc.weight"] = torch.randn(256, 512).bfloat16()
    save_file(tensors | extra, source / "model.safetensors", {"format": "pt"})

    kept = quantize(source, tmp_path / "kept", "--format", "compressed-tensors", "--bits", 8)
    written = load_file(kept / "model.safetensors")
    assert all(torch.equal(written[name], tensor) for name, tensor in extra.items())
    load_transformers(kept, AutoModelForImageTextToText)
    dropped = quantize(source, tmp_path / "dropped", "--format", "mlx", "--bits", 8)
    assert not any("mtp" in name for name in load_file(dropped / "model.safetensors"))
