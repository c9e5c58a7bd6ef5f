"""What every reader makes of its input: batches of documents whose words are numbered."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from hpcml.data.corpus import MAX_DOCUMENT_TOKENS
from hpcml.data.tokenizer import Tokenizer
from hpcml.errors import InputError
from hpcml.kernels import ragged
from hpcml.kernels.compile import kernel
from hpcml.kernels.random import below, bits
from hpcml.kernels.strings import Numbering, Strings

T = TypeVar("T")
BATCH_SIZE = 2**20  # characters or tokens


class Batch(NamedTuple):
    lengths: np.ndarray  # of each document
    tokens: np.ndarray  # as the lexicon numbers them
    ids: Sequence[str] | None = None  # without any, the documents are numbered from 1


class Lexicon:
    """One rank's words, numbered as it meets them."""

    def __init__(self, pretokenized: bool, separator: str | None) -> None:
        self._separator = "\t" if separator in ("tab", r"\t") else separator
        self.tokenizer, self.words = Tokenizer(pretokenized), Numbering()

    def batch_of_texts(self, texts: Sequence[str], ids: Sequence[str] | None = None) -> Batch:
        if self._separator:
            parts = (text.replace("\n", self._separator).split(self._separator) for text in texts)
            documents = [list(filter(None, map(str.strip, each))) for each in parts]
            return self.batch_of_tokens(documents)._replace(ids=ids)
        lengths, tokens = self.tokenizer.split(texts)
        return Batch(lengths, self.words.add(tokens), ids)

    def batch_of_tokens(self, documents: Sequence[Sequence[str]]) -> Batch:
        tokens = Strings.of(chain.from_iterable(documents))
        return Batch(np.fromiter(map(len, documents), np.int64), self.words.add(tokens.spans()))


class Source(Protocol):
    """An input: a file, a folder, or data in memory."""

    name: str
    size: int

    def batches(self, begin: int, end: int, lexicon: Lexicon) -> Iterator[Batch]:
        """The documents that belong to this part of `size`. Parts that tile it give each once."""


def grouped(items: Iterable[T], sizes: Iterable[int]) -> Iterator[list[T]]:
    """Items in lists of about BATCH_SIZE."""
    group, total = [], 0
    for item, size in zip(items, sizes, strict=True):
        group.append(item)
        total += size + 1
        if total >= BATCH_SIZE:
            yield group
            group, total = [], 0
    if group:
        yield group


def batches_of_bags(
    starts: np.ndarray, words: np.ndarray, counts: np.ndarray, name: str
) -> Iterator[Batch]:
    """Documents given as word counts, in the form of a CSR matrix.

    Each is put in an order that looks random, so that any part of it is a fair sample of it.
    """
    own = np.minimum(counts[starts[0] : starts[-1]].astype(np.int64), MAX_DOCUMENT_TOKENS + 1)
    token_starts = ragged.starts_of(own)[starts - starts[0]]
    if np.diff(token_starts).max(initial=0) > MAX_DOCUMENT_TOKENS:
        raise InputError(f"{name} has a document of more than 2^30 tokens. Divide it.")
    for first, last in ragged.batches(token_starts, BATCH_SIZE):
        cells = slice(starts[first], starts[last])
        within = token_starts[first : last + 1] - token_starts[first]
        tokens = np.repeat(words[cells].astype(np.int32), counts[cells].astype(np.int64))
        _shuffle(within, tokens)
        yield Batch(np.diff(within), tokens)


@kernel
def _shuffle(starts: np.ndarray, tokens: np.ndarray) -> None:
    for document in range(len(starts) - 1):
        own = tokens[starts[document] : starts[document + 1]]
        for i in range(1, len(own)):
            j = below(bits(len(own), i), i + 1)
            own[i], own[j] = own[j], own[i]
