"""The benchmark corpora, built once into a cache outside the repository."""

import os
import random
import re
from collections import Counter
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from hpcml.data.fetch import fetch
from hpcml.data.packaged import mix_texts

CACHE = Path(os.environ.get("HPCML_BENCHMARK_DIR", Path.home() / ".cache" / "hpcml-benchmarks"))
HELD_OUT = 2000
SHAPES = ("mix", "sorted", "short", "long")


class Split(NamedTuple):
    """Two files with a document a line and a space between tokens."""

    train: Path
    test: Path


def _write(path: Path, lines: Iterable[str]) -> None:
    path.write_text("".join(line + "\n" for line in lines), encoding="utf-8")


def _shuffled(items: list) -> list:
    return random.Random(0).sample(items, len(items))


def _pieces(documents: list[list[str]], length: int) -> list[list[str]]:
    tokens = list(chain.from_iterable(documents))
    return [tokens[start : start + length] for start in range(0, len(tokens), length)]


def raw_mix() -> Path:
    """The untokenised text, shuffled, a document a line."""
    return fetch("mix", CACHE, None)


def lda_split(shape: str) -> Split:
    """`mix` filtered for topic models, in one of SHAPES.

    `sorted` keeps the sources' order. `short` and `long` cut that order into documents of 20 and
    5,000 tokens and shuffle them; their held-out documents are cut to 20 tokens and left whole.
    """
    split = Split(CACHE / f"{shape}-train.txt", CACHE / f"{shape}-test.txt")
    if split.test.exists():
        return split
    documents = [re.findall(r"[^\W\d_]{3,}", text.lower()) for text in mix_texts()]
    counts = Counter(chain.from_iterable(documents))
    kept = {word for word, count in counts.items() if count >= 5} - ENGLISH_STOP_WORDS
    documents = [words for d in documents if (words := [word for word in d if word in kept])]
    held_out = set(_shuffled(list(range(len(documents))))[:HELD_OUT])
    train = [words for index, words in enumerate(documents) if index not in held_out]
    test = [documents[index] for index in sorted(held_out)]
    if shape == "short":
        train, test = _pieces(train, 20), _pieces(test, 20)
    if shape == "long":
        train = _pieces(train, 5000)
    _write(split.train, map(" ".join, train if shape == "sorted" else _shuffled(train)))
    _write(split.test, map(" ".join, test))
    return split


def generated(path: Path, tokens: int, words: int = 100_000) -> Path:
    """Zipf-shaped text in documents of 100 tokens, each a mix of three of 100 planted topics."""
    letters = np.array(list(b"abcdefghijklmnopqrstuvwxyz"), np.uint8)
    spelled = np.full((words, 8), ord(" "), np.uint8)
    spelled[:, :6] = letters[np.arange(words)[:, None] // 26 ** np.arange(6) % 26]
    chance = np.random.default_rng(0)
    with open(path, "wb") as file:
        for _ in range(tokens // 10**6):
            topics = chance.integers(100, size=(10**4, 3))[:, np.arange(100) % 5 % 3]
            ranks = ((words / 100) ** chance.random((10**4, 100), np.float32)).astype(int) - 1
            # A topic has its own word at each rank, but shares those of odd rank with another.
            text = spelled.view(np.uint64)[100 * ranks + (topics >> ranks % 2)].view(np.uint8)
            text[:, -1, -1] = ord("\n")
            file.write(text)
    return path


def word_mix() -> Path:
    """`mix` in lower case with all its words, and without those seen under 5 times."""
    path = CACHE / "mix-words.txt"
    if not path.exists():
        lines = raw_mix().read_text(encoding="utf-8").lower().splitlines()
        documents = [re.findall(r"[^\W\d_]+", line) for line in lines]
        counts = Counter(chain.from_iterable(documents))
        _write(path, (" ".join(word for word in words if counts[word] >= 5) for words in documents))
    return path
