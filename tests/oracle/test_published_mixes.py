"""The optiq and manifest reports, as views and as plans."""

import itertools
import json

import pytest
from programs import bitwright, bitwright_json, quantize
from sparse_models import QWEN3_5_4B, QWEN3_5_9B, write_sparse_qwen

FUSED = {
    "linear_attn.in_proj_qkvz": ["linear_attn.in_proj_qkv", "linear_attn.in_proj_z"],
    "linear_attn.out_proj": ["linear_attn.out_proj"],
    "self_attn.qkv_proj": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "self_attn.o_proj": ["self_attn.o_proj"],
    "mlp.gate_up_proj": ["mlp.gate_proj", "mlp.up_proj"],
    "mlp.down_proj": ["mlp.down_proj"],
}
HIER_TYPES = {4: ("Q4_K", 4.5), 5: ("Q5_K", 5.5), 6: ("Q6_K", 6.5625)}


def saved(path, document):
    path.write_text(json.dumps(document))
    return path


def test_an_optiq_mix_of_the_9b_shape(tmp_path):
    shapes = write_sparse_qwen(tmp_path / "model", QWEN3_5_9B)
    sizes = {
        name.replace("language_model.", "").removesuffix(".weight"): shape.numel()
        for name, shape in shapes.items()
        if len(shape) == 2 and "visual" not in name and "embed" not in name
    }
    layers = {name: {"bits": 4 if i % 3 else 8, "group_size": 64} for i, name in enumerate(sizes)}
    mix = {"per_layer": layers, "post_processing": [{"op": "strip_vision"}]}
    result = bitwright_json("plan", tmp_path / "model", "--plan", saved(tmp_path / "mix", mix))

    assert (result["format"], result["per_layer"]) == ("mlx", layers)
    assert (result["n_high_bits"], result["n_low_bits"]) == (83, 166)
    bits = sum(layers[name]["bits"] * size for name, size in sizes.items())
    assert result["achieved_bpw"] == result["nominal_bits"] == bits / sum(sizes.values())
    assert result["tensors"]["model.language_model.embed_tokens.weight"] == "q8g64"
    (step,) = result["post_processing"]
    assert step["architectures"]["to"] == ["Qwen3_5ForCausalLM"]
    assert "image_token_id" in step["dropped_keys"]


def test_a_manifest_of_the_4b_shape(tmp_path):
    shapes = write_sparse_qwen(tmp_path / "model", QWEN3_5_4B)
    table = "model.language_model.embed_tokens.weight"
    entries, widths, cycle = {}, {table: 6}, itertools.cycle(HIER_TYPES)
    for layer, (module, parts) in itertools.product(range(32), FUSED.items()):
        prefix = f"model.language_model.layers.{layer}."
        names = [f"{prefix}{part}.weight" for part in parts]
        if names[0] in shapes:
            bits = next(cycle)
            entries[prefix + module] = {
                "bits": bits,
                "runtime_format": "hier",
                "source_names": names,
            }
            widths |= dict.fromkeys(names, bits)
    seen = {"bits": 8, "source_names": ["model.visual.merger.linear_fc1.weight"]}
    mix = {
        "layer_meta": entries | {"model.visual.merger.linear_fc1": seen},
        "embedding": {"kind": "hier_embedding", "source_name": table, "bits": 6},
    }
    result = bitwright_json("plan", tmp_path / "model", "--plan", saved(tmp_path / "mix", mix))

    assert all(result["tensors"][name] == HIER_TYPES[bits][0] for name, bits in widths.items())
    ours = {name: entry for name, entry in result["layer_meta"].items() if "visual" not in name}
    assert (len(ours), len(result["layer_meta"])) == (128, 128 + 98)
    assert all(entries[name].items() <= entry.items() for name, entry in ours.items())
    first = ours["model.language_model.layers.0.linear_attn.in_proj_qkvz"]
    assert first["output_splits"] == [2048, 2048, 4096, 4096]
    assert result["layer_meta"]["model.visual.blocks.0.attn.qkv"]["output_splits"] == [1024] * 3
    assert result["deployment"]["rate_denominator_parameters"] == 4_205_751_296
    bits = sum(
        shape.numel()
        * (HIER_TYPES[widths[name]][1] if name in widths else 32 - 16 * (len(shape) == 2))
        for name, shape in shapes.items()
        if "visual" not in name
    )
    assert result["deployment"]["tensor_payload_bytes"] == bits / 8


@pytest.mark.parametrize("family", ["llama", "granitemoehybrid", "qwen3_moe", "deepseek_v3"])
@pytest.mark.parametrize(("view", "form"), [("optiq", "mlx"), ("manifest", "gguf")])
def test_a_report_rebuilds_the_mix_that_it_describes(tiny, tmp_path, family, view, form):
    pin = "*.0.*mlp*up*=q3g32" if form == "mlx" else "*.0.*mlp*up*=Q3_K"
    options = ("--format", form, "--bits", 6, "--recipe", "by-role")
    out = quantize(tiny(family), tmp_path / "out", *options, "--pin", pin)
    report = tmp_path / "report.json"
    bitwright("report", out, "--as", view, "-o", report)
    types = bitwright_json("plan", tiny(family), "--plan", report)["tensors"]
    expected = json.loads((out / "bitwright.json").read_text())["plan"]["tensors"]
    if view == "optiq":  # which lists no embedding
        del types["model.embed_tokens.weight"], expected["model.embed_tokens.weight"]
    assert types == expected


@pytest.mark.parametrize(
    ("layers", "cause"),
    [
        ({"model.layers.9.mlp.up_proj": {"bits": 4}}, "no matrix named model.layers.9.mlp.up_proj"),
        ({"lm_head": {"bits": 7}}, "no 7 bits"),
        ({"lm_head": {"bits": "four"}}, "per_layer.lm_head.bits"),
        ({"lm_head": {"bits": 4}, "language_model.lm_head": {"bits": 8}}, "keep one"),
        ({}, "per_layer"),
    ],
)
def test_a_mix_that_does_not_fit_is_refused(tiny, tmp_path, layers, cause):
    mix = saved(tmp_path / "mix.json", {"per_layer": layers})
    assert cause in bitwright("plan", tiny(), "--plan", mix, status=2).stderr
