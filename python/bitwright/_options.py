"""The commands' options as keywords. The program checks their values."""

import difflib
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from ._errors import InputError

Path = str | os.PathLike[str]
Size = str | int
"""A count of bytes, or text such as "4.2GB"."""
Chat = Sequence[Mapping[str, Any]]
Text = Path | Iterable[str | os.PathLike[str] | Chat | Mapping[str, Any]]
"""A path; or strings, chats, rows or `pathlib` paths, as in a list or a `datasets` object."""


class SharedOptions(TypedDict, total=False):
    column: str | None
    tokens: int | None
    seq_len: int | None
    force: bool | None
    work: Path | None
    memory: Size | None
    device: Literal["cpu", "cuda", "mps"] | None
    threads: int | None
    llama: Path | None


class EvalOptions(SharedOptions, total=False):
    """The options of `bitwright eval`."""

    text: Text | None
    html: Path | None


class QuantizeOptions(SharedOptions, total=False):
    """The options of `bitwright quantize`, with `_` for `-`. A list of goals makes a ladder."""

    format: Literal["gguf", "mlx", "compressed-tensors"] | None

    size: Size | Sequence[Size] | None
    bpw: float | Sequence[float] | None
    like: str | Sequence[str] | None
    fit: Size | None
    context: int | None
    nominal_bits: float | None
    max_kl: float | None
    min_ear: float | None
    bits: int | Sequence[int] | None
    scheme: str | None
    plan: Path | None

    types: str | Sequence[str] | None
    pin: str | Sequence[str] | Mapping[str, str] | None
    score: Literal["fisher", "kl", "shapley", "relative-mse"] | None
    solver: Literal["exact", "threshold", "greedy"] | None
    tune_for: Literal["cpu", "cuda", "metal"] | None
    costs: Path | None
    recipe: Literal["uniform", "by-role"] | None
    group_size: int | None

    effort: Literal["fast", "standard", "max"] | None
    rounding: Literal["gptq", "search", "nearest"] | None
    calibration: Text | None
    check_text: Text | None
    seed: int | None
    keep_basis: bool | None
    rotate: bool | None

    imatrix: Path | None
    token_embedding_type: str | None
    output_tensor_type: str | None
    tensor_type: str | Sequence[str] | Mapping[str, str] | None

    dtype: Literal["bfloat16", "float16"] | None
    runtime: Literal["vllm", "transformers", "mlx-lm", "mlx-vlm"] | None
    vision: Literal["keep", "int8", "strip"] | None
    mtp: Literal["keep", "strip"] | None
    shard_size: Size | None
    tensor_parallel: int | None
    kv_cache: Literal["fp8"] | None
    kv_bits: float | None

    name: str | None
    repo: str | None
    quantized_by: str | None
    base_model: str | None
    chat_template: Path | None
    add: bool | None
    dry_run: bool | None


def check_names(options: Mapping[str, object], known: Iterable[str]) -> None:
    for name in options.keys() - known:
        like = "".join(f"; did you mean {x}?" for x in difflib.get_close_matches(name, known, n=1))
        raise TypeError(f"there is no option {name}{like}")


def word_of(name: str, value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    word = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
    if not word or "\0" in word:
        raise InputError(f"{name} is empty, or has a NUL in it")
    return word


def words_of(options: Mapping[str, object], *operands: object) -> list[str]:
    """No value can pass for an option: each is joined to its name, or follows `--`."""
    words = []
    for name, value in options.items():
        flag = "--" + name.rstrip("_").replace("_", "-")
        if value is False and name == "keep_basis":
            words.append("--no-keep-basis")
        elif value is True:
            words.append(flag)
        elif isinstance(value, Mapping):
            words += [f"{flag}={key}={each}" for key, each in value.items()]
        elif isinstance(value, Iterable) and not isinstance(value, str):
            words += [f"{flag}={word_of(name, each)}" for each in value]
        elif value is not None and value is not False:
            words.append(f"{flag}={word_of(name, value)}")
    return words + ["--"] * bool(operands) + [word_of("a path", each) for each in operands]
