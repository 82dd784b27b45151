"""Other ways in which published checkpoints store their tensors. Each changes a dict in place."""

import re

import torch

E4M3_MAX = 448
NEVER_FP8 = re.compile(r"embed_tokens|head|\.gate\.|router|weights_proj|eh_proj")


def add_mtp_layer(tensors, layers):
    """A multi-token-prediction layer after the last one, made from that layer's values."""
    last, added = f"model.layers.{layers - 1}.", f"model.layers.{layers}."
    for name in [name for name in tensors if name.startswith(last)]:
        tensors[name.replace(last, added)] = tensors[name].flip(0)
    norm, table = tensors["model.norm.weight"], tensors["model.embed_tokens.weight"]
    for shift, module in enumerate(["enorm", "hnorm", "shared_head.norm"], start=1):
        tensors[f"{added}{module}.weight"] = norm.roll(shift)
    tensors[f"{added}eh_proj.weight"] = (
        table.flatten()[: 2 * len(norm) ** 2].view(len(norm), -1) / 2
    )


def store_as_fp8(tensors, block):
    """Returns the quantization_config."""
    rows, cols = block
    for name, tensor in list(tensors.items()):
        if tensor.ndim < 2 or NEVER_FP8.search(name):
            continue
        height, width = tensor.shape[-2:]
        padded = torch.nn.functional.pad(tensor.float(), (0, -width % cols, 0, -height % rows))
        blocks = padded.unflatten(-1, (-1, cols)).unflatten(-3, (-1, rows))
        scales = blocks.abs().amax((-3, -1), keepdim=True) / E4M3_MAX
        codes = (blocks / scales).reshape(padded.shape)[..., :height, :width]
        tensors[name] = codes.contiguous().to(torch.float8_e4m3fn)
        tensors[f"{name}_scale_inv"] = scales.squeeze((-3, -1))
    return {
        "quant_method": "fp8",
        "fmt": "e4m3",
        "activation_scheme": "dynamic",
        "weight_block_size": [rows, cols],
    }


def store_as_mxfp4(tensors):
    """Replaces gpt-oss's experts by random blocks. Returns the quantization_config."""
    generator = torch.Generator().manual_seed(0)
    for name in [name for name in tensors if re.search(r"experts\.\w+_proj$", name)]:
        experts, inputs, outputs = tensors.pop(name).shape
        blocks = (experts, outputs, inputs // 32)
        draw = {"generator": generator, "dtype": torch.uint8}
        tensors[f"{name}_blocks"] = torch.randint(256, (*blocks, 16), **draw)
        tensors[f"{name}_scales"] = torch.randint(119, 123, blocks, **draw)
    floats = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens"]
    return {"quant_method": "mxfp4", "modules_to_not_convert": [*floats, "lm_head"]}
