"""The commands."""

from __future__ import annotations

import functools
import os
import pathlib
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Literal, overload

from ._errors import InputError
from ._models import checkpoint_of
from ._options import EvalOptions, Path, QuantizeOptions, check_names, words_of
from ._program import Json, Listener, run, showing, warn
from ._results import (
    Evaluation,
    Inventory,
    Plan,
    Result,
    evaluation_of,
    inventory_of,
    plan_of,
    result_of,
    written_files,
)
from ._text import files_of

if TYPE_CHECKING:
    from typing_extensions import Unpack

Tools = Sequence[Mapping[str, Any] | Callable[..., Any]]

TEXT_OPTIONS = ("calibration", "check_text", "text")


def renderer_of(outline: Json) -> Any:
    """For a GGUF file: a tokenizer with no words of its own, which can only render chats."""
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast

    empty = Tokenizer(models.BPE())
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=empty, **outline["special_tokens"])
    tokenizer.chat_template = outline["chat_templates"] or None
    return tokenizer


def load_tokenizer(
    model: Path, template: Path | None, folder: pathlib.Path, listen: Listener
) -> Any:
    """The program finds MODEL's files, so that both sides read the same ones."""
    from transformers import AutoTokenizer

    found = run("_outline", words_of({"chat_template": template}, model, folder), listen)
    if "special_tokens" in found:
        return renderer_of(found)
    try:
        tokenizer = AutoTokenizer.from_pretrained(folder / "found", trust_remote_code=False)
    except Exception as error:
        raise InputError(f"transformers cannot load the tokenizer of {model}: {error}") from error
    tokenizer.chat_template = found["chat_templates"] or None
    return tokenizer


def run_on_model(
    command: str,
    model: Any,
    operands: Iterable[Path],
    options: dict[str, Any],
    tokenizer: Any,
    tools: Tools | None,
    progress: bool,
) -> Json:
    """Objects become files, which last as long as the run."""
    with ExitStack() as stack:
        listen = stack.enter_context(showing(progress))
        if model is not None and not isinstance(model, str | os.PathLike):
            model = stack.enter_context(checkpoint_of(model, tokenizer, options))
        elif tokenizer is not None:
            raise InputError("tokenizer= goes with a loaded model; a name or a path has its own")
        folder = pathlib.Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bitwright-")))
        load = functools.cache(
            functools.partial(load_tokenizer, model, options.get("chat_template"), folder, listen)
        )
        files = {
            name: files_of(name, options[name], folder, options, tools, load)
            for name in TEXT_OPTIONS
            if options.get(name) is not None
        }
        if tools and not load.cache_info().currsize:
            raise InputError("tools= applies only to chats that are given as objects")
        models = [] if model is None else [model]
        return run(command, words_of(options | files, *models, *operands), listen)


def quantize(
    model: Any,
    out: Path,
    *,
    tokenizer: Any = None,
    tools: Tools | None = None,
    progress: bool = True,
    **options: Unpack[QuantizeOptions],
) -> Result:
    """Writes the most faithful model that meets a goal, such as `size="8GB"` or `bpw=4.5`.

    Ctrl-C stops the run, and the same call then goes on from the last finished layer.

    Args:
        model: A Hub name, a folder, a GGUF file, or a loaded transformers or peft model, which is
            not changed.
        out: A folder, or a file that ends in `.gguf`.
        tokenizer: That of a loaded model; for one that sees pictures, its processor.
        tools: For every chat whose row has none, as `apply_chat_template` takes them.
        progress: Whether to show tqdm's bars, and notes.
        **options: Those of `bitwright quantize`; see `QuantizeOptions`. `calibration` and
            `check_text` also take a list of strings, a list of chats or a `datasets` object. Chats
            go through the model's own template.

    Raises:
        InputError: The call or its input is wrong.
        RunError: The run failed.
    """
    check_names(options, QuantizeOptions.__optional_keys__)
    path = pathlib.Path(out).absolute()
    document = run_on_model(
        "quantize", model, [], {**options, "out": out}, tokenizer, tools, progress
    )
    if any(size.get("ruined") for size in document.get("results", [document])):
        warn(" ".join(document["cautions"]))
    return result_of(document, path, () if options.get("dry_run") else written_files(path))


def plan(
    model: Any = None,
    out: Path | None = None,
    *,
    tokenizer: Any = None,
    tools: Tools | None = None,
    progress: bool = True,
    **options: Unpack[QuantizeOptions],
) -> Plan:
    """Measures and chooses types as `quantize` would, with its arguments, and writes no weights.

    `out` saves the plan, for `plan=`, and beside it the costs, for `costs=`. With `costs` there
    need be no model.
    """
    check_names(options, QuantizeOptions.__optional_keys__)
    return plan_of(
        run_on_model("plan", model, [], {**options, "out": out}, tokenizer, tools, progress)
    )


def evaluate(
    model: Any,
    quantized: Path | Iterable[Path],
    *,
    tokenizer: Any = None,
    tools: Tools | None = None,
    progress: bool = True,
    **options: Unpack[EvalOptions],
) -> list[Evaluation]:
    """Compares quantized models, made by any tool, with their source.

    Gives one evaluation for each, and for each size of a ladder. `model` is as for `quantize`, and
    `text` as its `calibration`.
    """
    check_names(options, EvalOptions.__optional_keys__)
    paths = [quantized] if isinstance(quantized, str | os.PathLike) else quantized
    document = run_on_model("eval", model, paths, dict(options), tokenizer, tools, progress)
    return list(map(evaluation_of, document["results"]))


def edit(out: Path, *, chat_template: Path) -> None:
    """Gives a written model the template in the file `chat_template`, without rounding again."""
    run("edit", words_of({"chat_template": chat_template}, out))


def inspect(path: Path) -> Inventory:
    """Lists the tensors of a GGUF file or a model's folder, from its headers."""
    return inventory_of(run("inspect", words_of({}, path)))


@overload
def report(
    path: Path,
    as_: Literal["html", "card", "tensor-types"],
    out: Path | None = None,
    *,
    force: bool = False,
) -> str: ...
@overload
def report(
    path: Path,
    as_: Literal["fidelity", "experts", "selection", "optiq", "manifest"],
    out: Path | None = None,
    *,
    force: bool = False,
) -> Json: ...
def report(path: Path, as_: str, out: Path | None = None, *, force: bool = False) -> str | Json:
    """A view of the record that `quantize` left for `path`: a dict, or text that is no JSON.

    `out` also saves it, and `force` lets that replace any file.
    """
    document = run("report", words_of({"as_": as_, "out": out, "force": force}, path))
    view = as_.lower()
    return str(document[view]) if view in ("html", "card", "tensor-types") else document
