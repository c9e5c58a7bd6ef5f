"""The default start: passages that share telling words begin in one topic.

From random topics, the first fifty sweeps or so do little but find such groups. Here documents are
cut into passages, and each passage takes the topic for which its words vote. At first a word votes
for an arbitrary topic of its own, so passages gather around their keywords. In later rounds it
votes for the topic in which it is most probable. The result is the same on any number of ranks.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy import uint32

from hpcml.data.corpus import Chunk
from hpcml.kernels.compile import kernel
from hpcml.kernels.random import below, bits, key_of, uniform
from hpcml.kernels.rows import COLUMN, COUNT, SparseRows, cells_of
from hpcml.lda.tokens import topic_dtype
from hpcml.parallel.world import World

ROUNDS = 4  # after the first
_PASSAGE_TOKENS = (8, 256)
_PASSAGES_PER_TOPIC = 4  # at least, where passages can be made that short
_STRAYS = 16  # one token in so many starts anywhere, so that no topic begins empty


class Votes(NamedTuple):
    topics: np.ndarray  # for each word
    weights: np.ndarray


class Clusters:
    def __init__(self, word_counts: np.ndarray, n_documents: int, n_topics: int, seed: int) -> None:
        tokens, self._n_topics, self._key = int(word_counts.sum()), n_topics, key_of(seed, 0)
        self._length = int(np.clip(tokens // (_PASSAGES_PER_TOPIC * n_topics), *_PASSAGE_TOKENS))
        passages = max(n_documents, tokens / self._length)
        self._rarity = np.log1p(passages / np.maximum(word_counts, 1), dtype=np.float32)
        # A keyword must be frequent enough to gather a topic's share of the passages.
        weights = np.where(word_counts >= passages / n_topics, self._rarity, self._rarity / 1000)
        own = np.arange(len(word_counts)) % n_topics
        jitter = 1 + uniform(key_of(seed, np.arange(len(weights)))).astype(np.float32) / 4
        self._votes = Votes(own.astype(uint32), weights * jitter)

    def topics(self, chunk: Chunk) -> np.ndarray:
        """Each token's passage's topic."""
        topics = np.empty(len(chunk.words), topic_dtype(self._n_topics))
        _elect(
            chunk.starts, chunk.words, self._length, self._votes, np.zeros(self._n_topics), topics
        )
        return topics

    def first_topics(self, chunk: Chunk) -> np.ndarray:
        topics = self.topics(chunk)
        scatter(topics, self._n_topics, _STRAYS, self._key, chunk.first_token)
        return topics

    def revise(
        self, owned: Iterable[tuple[np.ndarray, SparseRows]], totals: np.ndarray, world: World
    ) -> None:
        """Collective. Given the words and rows that this rank owns, as `topics` has filled them."""
        self._votes.topics[:] = self._votes.weights[:] = 0
        inverse_totals = 1 / np.maximum(totals, 1)
        for words, rows in owned:
            _find_favourites(words, rows, inverse_totals, self._votes)
        world.sum(self._votes.topics)
        world.sum(self._votes.weights)[:] *= self._rarity**2


@kernel
def scatter(
    topics: np.ndarray, n_topics: int, one_in: int, key: np.uint64, first_token: int
) -> None:
    """Give some tokens a random topic."""
    for token in range(len(topics)):
        random_bits = bits(key, first_token + token)
        if below(random_bits >> np.uint64(32), one_in) == 0:
            topics[token] = below(random_bits, n_topics)


@kernel
def _elect(
    starts: np.ndarray,
    words: np.ndarray,
    length: int,
    votes: Votes,
    sums: np.ndarray,
    out: np.ndarray,
) -> None:
    for document in range(len(starts) - 1):
        start, size = starts[document], starts[document + 1] - starts[document]
        passages = (size + length - 1) // length
        for passage in range(passages):
            first = start + size * passage // passages
            last = start + size * (passage + 1) // passages
            best, most = uint32(0), -1.0
            for word in words[first:last]:
                topic = votes.topics[uint32(word)]
                sums[topic] += votes.weights[uint32(word)]
                if sums[topic] > most:
                    best, most = topic, sums[topic]
            for token in range(np.uint64(first), np.uint64(last)):
                sums[votes.topics[uint32(words[token])]], out[token] = 0, best


@kernel
def _find_favourites(
    words: np.ndarray, rows: SparseRows, inverse_totals: np.ndarray, votes: Votes
) -> None:
    for row, word in enumerate(words):
        for cell in cells_of(rows, row):
            topic = rows.cells[cell, COLUMN]
            probability = rows.cells[cell, COUNT] * inverse_totals[topic]
            if probability > votes.weights[word]:
                votes.topics[word], votes.weights[word] = topic, probability
