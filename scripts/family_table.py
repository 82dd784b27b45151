"""Prints the table of families from the registry: family_table.py FAMILY_PROBE [README].

Given a README, it replaces the table there instead.
"""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

HEADER = "| Family | `model_type` | GGUF | MLX | compressed-tensors |\n"


def row(family: dict[str, Any]) -> str:
    cells = [
        family["title"],
        f"`{family['wrapper'] or family['decoder']}`",
        "yes" if family["gguf"] else "no",
        family["mlx"],
        "yes" if family["compressed-tensors"] else "no",
    ]
    return f"| {' | '.join(cells)} |\n"


def main(probe: str, readme: str | None = None) -> None:
    families = json.loads(subprocess.check_output([probe]))
    table = HEADER + "|---" * 5 + "|\n" + "".join(sorted(map(row, families), key=str.lower))
    if readme is None:
        print(table, end="")
        return
    before, after = re.split(rf"{re.escape(HEADER)}(?:\|.*\n)*", Path(readme).read_text("utf-8"))
    Path(readme).write_text(before + table + after, "utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
