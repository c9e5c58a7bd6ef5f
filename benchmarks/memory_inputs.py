"""Generated inputs that strain the memory, each in one way."""

import gzip
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet


def input_file(folder: Path, name: str) -> Path:
    """It is written on first use."""
    path = folder / name
    if not path.exists():
        WRITERS[name](path, np.random.default_rng(0))
    return path


def _dense(random: Any, rows: int, width: int, classes: int = 2) -> pa.Table:
    values = random.normal(size=(width, rows)).round(4)
    labels = (values[0] * classes).astype(int) % classes
    return pa.table({"label": labels} | {f"x{n}": column for n, column in enumerate(values)})


def _categories(random: Any, rows: int, levels: int) -> pa.Table:
    table = _dense(random, rows, 2)
    for name in "abc":
        texts = np.char.add(name, random.integers(levels, size=rows).astype(str))
        table = table.append_column(name, pa.array(texts))
    return table


def _write(path: Path, parts: Iterable[str]) -> None:
    with gzip.open(path, "wt", 1) if path.suffix == ".gz" else open(path, "w") as file:
        file.writelines(parts)


def _sparse_lines(random: Any, rows: int, width: int, start: str, ending: str) -> Iterable[str]:
    for number, row in enumerate(random.integers(1, width, size=(rows, 20)).tolist()):
        yield f"{number % 2} {start}{' '.join(f'{index}{ending}' for index in sorted(row))}\n"


def _text(
    random: Any, tokens: int, words: int, end: str = "\n", length: int = 100
) -> Iterable[str]:
    for _ in range(tokens // 10**6):
        for row in random.integers(words, size=(10**6 // length, length)).tolist():
            yield "w" + " w".join(map(str, row)) + end


def _npy(path: Path, random: Any) -> None:
    values = random.standard_normal((1_500_000, 64), np.float32)
    np.save(path, values)
    np.save(path.with_name("y.npy"), values[:, 0] > 0)


def _hdf5(path: Path, random: Any) -> None:
    with h5py.File(path, "w") as file:
        file["x"] = values = random.integers(100, size=(1_000_000, 50), dtype=np.int8)
        file["y"] = values[:, 0] > 50


def _parts(path: Path, random: Any) -> None:
    path.mkdir()
    for number in range(100):
        csv.write_csv(_dense(random, 15_000, 10), path / f"{number:03}.csv")


def _book(path: Path, random: Any) -> None:
    path.mkdir()
    _write(path / "book.txt", _text(random, 20 * 10**6, 1000))


def _matrix_market(path: Path, random: Any) -> None:
    rows = 60_000
    cells = (f"{row + 1} {(row + 7 * n) % 5000 + 1} 2\n" for row in range(rows) for n in range(100))
    head = f"%%MatrixMarket matrix coordinate integer general\n{rows} 5000 {100 * rows}\n"
    _write(path, [head, *cells])


WRITERS: dict[str, Callable[[Path, Any], Any]] = {
    "long.csv": lambda path, r: csv.write_csv(_dense(r, 3_000_000, 10), path),
    "classes.csv": lambda path, r: csv.write_csv(_dense(r, 100_000, 5, 200), path),
    "wide.csv": lambda path, r: csv.write_csv(_dense(r, 4000, 2000), path),
    "categories.csv": lambda path, r: csv.write_csv(_categories(r, 1_500_000, 400_000), path),
    "long.parquet": lambda path, r: parquet.write_table(_dense(r, 2_000_000, 30), path),
    "wide.parquet": lambda path, r: parquet.write_table(_dense(r, 60_000, 400), path),
    "zeros.csv.gz": lambda path, _: _write(
        path,
        ["label" + "".join(f",x{n}" for n in range(50)) + "\n"]
        + [f"0{',0' * 50}\n1{',1' * 50}\n" * 1000] * 500,
    ),
    "parts": _parts,
    "x.npy": _npy,
    "bytes.h5": _hdf5,
    "sparse.libsvm": lambda path, r: _write(path, _sparse_lines(r, 200_000, 500_000, "", ":0.3")),
    "narrow.libsvm": lambda path, r: _write(path, _sparse_lines(r, 30_000, 3000, "", ":1")),
    "huge-index.libsvm": lambda path, r: _write(path, _sparse_lines(r, 1000, 10**9, "", ":1")),
    "hashed.vw": lambda path, r: _write(path, _sparse_lines(r, 300_000, 10**6, "|a ", "x")),
    "text.txt": lambda path, r: _write(path, _text(r, 8 * 10**6, 200_000)),
    "short.txt": lambda path, r: _write(path, _text(r, 2 * 10**6, 50_000)),
    "words.txt": lambda path, r: _write(path, _text(r, 4 * 10**6, 10**9)),
    "line.txt": lambda path, r: _write(path, _text(r, 20 * 10**6, 1000, " ")),
    "line.txt.gz": lambda path, r: _write(path, _text(r, 20 * 10**6, 1000, ",")),
    "returns.txt": lambda path, r: _write(path, _text(r, 20 * 10**6, 1000, "\r")),
    "line.jsonl": lambda path, r: _write(
        path, [json.dumps({"text": "".join(_text(r, 12 * 10**6, 1000, " "))})]
    ),
    "books.parquet": lambda path, r: parquet.write_table(
        pa.table({"text": list(_text(r, 20 * 10**6, 1000, "", 20_000))}), path
    ),
    "book": _book,
    "count.dat": lambda path, _: _write(path, ["1 0:60000000\n"]),
    "cells.mtx": _matrix_market,
    "questions.txt": lambda path, r: _write(
        path, ("w{} w{} w{} w{}\n".format(*row) for row in r.integers(9999, size=(500, 4)))
    ),
}
