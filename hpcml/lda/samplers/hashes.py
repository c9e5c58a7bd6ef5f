"""Each document's topic counts as a hash table, and its tokens' topics in order: O(1) access."""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from hpcml.kernels.compile import inline, kernel
from hpcml.kernels.ragged import starts_of
from hpcml.kernels.random import below
from hpcml.kernels.tally import Tally
from hpcml.kernels.vector import aligned_full, choose
from hpcml.lda.samplers.entries import count_at, one_count, topic_at
from hpcml.lda.samplers.word import Task, count_token
from hpcml.lda.tokens import topic_dtype


class DocumentHashes(NamedTuple):
    entries: np.ndarray  # open addressing with linear probing, at most half full
    starts: np.ndarray  # of each document's table, and the end of the last
    topics: np.ndarray  # in corpus order
    token_starts: np.ndarray  # of each document in `topics`
    document_of: np.ndarray  # for each token
    position_of: np.ndarray  # for each token, in `topics`

    @classmethod
    def empty(cls, lengths: np.ndarray, n_topics: int, dtype: Any) -> "DocumentHashes":
        starts, token_starts = starts_of(2 * np.minimum(lengths, n_topics) + 2), starts_of(lengths)
        topics = np.empty(token_starts[-1], topic_dtype(n_topics))
        by_token = np.empty(len(topics), np.uint32), np.empty(len(topics), np.uint32)
        return cls(
            aligned_full(starts[-1], n_topics, dtype), starts, topics, token_starts, *by_token
        )

    @staticmethod
    def bytes_per(entry_bytes: int, topic_bytes: int) -> tuple[int, int]:
        return 8 + topic_bytes + 2 * entry_bytes, 16 + 2 * entry_bytes

    def place(self, first: int, starts: np.ndarray, slots: np.ndarray) -> None:
        self.document_of[slots] = np.repeat(first + np.arange(len(starts) - 1), np.diff(starts))
        self.position_of[slots] = self.token_starts[first] + np.arange(len(slots))

    def fill(self, first: int, starts: np.ndarray, topics: np.ndarray, n_topics: int) -> None:
        self.topics[self.token_starts[first] :][: len(topics)] = topics
        _fill(self, first, first + len(starts) - 1)

    def tidy(self, n_topics: int) -> None:
        """Where a count lies changes nothing that is drawn."""


class Hash(NamedTuple):
    """One document's table."""

    entries: np.ndarray
    start: np.uint64
    end: np.uint64


@inline
def hash_of(documents: DocumentHashes, document: Any) -> Hash:
    starts = documents.starts
    first, last = starts[uint64(document)], starts[uint64(document) + uint64(1)]
    return Hash(documents.entries, uint64(first), uint64(last))


@inline
def home_of(table: Hash, topic: Any) -> Any:
    return table.start + below(uint64(topic) * uint64(0x9E3779B1), table.end - table.start)


@inline
def _after(table: Hash, place: Any) -> Any:
    return choose(place + uint64(1) == table.end, table.start, place + uint64(1))


@inline
def probe(table: Hash, topic: Any) -> Any:
    """The topic's place, or the empty one where it would go."""
    place = home_of(table, topic)
    while (topic_at(table.entries, place) != topic) & (count_at(table.entries, place) != 0):
        place = _after(table, place)
    return place


@inline
def increment(table: Hash, topic: Any) -> None:
    entries, place = table.entries, probe(table, topic)
    entries[place] = (count_at(entries, place) + uint64(1)) * one_count(entries) | topic


@inline
def decrement(table: Hash, place: Any) -> None:
    """An emptied place is filled by shifting later entries back, so that no probe ends early."""
    entries = table.entries
    entries[place] -= one_count(entries)
    if count_at(entries, place):
        return
    later = _after(table, place)
    while count_at(entries, later):
        home = home_of(table, topic_at(entries, later))
        if (home <= place) ^ (place < later) ^ (later < home) == 0:  # home, place, later: in turn
            entries[place], place = entries[later], later
        later = _after(table, later)
    entries[place] = entries[later]


@inline
def document_count(documents: DocumentHashes, token: Any, topic: Any) -> int:
    """n_dk of the token's document, with the token itself."""
    table = hash_of(documents, documents.document_of[token])
    return int(np.int64(count_at(table.entries, probe(table, uint64(topic)))))


@inline
def move_token(task: Task, documents: DocumentHashes, counts: Tally, token: Any, new: Any) -> None:
    """Give it another topic, in all the counts."""
    table, old = hash_of(documents, documents.document_of[token]), uint64(task.tokens.topics[token])
    task.tokens.topics[token] = documents.topics[documents.position_of[token]] = new
    count_token(task, counts, old, -1)
    count_token(task, counts, new, 1)
    increment(table, uint64(new))
    decrement(table, probe(table, old))


@kernel
def _fill(documents: DocumentHashes, first: int, last: int) -> None:
    for document in range(first, last):
        starts, table = documents.token_starts, hash_of(documents, document)
        for topic in documents.topics[starts[document] : starts[document + 1]]:
            increment(table, uint64(topic))
