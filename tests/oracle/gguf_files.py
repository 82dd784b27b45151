"""Reads GGUF files with llama.cpp's own package, and has its tools make some."""

from gguf import GGUFReader
from programs import ROOT, llama_tool, quantize

PROSE = ROOT / "corpus/prose.txt"


def as_gguf(checkpoint, like="BF16"):
    """Made once, beside the checkpoint, which is one of the `tiny` fixture's."""
    file = checkpoint.with_name(f"{checkpoint.name}-{like}.gguf")
    return file if file.exists() else quantize(checkpoint, file, "--like", like)


def types_of(file):
    return {tensor.name: tensor.tensor_type.name for tensor in GGUFReader(file).tensors}


def tensors_of(file):
    return {tensor.name: tensor.data.tobytes() for tensor in GGUFReader(file).tensors}


def keys_of(file):
    """The stored bytes of each, in their order."""
    fields = GGUFReader(file).fields.values()
    stored = ((field.name, b"".join(part.tobytes() for part in field.parts)) for field in fields)
    return {name: value for name, value in stored if not name.startswith("GGUF.")}


def imatrix_of(source, file):
    form = "gguf" if file.suffix == ".gguf" else "dat"
    text = ("-f", PROSE, "-c", 128, "--chunks", 8, "-t", 1)
    llama_tool("imatrix", "-m", source, *text, "-o", file, "--output-format", form)
    return file


def stock(source, file, preset, *flags):
    llama_tool("quantize", *flags, source, file, preset, 1)
    return file
