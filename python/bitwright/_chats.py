"""Finds the chat in a row, as a template takes it. The names are those of src/text/records.cpp."""

import json
from collections.abc import Iterable
from typing import Any

from ._errors import InputError

Turn = dict[str, Any]

TURNS = ("messages", "conversations", "conversation")
QUESTION = ("instruction", "prompt", "question", "input", "context")
ANSWER = ("output", "completion", "response", "answer")
WORDS = ("content", "value", "text", "parts")
ROLES = {
    "human": "user",
    **dict.fromkeys(("gpt", "model", "bot", "function_call"), "assistant"),
    **dict.fromkeys(("observation", "function"), "tool"),
}


def parsed(value: Any) -> Any:
    """Templates take lists and objects, which data sets often hold as JSON text."""
    if not (isinstance(value, str) and value.lstrip().startswith(("[", "{"))):
        return value
    try:
        return json.loads(value)
    except ValueError:
        return value


def listed(value: Any) -> list[Any]:
    value = parsed(value) or []
    return [parsed(each) for each in value] if isinstance(value, list) else [value]


def first(row: dict[str, Any], keys: Iterable[str]) -> Any:
    return next((row[key] for key in keys if row.get(key)), None)


def is_chat(value: Any) -> bool:
    def is_turn(turn: Any) -> bool:
        return isinstance(turn, dict) and ("role" in turn or "from" in turn)

    return isinstance(value, list) and bool(value) and all(map(is_turn, value))


def call_of(entry: Any, place: str) -> Turn:
    function = entry.get("function", entry) if isinstance(entry, dict) else None
    if not isinstance(function, dict) or "name" not in function:
        raise InputError(f"{place} has a tool call with no name")
    arguments = parsed(first(function, ("arguments", "input")) or {})
    outer: Turn = entry if "function" in entry else {k: entry[k] for k in entry.keys() & {"id"}}
    return outer | {
        "type": "function",
        "function": {"name": function["name"], "arguments": arguments},
    }


def message_of(turn: Turn, place: str) -> Turn:
    """Content becomes one string, which every template takes. A picture has no text."""
    speaker = str(turn.get("role", turn.get("from"))).lower()
    others = {key: turn[key] for key in turn.keys() - {"role", "from", "tool_calls", *WORDS}}
    words = first(turn, WORDS) or ""
    calls = listed(first(turn, ("tool_calls", "function_call")))
    if speaker == "function_call":
        words, calls = "", listed(words)
    if others and not calls and not turn.keys() & {*WORDS, "reasoning_content", "thinking"}:
        raise InputError(f"{place} has a turn with no content, only {sorted(others)}")
    texts = []
    for part in words if isinstance(words, list) else [words]:
        if isinstance(part, dict) and part.get("type") == "tool_use":
            calls.append(part)
        elif isinstance(part, dict) and "thinking" in part:
            others["reasoning_content"] = part["thinking"]
        elif isinstance(part, dict) and isinstance(words, list):
            texts.append(first(part, WORDS) or "")
        else:
            texts.append(part)
    strings = [x if isinstance(x, str) else json.dumps(x, ensure_ascii=False) for x in texts if x]
    message = others | {"role": ROLES.get(speaker, speaker), "content": "\n".join(strings)}
    return message | ({"tool_calls": [call_of(call, place) for call in calls]} if calls else {})


def exchange_in(row: dict[str, Any]) -> list[Turn]:
    """A prompt or a completion is words or turns. Alpaca's instruction and input make one turn."""

    def turns(role: str, values: list[Any]) -> list[Turn]:
        chats = [chat for chat in map(parsed, values) if is_chat(chat)]
        return chats[0] if chats else [{"role": role, "content": values}]

    question, answer = [row[key] for key in QUESTION if row.get(key)], first(row, ANSWER)
    return turns("user", question) + turns("assistant", [answer]) if question and answer else []


def chat_in(row: Any, column: str | None, place: str) -> list[Turn]:
    """Empty if the row is text, or nothing that is known."""
    fields = (
        {str(key).lower(): value for key, value in row.items()} if isinstance(row, dict) else {}
    )
    turns = parsed(first(fields, [column.lower()] if column else TURNS)) if fields else row
    if not is_chat(turns) and not column and "text" in fields:
        turns = fields["text"]
    elif not is_chat(turns) and not column:
        turns = exchange_in(fields)
    if not is_chat(turns):
        return []
    chat = [message_of(turn, place) for turn in turns]
    system = first(fields, ("system", "system_prompt"))
    has_own = chat[0]["role"] == "system"
    return [{"role": "system", "content": system}, *chat] if system and not has_own else chat


def render(row: Any, chat: list[Turn], tokenizer: Any, tools: Any, place: str) -> str:
    own = row if isinstance(row, dict) else {}
    tools = listed(first(own, ("tools", "functions"))) or list(tools or ())
    try:
        text: str = tokenizer.apply_chat_template(
            chat, tools=tools or None, tokenize=False, **own.get("chat_template_kwargs", {})
        )
    except Exception as error:  # a template may raise anything
        raise InputError(f"the model's chat template refuses {place}: {error}") from error
    return text
