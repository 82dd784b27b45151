"""Checkpoints of real shapes, whose weights are holes in a sparse file."""

import json
import struct

import torch
from tiny_tokenizers import write_tokenizer
from tiny_vision import write_processor
from transformers import AutoConfig, AutoModelForImageTextToText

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
    with torch.device("meta"):
        model = AutoModelForImageTextToText.from_config(config)
    shapes = {name: parameter.shape for name, parameter in model.named_parameters()}
    write_sparse_weights(folder / "model.safetensors", shapes)
    return shapes
