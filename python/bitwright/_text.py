"""Turns strings, chats and data sets into JSON Lines for the program."""

import itertools
import json
import os
import random
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from pathlib import Path
from typing import Any

from ._chats import chat_in, is_chat, render
from ._errors import InputError
from ._program import warn

# The program samples what it is given. So many rows, or one for every few tokens that are wanted,
# leave it plenty, and spare a large data set the template.
ROWS = 20_000
TOKENS_A_ROW = 8


def some_rows(name: str, text: Any, most: int) -> Iterable[Any]:
    """Drawn evenly from rows that can be indexed, and otherwise the first."""
    if isinstance(text, Mapping):  # a DatasetDict
        splits = [text["train"]] if "train" in text else list(text.values())
        if len(splits) != 1 or isinstance(splits[0], str):
            raise InputError(f"{name} has the keys {list(text)}; give one split, or a list of rows")
        text = splits[0]
    if hasattr(text, "columns") and hasattr(text, "to_dict") and hasattr(text, "iloc"):
        text = text.to_dict("records")  # pandas would give the names of its columns
    if not isinstance(text, Iterable) or isinstance(text, bytes):
        raise InputError(f"{name} must be a path, a list or a data set, not {type(text).__name__}")
    can_index = isinstance(text, Sequence) or hasattr(text, "select")
    if not (can_index and isinstance(text, Sized) and len(text) > most):
        return itertools.islice(text, most)
    indexed: Any = text
    return (indexed[i] for i in sorted(random.Random(0).sample(range(len(text)), most)))


def plain(value: Any) -> Any:
    """Lists and dicts. A table gives every object the keys of all, so those with None go."""
    if isinstance(value, Mapping):
        return {key: plain(each) for key, each in value.items() if each is not None}
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    return [plain(each) for each in value] if isinstance(value, list | tuple) else value


def files_of(
    name: str,
    text: Any,
    folder: Path,
    options: Mapping[str, Any],
    tools: Any,
    load: Callable[[], Any],
) -> list[Any]:
    """The paths to give for option `name`. `load` gives the tokenizer, if a chat needs it."""
    if isinstance(text, str | os.PathLike):
        return [text]
    if isinstance(text, list | tuple) and text:
        if all(isinstance(each, os.PathLike) for each in text):
            return list(text)
        if all(isinstance(each, str) and os.path.isfile(each) for each in text):  # noqa: PTH113
            raise InputError(f"the strings of {name} are its text; give files as pathlib.Path")
    file = folder / f"{name}.jsonl"
    most = max(ROWS, int(options.get("tokens") or 0) // TOKENS_A_ROW)
    with file.open("w", encoding="utf-8") as lines:
        for number, given in enumerate(some_rows(name, text, most)):
            row, place = plain(given), f"{name}[{number}]"
            if is_chat([row]):
                raise InputError(f"{place} is one turn; give a list of chats, each a list of turns")
            if not isinstance(row, str | list | dict | None):
                raise InputError(f"{place} is a {type(row).__name__}, not text, a chat or a row")
            chat = chat_in(row, options.get("column"), place)
            if chat and load().chat_template:
                row = {"rendered_chat": render(row, chat, load(), tools, place)}
            elif chat:
                warn("the model has no chat template, so chats are written with plain markers")
            print(json.dumps(row, default=lambda value: None), file=lines)
    return [file]
