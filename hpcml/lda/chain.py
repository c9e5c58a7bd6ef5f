"""A sampler on a few documents with a plain matrix for its table, and the truth to hold it to."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from scipy.special import gammaln

from hpcml.errors import InputError
from hpcml.kernels.ragged import starts_of
from hpcml.kernels.random import key_of
from hpcml.kernels.rows import SparseRows
from hpcml.lda.samplers import Sampler
from hpcml.lda.samplers.entries import entry_dtype
from hpcml.lda.samplers.word import Task, topic_vector
from hpcml.lda.tokens import Tokens, topic_dtype

_MOST_STATES = 2**16
Documents = Sequence[Sequence[int]]


def posterior_distance(
    sampler: Sampler,
    documents: Documents = ((0, 0, 1), (1, 2)),
    alpha: Sequence[float] = (0.4, 0.9),
    beta: float = 0.3,
    sweeps: int = 30_000,
) -> float:
    """The total variation between a long chain's states and the posterior, found by enumeration.

    Documents are lists of word numbers. With the defaults, an exact sampler stays under 0.025.
    """
    tokens = sum(map(len, documents))
    if len(alpha) ** tokens > _MOST_STATES:
        raise InputError(f"There are over {_MOST_STATES:,} states. Give fewer tokens or topics.")
    chain = Chain(sampler, documents, [0] * tokens, alpha, beta)
    states = [chain.sweep(key) for key in key_of(np.arange(sweeps))]
    return distance_from_posterior(states, documents, alpha, beta)


class Chain:
    def __init__(
        self,
        sampler: Sampler,
        documents: Documents,
        topics: Any,
        alpha: Any,
        beta: float,
        others: np.ndarray | None = None,
        dtype: Any = None,
    ) -> None:
        """`others` holds counts of tokens elsewhere, by word and topic."""
        self.sampler, self.alpha, self.beta = sampler, np.asarray(alpha), beta
        words = np.concatenate(documents)
        lengths = np.array(list(map(len, documents)))
        n_topics = len(alpha)
        order, topics = np.argsort(words, kind="stable"), np.array(topics, topic_dtype(n_topics))
        self.slots = np.argsort(order)
        self.tokens = Tokens(
            np.arange(words.max() + 1), starts_of(np.bincount(words)), topics[order]
        )
        self.documents = sampler.documents.empty(
            lengths, n_topics, dtype or entry_dtype(n_topics, lengths.max())
        )
        self.documents.place(0, starts_of(lengths), self.slots)
        self.documents.fill(0, starts_of(lengths), topics, n_topics)
        self.counts = (
            np.zeros((words.max() + 1, n_topics), np.int32)
            if others is None
            else others.astype(np.int32)
        )
        np.add.at(self.counts, (words, topics), 1)
        self._totals = self.counts.sum(axis=0, dtype=float)
        self._alpha = topic_vector(n_topics, alpha)
        self._deltas = self.tokens.room_for_rows(n_topics, 2)

    def sweep(self, key: Any, words: int | None = None, mh_steps: int = 2) -> np.ndarray:
        """Resample the tokens of the first `words` words. Returns all topics, in corpus order."""
        tokens = self.tokens.within(range(words or len(self.counts)))
        rows = SparseRows.from_dense(self.counts[:words])
        deltas = self._deltas._replace(starts=0 * tokens.starts)
        betas = np.float32(self.beta), np.float32(self.beta * len(self.counts))
        task = Task(
            tokens, rows, tokens.words, self._totals, self._alpha, *betas, np.uint64(key), deltas
        )
        self.sampler.sample(task, self.documents, mh_steps)
        deltas.trimmed().add_to(self.counts, tokens.words)
        return self.tokens.topics[self.slots]


def log_joint(documents: Documents, topics: Any, alpha: Any, beta: float, n_words: int) -> float:
    by_document, by_word = np.zeros((len(documents), len(alpha))), np.zeros((len(alpha), n_words))
    np.add.at(by_document, (np.repeat(range(len(documents)), list(map(len, documents))), topics), 1)
    np.add.at(by_word, (topics, np.concatenate(documents).astype(int)), 1)

    def polya(counts: np.ndarray, prior: np.ndarray) -> float:
        rows = gammaln(prior.sum()) - gammaln(counts.sum(axis=1) + prior.sum())
        return rows.sum() + (gammaln(counts + prior) - gammaln(prior)).sum()

    return polya(by_document, np.asarray(alpha)) + polya(by_word, np.full(n_words, beta))


def distance_from_posterior(states: Any, documents: Documents, alpha: Any, beta: float) -> float:
    """Total variation between the states' frequencies and the enumerated posterior."""
    shape, n_words = [len(alpha)] * len(states[0]), np.concatenate(documents).max() + 1
    exact = np.exp(
        [log_joint(documents, list(z), alpha, beta, n_words) for z in product(*map(range, shape))]
    )
    seen = np.bincount(np.ravel_multi_index(np.transpose(states), shape), minlength=len(exact))
    return np.abs(seen / seen.sum() - exact / exact.sum()).sum() / 2
