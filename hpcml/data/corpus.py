"""The corpus file: all documents' word ids in one HDF5 array. docs/formats.md gives the layout."""

import json
from bisect import bisect_left
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from hpcml.data.hdf5 import checksum_of
from hpcml.errors import InputError
from hpcml.kernels import ragged
from hpcml.kernels.strings import Strings

FORMAT, VERSION = "hpcml corpus", 1
MAX_DOCUMENT_TOKENS = 2**30
MAX_WORD_TOKENS = 2**31 - 1
CHUNK_TOKENS = 2**19

DTYPES = {
    "documents/starts": np.int64,
    "documents/tokens": np.int32,
    "ids/starts": np.int64,
    "ids/utf8": np.uint8,
    "vocabulary/starts": np.int64,
    "vocabulary/utf8": np.uint8,
    "vocabulary/counts": np.int64,
}


class Chunk(NamedTuple):
    """Consecutive whole documents."""

    first_document: int
    first_token: int
    starts: np.ndarray  # int64 [documents + 1], into `words`
    words: np.ndarray  # int32

    @property
    def documents(self) -> range:
        return range(self.first_document, self.first_document + len(self.starts) - 1)

    def part(self, first: int, last: int) -> "Chunk":
        """Some of the documents, by their places in the chunk."""
        starts = self.starts[first : last + 1]
        words = self.words[starts[0] : starts[-1]]
        return Chunk(
            self.first_document + first, self.first_token + starts[0], starts - starts[0], words
        )

    def positions(self) -> np.ndarray:
        """Of each token within its document."""
        return np.arange(len(self.words)) - np.repeat(self.starts[:-1], np.diff(self.starts))

    def keeping(self, kept: np.ndarray) -> "Chunk":
        """With only the marked tokens. Every document stays."""
        return self._replace(starts=ragged.starts_of(kept)[self.starts], words=self.words[kept])


class CorpusShape(NamedTuple):
    """What a job's need of memory follows from."""

    documents: int
    tokens: int
    words: int
    longest: int  # the tokens of one document


class Corpus:
    """A corpus file, open for reading. It reads only what is asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._file = h5py.File(path, "r", locking=False, rdcc_nbytes=0)
            self._check_format()
            self._arrays = {name: self._file[name] for name in DTYPES}
            self.about: dict[str, Any] = json.loads(self._file.attrs["about"])
            checksums = [int(array.attrs["crc32"]) for array in self._arrays.values()]
        except (OSError, KeyError) as error:
            raise self._damaged(str(error)) from None
        self.fingerprint = "".join(f"{checksum:08x}" for checksum in checksums)
        self.starts = self._arrays["documents/starts"]
        self.n_documents, self.n_tokens = len(self.starts) - 1, int(self.starts[-1])
        self.n_words = len(self._arrays["vocabulary/counts"])

    def vocabulary(self) -> Strings:
        return self._strings("vocabulary", range(self.n_words))

    def word_counts(self) -> np.ndarray:
        return self._arrays["vocabulary/counts"][:]

    def ids(self, documents: range) -> Strings:
        return self._strings("ids", documents)

    def tokens(self, begin: int, end: int) -> np.ndarray:
        words = self._arrays["documents/tokens"][begin:end]
        if words.view(np.uint32).max(initial=0) >= max(self.n_words, 1):
            raise self._damaged("a token is outside its vocabulary")
        return words

    def lengths(self) -> Iterator[np.ndarray]:
        """Of all documents, some at a time."""
        for first in range(0, self.n_documents, CHUNK_TOKENS):
            yield np.diff(self.starts[first : first + CHUNK_TOKENS + 1])

    def shape(self) -> CorpusShape:
        longest = max((int(lengths.max()) for lengths in self.lengths()), default=0)
        return CorpusShape(self.n_documents, self.n_tokens, self.n_words, longest)

    def tokens_in(self, documents: range) -> int:
        return int(self.starts[documents.stop] - self.starts[documents.start])

    def part(self, index: int, parts: int, within: range | None = None, padding: int = 0) -> range:
        """One of `parts` runs of documents with equal tokens, counting `padding` more for each."""
        documents = range(self.n_documents) if within is None else within

        def weight(document: int) -> int:
            return int(self.starts[document]) + padding * document

        def boundary(index: int) -> int:
            if index in (0, parts):
                return documents.stop if index else documents.start
            low, high = weight(documents.start), weight(documents.stop)
            goal = low + (high - low) * index / parts
            after = documents.start + bisect_left(documents, goal, key=weight)
            nearer_before = (
                after > documents.start and goal - weight(after - 1) < weight(after) - goal
            )
            return after - nearer_before

        return range(boundary(index), boundary(index + 1))

    def chunks(self, documents: range, size: int = CHUNK_TOKENS) -> Iterator[Chunk]:
        """The documents, about `size` tokens at a time."""
        for base in documents[::size]:
            starts = self.starts[base : min(base + size, documents.stop) + 1]
            self._check_starts(starts, self.n_tokens)
            for first, last in ragged.batches(starts, size):
                words = self.tokens(starts[first], starts[last])
                within = starts[first : last + 1] - starts[first]
                yield Chunk(base + first, int(starts[first]), within, words)

    def stretch(self, tokens: range) -> tuple[np.ndarray, np.ndarray]:
        """Any run of tokens, and the starts of the documents and parts of documents in it."""
        first, last = (bisect_left(self.starts, place) for place in (tokens.start + 1, tokens.stop))
        starts = np.concatenate([[0], self.starts[first:last] - tokens.start, [len(tokens)]])
        self._check_starts(starts, len(tokens))
        return starts, self.tokens(tokens.start, tokens.stop)

    def check(self) -> None:
        """Read it all, and compare the checksums."""
        for name, array in self._arrays.items():
            if checksum_of(array) != array.attrs["crc32"]:
                raise self._damaged(f"the checksum of {name} is wrong")

    def close(self) -> None:
        self._file.close()

    def _strings(self, group: str, rows: range) -> Strings:
        starts = self._arrays[f"{group}/starts"][rows.start : rows.stop + 1]
        return Strings(starts - starts[0], self._arrays[f"{group}/utf8"][starts[0] : starts[-1]])

    def _check_starts(self, starts: np.ndarray, end: int) -> None:
        if (np.diff(starts) < 0).any() or starts[0] < 0 or starts[-1] > end:
            raise self._damaged("its documents overlap")

    def _check_format(self) -> None:
        if self._file.attrs.get("format") != FORMAT:
            raise InputError(f"{self.path} is an HDF5 file, but not one from `hpcml corpus build`.")
        if (version := self._file.attrs["version"]) > VERSION:
            raise InputError(f"{self.path} has format version {version}. Upgrade hpcml to read it.")

    def _damaged(self, cause: str) -> InputError:
        return InputError(f"{self.path} is missing or damaged ({cause}). Build or copy it again.")
