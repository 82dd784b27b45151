"""A LoRA adapter beside the weights gives the model that peft runs."""

import json
import shutil

import peft
import pytest
import torch
from programs import bitwright, quantize
from runtimes import assert_close, load_transformers, our_logits, transformers_logits, usual_error
from safetensors.torch import load_file, save_file
from tiny_models import edit_config, token_ids
from transformers import (
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoModelForSequenceClassification,
)

IDS = token_ids(32)
FLOATS = ("--format", "compressed-tensors", "--runtime", "transformers", "--bits", 16)
STACKS = {"target_parameters": ["experts.gate_up_proj", "experts.down_proj"], "target_modules": []}
TIED = {"tie_word_embeddings": True}
BIASED = {"attention_bias": True, "mlp_bias": True}
TABLES = ["embed_tokens", "lm_head"]


@torch.no_grad()
def adapt(base, folder, model=None, **settings):
    """Copies `base` to `folder`, with a random adapter beside it. Returns peft's model."""
    shutil.copytree(base, folder)
    model = model or AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    settings = {"r": 3, "lora_alpha": 5, "target_modules": ["q_proj", "v_proj"]} | settings
    model = peft.get_peft_model(model, peft.LoraConfig(**settings))
    torch.manual_seed(0)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.add_(0.04 * torch.randn_like(parameter))
    model.save_pretrained(folder)
    return model.eval()


@torch.no_grad()
def logits_of(model):
    return model(input_ids=torch.tensor([IDS]), use_cache=False).logits[0].numpy()


def edit_adapter(folder, **changes):
    path = folder / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


CASES = {
    "all-linear": ("llama", {}, {"target_modules": "all-linear", "fan_in_fan_out": True}),
    "rslora": ("qwen3", {}, {"use_rslora": True, "r": 9}),
    "patterns": (
        "llama",
        {},
        {
            "rank_pattern": {"layers.1.self_attn.q_proj": 6, r"^model\.layers\.0\..*v_proj": 1},
            "alpha_pattern": {"v_proj": 11, "proj": 99},
        },
    ),
    "tables": ("llama", {}, {"target_modules": TABLES}),
    "tied-embedding": ("llama", TIED, {"target_modules": ["embed_tokens"]}),
    "tied-head": ("llama", TIED, {"target_modules": ["lm_head"]}),
    "kept-tied": ("llama", TIED, {"target_modules": ["embed_tokens"], "ensure_weight_tying": True}),
    "saved": ("llama", {}, {"modules_to_save": [*TABLES, "input_layernorm"]}),
    "tied-saved-embedding": ("llama", TIED, {"modules_to_save": ["embed_tokens"]}),
    "tied-saved-head": ("llama", TIED, {"modules_to_save": ["lm_head"]}),
    "saved-and-kept-tied": (
        "llama",
        TIED,
        {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
    ),
    "biases": ("llama", BIASED, {"bias": "all", "lora_bias": True}),
    "fused": ("granitemoehybrid", {}, {"target_modules": ["input_linear", "output_linear"]}),
    "listed-experts": ("qwen3_moe", {}, STACKS | {"alpha_pattern": {"gate_up_proj": 9}}),
    "stacked-experts": ("qwen3_moe", {"stacked": True}, STACKS),
    "one-stack": ("granitemoe", {}, STACKS | {"target_parameters": ["experts.gate_up_proj"]}),
    "renamed-experts": ("mixtral", {}, {"target_modules": ["gate", "w1", "w2", "w3"]}),
    "latent": ("deepseek_v3", {}, {"target_modules": ["q_b_proj", "kv_b_proj"]}),
    "renamed-shared-expert": ("laguna", {}, {"target_modules": "all-linear"}),
    "experts-published-singly": ("laguna", {}, STACKS),
    "interleaved-experts": ("gpt_oss", {"intermediate_size": 384}, STACKS),
    "renamed-embedding": ("nemotron_h", {}, {"modules_to_save": ["embeddings"]}),
}


@pytest.mark.parametrize(("family", "options", "settings"), CASES.values(), ids=CASES)
def test_the_source_computes_what_peft_does(tiny_case, tmp_path, family, options, settings):
    base, source = tiny_case(family, **options), tmp_path / "source"
    model = adapt(base, source, **settings)
    truth = logits_of(model)
    with model.disable_adapter():
        assert abs(truth - logits_of(model)).max() > 0.02
    assert_close(our_logits(source, IDS), truth, 1e-3)


def test_adapted_mxfp4_experts_do_not_keep_their_stored_codes(tiny_case, tmp_path):
    base, source = tiny_case("gpt_oss-mxfp4"), tmp_path / "source"
    truth = logits_of(adapt(base, source, load_transformers(base), **STACKS | {"lora_alpha": 30}))
    assert_close(our_logits(source, IDS), truth, 1e-3)
    out = quantize(source, tmp_path / "out.gguf", "--bits", 8)
    assert usual_error(our_logits(source, IDS, out), truth) < 0.2 * usual_error(
        our_logits(base, IDS), truth
    )


@pytest.mark.parametrize("target", ["gguf", "mlx", "compressed-tensors"])
def test_each_format_holds_what_peft_s_merge_gives(tiny, tmp_path, target):
    source, merged = tmp_path / "source", tmp_path / "merged"
    model = adapt(tiny("deepseek_v3"), source, **STACKS | {"target_modules": ["kv_b_proj"]})
    model.merge_and_unload().save_pretrained(merged)
    out = tmp_path / "out"
    done = bitwright("quantize", source, "-o", out, "--format", target, "--bits", 16)
    assert "merged the LoRA adapter" in done.stderr
    assert not list(out.glob("adapter*"))
    truth = transformers_logits(merged, IDS)
    errors = abs(our_logits(merged, IDS, out) - truth).max(axis=1)
    assert sorted(errors)[len(errors) // 2] < 0.03  # rounding sends some tokens to other experts


@pytest.mark.parametrize("options", [{}, {"stacked": True}, {"fp8": [128, 128]}], ids=str)
def test_an_adapter_with_factors_for_each_expert_is_merged(tiny, tmp_path, options):
    """As peft saved them while transformers had a module for each expert."""
    source, merged = tmp_path / "source", tmp_path / "merged"
    shutil.copytree(tiny("qwen3_moe", **options), source)
    shutil.copytree(tiny("qwen3_moe", **options | {"stacked": False}), merged)
    weights, factors = load_file(merged / "model.safetensors"), {}
    torch.manual_seed(0)
    for name in [name for name in weights if name.endswith(("_proj.weight", "gate.weight"))]:
        weight = weights[name].float()
        if (scales := weights.pop(f"{name}_scale_inv", None)) is not None:
            weight *= torch.kron(scales, torch.ones(128, 128))
        a, b = torch.randn(2, weight.shape[1]) / 20, torch.randn(weight.shape[0], 2) / 20
        module = "base_model.model." + name.removesuffix(".weight")
        factors |= {f"{module}.lora_A.weight": a.half(), f"{module}.lora_B.weight": b.bfloat16()}
        weights[name] = weight + 3 * b.bfloat16().float() @ a.half().float()
    save_file({name: t.clone() for name, t in weights.items()}, merged / "model.safetensors")
    edit_config(merged, quantization_config=...)
    save_file(factors, source / "adapter_model.safetensors")
    peft.LoraConfig(r=2, lora_alpha=6).save_pretrained(source)
    assert_close(our_logits(source, IDS), transformers_logits(merged, IDS), 1e-3)


@pytest.mark.parametrize("name", ["gemma3", "qwen3_5", "idefics3"])
def test_a_tower_is_merged_or_left_out_with_its_adapter(tiny_vision, tmp_path, name):
    kind, source = AutoModelForImageTextToText, tmp_path / "source"
    base = kind.from_pretrained(tiny_vision(name), dtype=torch.float32)
    model = adapt(tiny_vision(name), source, base, target_modules="all-linear").merge_and_unload()
    written = load_transformers(quantize(source, tmp_path / "kept", *FLOATS), kind).state_dict()
    for key, tensor in model.state_dict().items():
        torch.testing.assert_close(written[key], tensor, rtol=2**-8, atol=1e-6, msg=key)
    stripped = quantize(source, tmp_path / "stripped", *FLOATS, "--vision", "strip")
    assert_close(transformers_logits(stripped, IDS), logits_of(model), 0.1)


@pytest.mark.parametrize("options", [{}, TIED], ids=str)
def test_tokens_that_training_added_are_kept(tiny, tmp_path, options):
    base = AutoModelForCausalLM.from_pretrained(tiny(**options), dtype=torch.float32)
    base.resize_token_embeddings(base.config.vocab_size + 8, mean_resizing=False)
    model = adapt(tiny(**options), tmp_path / "source", base)
    out = quantize(tmp_path / "source", tmp_path / "out", *FLOATS)
    assert_close(transformers_logits(out, IDS), logits_of(model), 0.05)


def test_an_adapter_makes_a_classifier_of_a_language_model(tiny, tmp_path):
    kind = AutoModelForSequenceClassification
    base = kind.from_pretrained(tiny(), dtype=torch.float32, num_labels=3)
    model = adapt(tiny(), tmp_path / "source", base, task_type="SEQ_CLS")
    written = load_transformers(quantize(tmp_path / "source", tmp_path / "out", *FLOATS), kind)
    assert written.config.architectures == ["LlamaForSequenceClassification"]
    assert_close(logits_of(written), logits_of(model), 0.03)


@pytest.fixture(scope="module")
def adapted(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapted") / "source"
    adapt(tiny(), folder)
    return folder


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"use_dora": True}, "DoRA"),
        ({"peft_type": "IA3"}, "IA3"),
        ({"init_lora_weights": "pissa_niter_4"}, "pissa"),
        ({"alora_invocation_tokens": [1]}, "activated LoRA"),
        ({"trainable_token_indices": [1]}, "trainable tokens"),
        ({"lora_parameters": {"rank": 8}}, "mlx_lm.fuse"),
        ({"r": 4}, "are [256, 3] and [3, 256], not [256, 4] and [4, 256]"),
        ({"rank_pattern": {"(": 2}}, "cannot be read"),
    ],
)
def test_what_is_not_merged_is_refused_by_name(adapted, tmp_path, changes, cause):
    source = shutil.copytree(adapted, tmp_path / "source")
    edit_adapter(source, **changes)
    done = bitwright("quantize", source, "-o", tmp_path / "out", *FLOATS, status=2)
    assert cause in done.stderr
    assert not (tmp_path / "out").exists()
