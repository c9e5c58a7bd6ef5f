"""Documents' topic shares, in a form whose size does not grow with the number of topics."""

from typing import Any, NamedTuple

import numpy as np

from hpcml.kernels import ragged
from hpcml.kernels.compile import inline, kernel
from hpcml.kernels.rows import COLUMN, COUNT, SparseRows


class Shares(NamedTuple):
    """Document d has values[i] of topics[i] in its range, and others[d] x alpha_k of the rest."""

    starts: np.ndarray
    topics: np.ndarray
    values: np.ndarray
    others: np.ndarray

    @classmethod
    def with_room(cls, documents: int, cells: int) -> "Shares":
        listed = np.empty(cells, np.uint32), np.empty(cells, np.float32)
        return cls(np.zeros(documents + 1, np.int64), *listed, np.empty(documents))

    @classmethod
    def of_counts(cls, counts: SparseRows, lengths: np.ndarray, alpha: np.ndarray) -> "Shares":
        """(n_dk + alpha_k) / (n_d + sum of alpha)"""
        topics, others = counts.cells[:, COLUMN], 1 / (lengths + alpha.sum())
        values = (counts.cells[:, COUNT] + alpha[topics]) * others[counts.row_of_cells()]
        return cls(counts.starts, topics.astype(np.uint32), values.astype(np.float32), others)

    @classmethod
    def join(cls, parts: list["Shares"]) -> "Shares":
        listed = [slice(*part.starts[[0, -1]]) for part in parts]
        return cls(
            ragged.join_starts([part.starts for part in parts]),
            np.concatenate([part.topics[at] for part, at in zip(parts, listed, strict=True)]),
            np.concatenate([part.values[at] for part, at in zip(parts, listed, strict=True)]),
            np.concatenate([part.others for part in parts]),
        )

    def take(self, documents: np.ndarray) -> "Shares":
        starts, topics = ragged.take(self.starts, self.topics, documents)
        values = ragged.take(self.starts, self.values, documents)[1]
        return Shares(starts, topics, values, self.others[documents])

    def part(self, first: int, last: int) -> "Shares":
        return self._replace(starts=self.starts[first : last + 1], others=self.others[first:last])

    def dense(self, alpha: np.ndarray) -> np.ndarray:
        """float32 [documents, topics]"""
        matrix = np.outer(self.others, alpha).astype(np.float32)
        listed = slice(*self.starts[[0, -1]])
        documents = np.repeat(np.arange(len(matrix)), np.diff(self.starts))
        matrix[documents, self.topics[listed]] = self.values[listed]
        return matrix

    def top(self, alpha: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
        """Each document's n greatest topics, and their shares."""
        shape = len(self.others), n
        topics, values = np.zeros(shape, np.int32), np.full(shape, -1, np.float32)
        likeliest = np.argsort(-alpha, kind="stable")[:n]
        _top(self, alpha, likeliest, np.zeros(len(alpha), bool), topics, values)
        return topics, values


@inline
def offer(names: np.ndarray, values: np.ndarray, name: Any, value: Any) -> None:
    """Keep a list of the greatest values, in falling order. Of equals, the lower name wins."""
    place = len(values)
    while place and (value, -np.int64(name)) > (values[place - 1], -np.int64(names[place - 1])):
        place -= 1
        if place + 1 < len(values):
            names[place + 1], values[place + 1] = names[place], values[place]
    if place < len(values):
        names[place], values[place] = name, value


@kernel
def _top(
    shares: Shares,
    alpha: np.ndarray,
    likeliest: np.ndarray,
    is_listed: np.ndarray,
    topics: np.ndarray,
    values: np.ndarray,
) -> None:
    for document in range(len(topics)):
        listed = range(shares.starts[document], shares.starts[document + 1])
        for i in listed:
            offer(topics[document], values[document], shares.topics[i], shares.values[i])
            is_listed[shares.topics[i]] = True
        for topic in likeliest:
            if not is_listed[topic]:
                share = np.float32(shares.others[document] * alpha[topic])
                offer(topics[document], values[document], topic, share)
        for i in listed:
            is_listed[shares.topics[i]] = False
