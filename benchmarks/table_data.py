"""The benchmark tables, built once into the cache.

`flights` is three million US flights of 2001 (Bureau of Transportation Statistics, as shipped in
vega-datasets). `fashion` is Fashion-MNIST (Zalando Research).
"""

import gzip
import io
import subprocess
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import dump_svmlight_file
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import OneHotEncoder

from benchmarks.datasets import CACHE, Split, lda_split

CATEGORIES = ["month", "day", "weekday", "hour", "origin", "destination"]
CROSSES = ["origin*destination", "month*day", "origin*hour", "weekday*hour", "origin*month*day"]


def _cached(name: str, write: Callable[[Path, int], None]) -> Split:
    """`write` makes the training file given 0, and the test file given 1."""
    split = Split(CACHE / f"train-{name}", CACHE / f"test-{name}")
    if not split.test.exists():
        for part, path in enumerate(split):
            write(path, part)
    return split


def _all_flights() -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["npm", "pack", "--silent", "vega-datasets@3.3.1"], cwd=folder, check=True)
        with tarfile.open(next(Path(folder).glob("*.tgz"))) as archive:
            data = archive.extractfile("package/data/flights-3m.parquet").read()
    raw = pd.read_parquet(io.BytesIO(data)).sample(frac=1, random_state=0, ignore_index=True)
    date = raw["date"].dt
    parts = {"month": date.month, "day": date.day, "weekday": date.weekday, "hour": date.hour}
    table = pd.DataFrame({"label": (raw["delay"] > 15).astype(int), **parts})
    return table.join(raw[["distance", "origin", "destination", "delay"]])


def flights_parquet() -> Split:
    """Shuffled. The label says whether `delay` is over 15 minutes."""

    def write(path: Path, part: int) -> None:
        flights = _all_flights()
        (flights[2_700_000:] if part else flights[:2_700_000]).to_parquet(path, index=False)

    return _cached("flights.parquet", write)


def flights_frame(part: int) -> pd.DataFrame:
    return pd.read_parquet(flights_parquet()[part])


def flights_csv() -> Split:
    """Without the delay."""

    def write(path: Path, part: int) -> None:
        flights_frame(part).drop(columns="delay").to_csv(path, index=False)

    return _cached("flights.csv", write)


def _crossed(part: int) -> pd.DataFrame:
    """Twelve columns of text."""
    flights = flights_frame(part)
    table = flights[CATEGORIES].assign(distance=flights["distance"] // 100).astype(str)
    for cross in CROSSES:
        first, *others = cross.split("*")
        table[cross] = table[first].str.cat(table[others], sep="_")
    return table


def flights_vw() -> Split:
    def write(path: Path, part: int) -> None:
        table, labels = _crossed(part), 2 * flights_frame(part)["label"] - 1
        features = [
            letter + table[name] for letter, name in zip("abcdefghijkl", table, strict=True)
        ]
        path.write_text("\n".join((labels.astype(str) + " |").str.cat(features, sep=" ")) + "\n")

    return _cached("flights.vw", write)


def flights_libsvm() -> Split:
    def write(path: Path, part: int) -> None:
        encoder = OneHotEncoder(handle_unknown="ignore").fit(_crossed(0))
        labels = 2 * flights_frame(part)["label"] - 1
        dump_svmlight_file(encoder.transform(_crossed(part)), labels, str(path), zero_based=False)

    return _cached("flights.libsvm", write)


def fashion() -> tuple[Split, Split]:
    """The pixels as float32, and the labels."""

    def read(part: int, name: str, header: int) -> np.ndarray:
        folder = CACHE / "fashion"
        if not folder.exists():
            with tempfile.TemporaryDirectory() as download:
                subprocess.run(
                    ["apt-get", "download", "dataset-fashion-mnist"], cwd=download, check=True
                )
                subprocess.run(
                    ["dpkg", "-x", next(Path(download).glob("*.deb")), folder], check=True
                )
        path = next(folder.rglob(f"{'t10k' if part else 'train'}-{name}-*.gz"))
        return np.frombuffer(gzip.decompress(path.read_bytes())[header:], np.uint8)

    def write_pixels(path: Path, part: int) -> None:
        np.save(path, read(part, "images", 16).reshape(-1, 784).astype(np.float32))

    def write_labels(path: Path, part: int) -> None:
        np.save(path, read(part, "labels", 8))

    return _cached("fashion.npy", write_pixels), _cached("fashion-labels.npy", write_labels)


def tf_idf() -> Path:
    """`mix` as LIBSVM. A document's label is the logarithm of its length."""
    path = CACHE / "mix-tf-idf.libsvm"
    if not path.exists():
        lines = lda_split("mix").train.read_text().splitlines()
        matrix = TfidfVectorizer(analyzer=str.split).fit_transform(lines)
        dump_svmlight_file(
            matrix, np.log([len(line) for line in lines]), str(path), zero_based=False
        )
    return path
