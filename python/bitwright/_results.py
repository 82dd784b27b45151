"""What the commands give. Each `json` is all that the command prints with --json."""

import inspect
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from ._program import Json

T = TypeVar("T")


def build(kind: type[T], document: Json, **others: Any) -> T:
    """Each field is among `others`, or has the value of the same name in `document`."""
    names = inspect.signature(kind).parameters.keys() & document.keys()
    return kind(**{name: document[name] for name in names} | {"json": document} | others)


@dataclass(frozen=True, kw_only=True)
class Result:
    """A written model. It serves as its own path.

    A ladder has a result for each size in `sizes`, and no figure of its own but `bytes`. A dry run
    has its estimates in `json`.
    """

    path: Path
    """OUT, or the file or folder of one size of a ladder."""
    bytes: int | None = None
    """Of the weight files."""
    bpw: float | None = None
    """Bits a weight."""
    kl: float | None = None
    """From the source, on held-out text. None if the run used no text, or there is no head."""
    top1: float | None = None
    """How often it picks the source's token."""
    files: tuple[Path, ...] = field(default=(), repr=False)
    """All that was written."""
    plan: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The type of each matrix, by its name in the source."""
    sizes: tuple["Result", ...] = ()
    warnings: list[str] = field(default_factory=list)
    json: Json = field(repr=False)

    def __fspath__(self) -> str:
        return str(self.path)


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The types that `quantize` would choose. Several goals give `sizes`, and none a `curve`."""

    bytes: int | None = None
    bpw: float | None = None
    predicted_kl: float | None = None
    tensors: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The type of each matrix, by its name in the source."""
    curve: list[Json] = field(default_factory=list, repr=False)
    """Points with `bytes`, `bpw` and `predicted_kl`."""
    sizes: tuple["Plan", ...] = ()
    json: Json = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """One model beside its source. Without a head it has only `hidden_error`."""

    path: Path
    bytes: int
    bpw: float
    kl: float | None = None
    kl_error: float | None = None
    kl_p99: float | None = None
    top1: float | None = None
    ear: float | None = None
    perplexity: float | None = None
    source_perplexity: float | None = None
    hidden_error: float | None = None
    json: Json = field(repr=False)


@dataclass(frozen=True)
class StoredTensor:
    """One tensor, by its name in the file."""

    name: str
    type: str
    shape: list[int]
    bytes: int


@dataclass(frozen=True, kw_only=True)
class Inventory:
    """What a model's headers say."""

    format: str
    architecture: str
    parameters: int
    bytes: int
    bpw: float
    tensors: tuple[StoredTensor, ...] = field(repr=False)
    json: Json = field(repr=False)


def written_files(out: Path) -> tuple[Path, ...]:
    record = out / "bitwright.json" if out.is_dir() else out.with_suffix(".bitwright.json")
    names = json.loads(record.read_text(encoding="utf-8"))["files"]
    return (*(record.parent / name for name in names), record)


def result_of(document: Json, path: Path, files: tuple[Path, ...]) -> Result:
    if "results" not in document:
        return build(Result, document, path=path, files=files, plan=document.get("tensors", {}))
    sizes = []
    for size in document["results"]:
        own = path / size["file"]
        stem = size["file"].removesuffix(".gguf").partition("-00001-of-")[0]
        starts = (f"{stem}/", f"{stem}.", f"{stem}-0", "mmproj-")
        parts = tuple(
            file for file in files if file.relative_to(path).as_posix().startswith(starts)
        )
        sizes.append(result_of(size, own, parts))
    total = sum(size.bytes or 0 for size in sizes)
    return build(Result, document, path=path, files=files, bytes=total, sizes=tuple(sizes))


def plan_of(document: Json) -> Plan:
    return build(Plan, document, sizes=tuple(map(plan_of, document.get("results", ()))))


def evaluation_of(document: Json) -> Evaluation:
    return build(Evaluation, document, path=Path(document["path"]))


def inventory_of(document: Json) -> Inventory:
    tensors = tuple(StoredTensor(**tensor) for tensor in document["tensors"])
    return build(Inventory, document, tensors=tensors)
