"""Reads Parquet, CSV and compressed files for the program: see src/text/pyarrow.cpp."""

import io
import itertools
import json
import signal
import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyarrow import csv, parquet

Json = dict[str, Any]

ROWS_AT_ONCE = 64
BUFFER_BYTES = 1 << 16
NO_WIDTH = 1000  # more cells than a row is likely to have


def read_csv(text: bytes, separator: str, width: int, handler: Any = None) -> Any:
    names = [str(i) for i in range(width)]
    return csv.read_csv(
        io.BytesIO(b"\n" + text),  # the empty line keeps a byte-order mark in its cell
        csv.ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 2),
        csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=handler),
        csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            include_columns=names[: 1 if handler else width],
        ),
    )


def find_rows(text: bytes, separator: str, width: int = NO_WIDTH) -> list[tuple[bytes, int]]:
    """Each row with its number of cells. pyarrow shows those of rows of the wrong width alone."""
    rows = []

    def note(row: Any) -> str:
        rows.append((row.text.encode(), row.actual_columns))
        return "skip"

    fits = read_csv(text, separator, width, note).num_rows > 0
    return find_rows(text, separator, width + 1) if fits else rows


def split_rows(text: bytes, separator: str) -> list[tuple[int, list[str]]]:
    """The whole rows, each with the offset after its newline."""
    rows = find_rows(text + b"x", separator)[:-1]  # the last is now the one that is unfinished
    by_width = defaultdict(list)
    for row, width in rows:
        by_width[width].append(row + b"\n")
    cells = {
        width: iter(read_csv(b"".join(same), separator, width).to_pylist())
        for width, same in by_width.items()
    }
    found, end = [], 0
    for row, width in rows:
        end = text.index(row, end) + len(row) + 1
        found.append((end, list(next(cells[width]).values())))
    return found


def batches(path: bytes, columns: list[str]) -> Iterator[list[Json]]:
    """Page by page, since one row group may be the whole file."""
    with pa.OSFile(path) as source:
        file = parquet.ParquetFile(source, buffer_size=BUFFER_BYTES, pre_buffer=False)
        for group in range(file.num_row_groups):
            for batch in file.iter_batches(ROWS_AT_ONCE, [group], columns, use_threads=False):
                if batch.num_rows > 0:
                    yield batch.to_pylist()
    pa.default_memory_pool().release_unused()


class Reader:
    """Each method answers the request of its name. A file is forgotten at its end."""

    def __init__(self) -> None:
        self.files: dict[int, Any] = {}
        self.numbers = itertools.count()

    def keep(self, file: Any) -> Json:
        number = next(self.numbers)
        self.files[number] = file
        return {"file": number}

    def decompress(self, path: bytes, codec: str) -> Json:
        return self.keep(pa.CompressedInputStream(pa.OSFile(path), codec))

    def read(self, _: bytes, file: int, most: int) -> bytes:
        data: bytes = self.files[file].read(most) if file in self.files else b""
        if not data:
            self.files.pop(file, None)
        return data

    def columns(self, path: bytes) -> Json:
        with pa.OSFile(path) as source:
            return {"columns": parquet.ParquetFile(source).schema_arrow.names}

    def parquet(self, path: bytes, columns: list[str]) -> Json:
        return self.keep(batches(path, columns))

    def rows(self, _: bytes, file: int) -> Json:
        rows: list[Json] = next(self.files[file], [])
        if not rows:
            del self.files[file]
        return {"rows": rows}

    def split(self, text: bytes, separator: str) -> Json:
        return {"rows": split_rows(text, separator)}


def as_text(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the program's end closes our input
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    reader = Reader()
    while line := sys.stdin.buffer.readline():
        request = json.loads(line)
        given = sys.stdin.buffer.read(request.pop("bytes"))
        try:
            answer = getattr(reader, request.pop("do"))(given, **request)
            fields, data = ({}, answer) if isinstance(answer, bytes) else (answer, b"")
            head = json.dumps(fields | {"bytes": len(data)}, default=as_text)
        except (pa.ArrowException, OSError, ValueError) as error:
            head, data = json.dumps({"error": ascii(str(error))[1:-1], "bytes": 0}), b""
        sys.stdout.buffer.write(head.encode() + b"\n" + data)
        sys.stdout.buffer.flush()
