"""Checkpoints of real shapes, whose weights are holes in a sparse file."""

import itertools
import json
import struct

import torch
from tiny_tokenizers import write_tokenizer
from tiny_vision import write_processor
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

QWEN3_5_9B = {"hidden_size": 4096, "intermediate_size": 12288, "tie_word_embeddings": False}
QWEN3_5_4B = {"hidden_size": 2560, "intermediate_size": 9216, "tie_word_embeddings": True}


def write_sparse_weights(file, shapes):
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * shape.numel()
        header[name] = {"dtype": "BF16", "shape": list(shape), "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    with file.open("wb") as stream:
        stream.write(struct.pack("<Q", len(text)) + text)
        stream.truncate(8 + len(text) + end)


def shapes_of(config, kind=AutoModelForCausalLM):
    with torch.device("meta"):
        model = kind.from_config(config)
    tied = config.tie_word_embeddings
    return {
        name: t.shape for name, t in model.state_dict().items() if not tied or "lm_head" not in name
    }


def write_sparse_llama(folder, num_hidden_layers, **sizes):
    """With the widths of Llama 3.1 8B. Returns `folder`."""
    folder.mkdir()
    sizes = {"intermediate_size": 14336, "num_key_value_heads": 8, "num_hidden_layers": 1} | sizes
    config = AutoConfig.for_model("llama", **sizes, **write_tokenizer(folder, "byte-level"))
    shapes = {
        name.replace("layers.0.", f"layers.{layer}."): shape
        for name, shape in shapes_of(config).items()
        for layer in range(num_hidden_layers)
    }
    config.num_hidden_layers = num_hidden_layers
    config.save_pretrained(folder)
    write_sparse_weights(folder / "model.safetensors", shapes)
    return folder


def write_sparse_glm(folder):
    """GLM-5's sizes, which are the defaults of transformers, with each expert stored alone."""
    folder.mkdir()
    config = AutoConfig.for_model("glm_moe_dsa", **write_tokenizer(folder, "byte-level"))
    config.save_pretrained(folder)
    shapes = {}
    for name, shape in shapes_of(config).items():
        block, _, stack = name.partition(".experts.")
        parts = stack.removesuffix("_proj").split("_")
        for expert, part in itertools.product(range(shape[0] if stack else 0), parts):
            one = torch.Size([shape[1] // len(parts), shape[2]])
            shapes[f"{block}.experts.{expert}.{part}_proj.weight"] = one
        if not stack:
            shapes[name] = shape
    write_sparse_weights(folder / "model.safetensors", shapes)
    return folder


def write_sparse_qwen(folder, text):
    """Returns the shape of each tensor. The other sizes are the defaults of transformers."""
    folder.mkdir()
    tower = {"depth": 24, "hidden_size": 1024, "intermediate_size": 4096}
    config = AutoConfig.for_model(
        "qwen3_5",
        architectures=["Qwen3_5ForConditionalGeneration"],
        text_config=text | write_tokenizer(folder, "byte-level"),
        vision_config=tower | {"out_hidden_size": text["hidden_size"]},
        tie_word_embeddings=text["tie_word_embeddings"],
    )
    config.save_pretrained(folder)
    write_processor(folder, "qwen3_5")
    shapes = shapes_of(config, AutoModelForImageTextToText)
    write_sparse_weights(folder / "model.safetensors", shapes)
    return shapes
