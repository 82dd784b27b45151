"""Usage: prepare.py MODEL TEXT. Fetches MODEL, prints its folder, and writes the peers' TEXT."""

import json
import random
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from huggingface_hub import snapshot_download
from transformers import AutoTokenizer

CORPUS = Path(__file__).resolve().parent.parent / "corpus"
PIECE_CHARACTERS = 2000

Chat = list[dict[str, str]]


def documents(path: Path, render: Callable[[Chat], str]) -> list[str]:
    """Without those that bitwright keeps for the final check; see corpus/README.md."""
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".jsonl":
        every = [render(json.loads(line)["messages"]) for line in text.split("\n") if line.strip()]
    else:
        every = text.split("\n%%%\n")
    return [document for index, document in enumerate(every) if index % 8 != 3]


def pieces(render: Callable[[Chat], str]) -> Iterator[str]:
    """Runs of whole lines, short enough that a few windows hold every category."""
    for path in sorted([*CORPUS.glob("*.txt"), *CORPUS.glob("*.jsonl")]):
        for document in documents(path, render):
            piece = ""
            for line in document.splitlines(keepends=True):
                if len(piece) >= PIECE_CHARACTERS:
                    yield piece
                    piece = ""
                piece += line
            yield piece + "\n"


def main() -> None:
    folder, out = sys.argv[1:]
    if not Path(folder).is_dir():
        wanted = ["*.json", "*.safetensors", "*.txt", "*.jinja", "tokenizer.model"]
        name, _, revision = folder.partition("@")
        folder = snapshot_download(name, revision=revision or None, allow_patterns=wanted)
    tokenizer = AutoTokenizer.from_pretrained(folder)

    def render(chat: Chat) -> str:
        if tokenizer.chat_template is None:
            return "\n\n".join(message["content"] for message in chat)
        return str(tokenizer.apply_chat_template(chat, tokenize=False))

    mix = list(pieces(render))
    random.Random(0).shuffle(mix)
    Path(out).write_text("".join(mix), encoding="utf-8")
    print(Path(folder).resolve())


if __name__ == "__main__":
    main()
