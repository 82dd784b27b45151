"""Tiny checkpoints with the outliers that real ones have."""

import shutil

from safetensors.torch import load_file, save_file


def edited(source, folder, edit):
    shutil.copytree(source, folder)
    tensors = {name: x.clone() for name, x in load_file(folder / "model.safetensors").items()}
    edit(tensors)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def with_loud_channel(source, folder):
    """The same Llama, but every MLP's input has one channel that is 128 times as large."""

    def edit(tensors):
        for name, tensor in tensors.items():
            if name.endswith("post_attention_layernorm.weight"):
                tensor[3] *= 128
            elif name.endswith(("gate_proj.weight", "up_proj.weight")):
                tensor[:, 3] /= 128

    return edited(source, folder, edit)


def with_heavy_columns(source, folder):
    """One column in 32 stretches its group's range."""

    def edit(tensors):
        for tensor in tensors.values():
            if tensor.ndim > 1 and tensor.shape[-1] % 64 == 0:
                tensor *= 0.6
                tensor[..., 5::32] *= 6

    return edited(source, folder, edit)
