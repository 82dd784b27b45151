"""Calibration text, in the files that Python's own libraries write."""

import base64
import bz2
import csv
import gzip
import io
import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from bitwright._tables import split_rows
from huggingface_hub import snapshot_download
from programs import BUILD, LAUNCHER, ROOT, least_memory, peak_of, run
from transformers import AutoTokenizer

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": "Looks it up",
            "parameters": {"type": "object", "properties": {name: {"type": "string"}}},
        },
    }
    for name in ("city", "word")
]


@pytest.fixture(scope="module")
def model():
    name = "ibm-granite/granite-4.0-350m"
    return Path(snapshot_download(name, allow_patterns=["*.json", "*.txt", "*.jinja"]))


THROUGH_PYARROW = {"BITWRIGHT_PYTHON": sys.executable, "PYTHONPATH": str(ROOT / "python")}


@pytest.fixture(params=["arrow", "pyarrow"])
def reader(request, monkeypatch):
    """The wheel has no Arrow, and asks pyarrow."""
    for name, value in THROUGH_PYARROW.items() if request.param == "pyarrow" else ():
        monkeypatch.setenv(name, value)


def random_rows(count, size):
    rng = random.Random(0)
    return [base64.b64encode(rng.randbytes(size * 3 // 4)).decode() for _ in range(count)]


def write_lines(path, rows, opener=open):
    with opener(path, "wt", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def write_csv(path, rows, **dialect):
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, rows[0].keys(), **dialect)
        writer.writeheader()
        writer.writerows(rows)


def write_parquet(path, rows, **options):
    pq.write_table(pa.Table.from_pylist(rows), path, **options)


def write_categories(path, rows):
    pq.write_table(pa.table({"text": pa.array(r["text"] for r in rows).dictionary_encode()}), path)


def quick_gzip(path, mode, **options):
    return gzip.open(path, mode, compresslevel=0, **options)


WRITERS = {
    "a.jsonl": write_lines,
    "a.json": lambda path, rows: path.write_text(json.dumps(rows)),
    "a.json.gz": lambda path, rows: write_lines(path, rows, quick_gzip),
    "a.jsonl.bz2": lambda path, rows: write_lines(path, rows, bz2.open),
    "a.csv": write_csv,
    "semicolons.csv": lambda path, rows: write_csv(path, rows, delimiter=";"),
    "a.tsv": lambda path, rows: write_csv(path, rows, delimiter="\t"),
    "a.parquet": write_parquet,
    "a.parquet.gzip": lambda *file: write_parquet(*file, compression="gzip", row_group_size=7),
    "categories.parquet": write_categories,
}


def probe(*arguments, **options):
    return run(BUILD / "text_probe", *arguments, **options)


def parts(model, file, *column):
    return json.loads(probe("parts", model, 256, 64, file, *column).stdout)


def test_every_format_gives_the_same_windows(tiny, tmp_path, reader):
    texts = [f'{text}, "é";\n\t字' for text in random_rows(200, 80)] + [None]
    rows = [{"id": i, "text": text, "score": float("nan")} for i, text in enumerate(texts)]
    found = {}
    for name, write in WRITERS.items():
        write(tmp_path / name, rows)
        found[name] = parts(tiny(), tmp_path / name)
    assert found == dict.fromkeys(WRITERS, found["a.jsonl"])
    assert "skipped 1 empty row" in found["a.jsonl"]["messages"]
    assert not any("built-in" in message for message in found["a.jsonl"]["messages"])


def test_one_column_of_csv_has_no_separator(tiny, tmp_path, reader):
    texts = [f"{text}, a;b|c\td\x01e" for text in random_rows(100, 80)]
    write_lines(tmp_path / "a.jsonl", texts)
    (tmp_path / "a.csv").write_text("\n".join(["text", *texts]))
    assert parts(tiny(), tmp_path / "a.csv") == parts(tiny(), tmp_path / "a.jsonl")


def test_a_column_is_asked_for_by_name(tiny, tmp_path, reader):
    texts = random_rows(100, 80)
    write_lines(tmp_path / "a.jsonl", texts)
    write_parquet(tmp_path / "a.parquet", [{"body": text, "image": b"\xff"} for text in texts])
    assert parts(tiny(), tmp_path / "a.parquet", "body") == parts(tiny(), tmp_path / "a.jsonl")
    refusal = probe("parts", tiny(), 256, 64, tmp_path / "a.parquet", status=2).stderr
    assert '--column one of "body", "image"' in refusal


def test_pyarrow_splits_rows_as_python_s_csv_does():
    rng = random.Random(0)
    for _ in range(300):
        text = "".join(rng.choices(["a", "é", ",", ";", '"', '""', "\n", " ", "\ufeff"], k=40))
        lines = iter(io.StringIO(text + "x", newline="\n"))
        expected = [row for row in csv.reader(lines) if row][:-1]
        found = split_rows(text.encode(), ",")
        assert [cells for _, cells in found] == expected, text
        if found:
            assert split_rows(text.encode()[: found[-1][0]], ",") == found
    assert split_rows(b"," * 999 + b"\n", ",") == [(1000, [""] * 1000)]


@pytest.mark.parametrize(
    "tail", ["", "last,row", "\n\nshort\n", "id,text\n1,again\n", "1,2,3\n", '1,"open\nnever']
)
def test_both_readers_say_the_same_of_untidy_csv(tiny, tmp_path, tail):
    rows = [f'{i},"{text}\r\n"\r\n' for i, text in enumerate(random_rows(600, 80))]
    (tmp_path / "a.csv").write_text("\ufeffA title\n\nid,text\n" + "\n".join(rows) + tail)
    call = (BUILD / "text_probe", "parts", tiny(), "256", "64", tmp_path / "a.csv")
    arrow, pyarrow = (
        subprocess.run(call, env=os.environ | more, capture_output=True, check=False)
        for more in ({}, THROUGH_PYARROW)
    )
    assert (pyarrow.stdout, pyarrow.stderr) == (arrow.stdout, arrow.stderr)
    assert (b"line 1803," in arrow.stderr) == tail.startswith("1,")


@pytest.mark.parametrize("name", ["a.json.gz", "a.parquet"])
def test_half_a_file_is_refused(tiny, tmp_path, name, reader):
    file = tmp_path / name
    WRITERS[name](file, [{"text": text} for text in random_rows(100, 80)])
    file.write_bytes(file.read_bytes()[:4000])
    assert "is not a whole" in probe("parts", tiny(), 256, 64, file, status=2).stderr


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_tools_are_written_as_the_chat_template_writes_them(model, tmp_path, name, reader):
    chat = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Where is Leeds?"},
        {"role": "assistant", "content": "In England."},
    ]
    WRITERS[name](tmp_path / name, [{"messages": chat, "tools": TOOLS}])
    tokenizer = AutoTokenizer.from_pretrained(model)
    ids = json.loads(probe("eval", model, tmp_path / name, 4096, 4096).stdout)
    assert tokenizer.decode(ids) == tokenizer.apply_chat_template(chat, TOOLS, tokenize=False)


@pytest.mark.parametrize("name", ["a.txt", "a.jsonl", "a.json", "a.json.gz", "a.csv", "a.parquet"])
def test_memory_does_not_grow_with_the_file(tiny, tmp_path, name):
    file = tmp_path / name
    peaks = []
    for megabytes in (16, 64):
        texts = random_rows(megabytes * 1000, 1000)
        if name == "a.txt":
            file.write_text(" ".join(texts))
        else:
            WRITERS[name](file, [{"text": text} for text in texts])
        calls = [("parts", tiny(), 256, 64, file), ("eval", tiny(), file, 256, 64)]
        launch = (sys.executable, "-c", LAUNCHER, BUILD / "text_probe")
        peaks.append([int(run(*launch, *call).stdout) for call in calls])
    file.unlink()
    assert peaks[1] == pytest.approx(peaks[0], abs=20e6)


def test_a_large_table_is_read_under_the_least_cap(tiny, tmp_path):
    write_parquet(tmp_path / "a.parquet", [{"text": text} for text in random_rows(64_000, 1000)])
    options = ("--format", "mlx", "--bits", 4, "--rounding", "gptq", "--effort", "fast")
    call = ("quantize", tiny(), "-o", tmp_path / "out", *options, "--tokens", 1024)
    cap = least_memory(*call)
    assert peak_of(*call, "--calibration", tmp_path / "a.parquet", "--memory", cap) <= cap
