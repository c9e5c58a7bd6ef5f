"""A block's tokens in word order: the layout in which samplers visit them."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from hpcml.data.corpus import Chunk
from hpcml.kernels.compile import kernel
from hpcml.kernels.ragged import starts_of
from hpcml.kernels.rows import SparseRows, drain_into_row
from hpcml.kernels.tally import Tally, add


def topic_dtype(n_topics: int) -> Any:
    return np.uint16 if n_topics < 2**16 else np.uint32


class Tokens(NamedTuple):
    """Within a word, tokens keep their corpus order. A token's index here is its slot."""

    words: np.ndarray  # int64, ascending: those that the block has
    starts: np.ndarray  # int64 [words + 1]
    topics: np.ndarray

    @classmethod
    def for_chunks(cls, chunks: Iterable[Chunk], n_words: int, n_topics: int) -> "Tokens":
        """With the topics still to be filled in."""
        counts = np.zeros(n_words, np.uint32)
        for chunk in chunks:
            _count_words(chunk.words, counts)
        words = np.flatnonzero(counts)
        starts = starts_of(counts[words])
        return cls(words, starts, np.zeros(starts[-1], topic_dtype(n_topics)))

    def within(self, words: range) -> "Tokens":
        """The tokens of a slice of the vocabulary. Their slots stay as they are."""
        first, last = np.searchsorted(self.words, [words.start, words.stop])
        return Tokens(self.words[first:last], self.starts[first : last + 1], self.topics)

    def room_for_rows(self, n_topics: int, cells_per_token: int) -> SparseRows:
        cells = np.minimum(cells_per_token * np.diff(self.starts), n_topics).sum()
        return SparseRows.with_room(len(self.words), int(cells) + 1)

    def word_topic_counts(self, n_topics: int) -> SparseRows:
        rows = self.room_for_rows(n_topics, 1)
        count_rows(self.starts, self.topics, Tally.zeros(n_topics), rows)
        return rows.trimmed()


class Cursor:
    """Finds the slots of a block's tokens, given all its chunks in order."""

    def __init__(self, tokens: Tokens, n_words: int) -> None:
        self._next = np.zeros(n_words, np.uint32)
        self._next[tokens.words] = tokens.starts[:-1]

    def slots(self, chunk: Chunk) -> np.ndarray:
        slots = np.empty(len(chunk.words), np.intp)
        _next_slots(chunk.words, self._next, slots)
        return slots


@kernel
def _count_words(words: np.ndarray, counts: np.ndarray) -> None:
    for word in words:
        counts[np.uint32(word)] += 1


@kernel
def _next_slots(words: np.ndarray, following: np.ndarray, slots: np.ndarray) -> None:
    for i in range(len(words)):
        slots[i] = following[np.uint32(words[i])]
        following[np.uint32(words[i])] += 1


@kernel
def count_rows(starts: np.ndarray, topics: np.ndarray, tally: Tally, rows: SparseRows) -> None:
    """How often each row of a ragged array of topics has each topic."""
    for row in range(len(starts) - 1):
        for topic in topics[starts[row] : starts[row + 1]]:
            add(tally, topic, 1)
        drain_into_row(tally, rows, row)
