"""A user's own sampler, whose every result is checked before it can reach the model."""

from typing import Any

import numpy as np

from hpcml.errors import InputError
from hpcml.kernels.compile import inline, kernel
from hpcml.kernels.rows import COLUMN, COUNT, SparseRows, cells_of
from hpcml.kernels.tally import Tally
from hpcml.lda.samplers import hashes
from hpcml.lda.samplers.hashes import DocumentHashes
from hpcml.lda.samplers.word import Task


class Checked:
    def __init__(self, name: str, sampler: Any) -> None:
        self._name, self._sampler, self.documents = name, sampler, sampler.documents

    def sample(self, task: Task, documents: Any, mh_steps: int, /) -> None:
        slots = slice(*task.tokens.starts[[0, -1]])
        before, totals = task.tokens.topics[slots].copy(), task.totals.copy()
        first = task.deltas.starts[0]
        try:
            self._sampler.sample(task, documents, mh_steps)
        except _NoSuchTopic:
            problem: str | None = _outside(task)
        else:
            problem = _problem(task, before, task.tokens.topics[slots], totals, first)
        if problem:
            raise InputError(f"The sampler {self._name} has made impossible counts: {problem}.")


class _NoSuchTopic(IndexError):
    pass


@inline
def move_token(task: Task, documents: DocumentHashes, counts: Tally, token: Any, new: Any) -> None:
    """Give a token another topic, in all the counts. One that does not exist is an error."""
    if not 0 <= new < len(task.totals):
        raise _NoSuchTopic
    hashes.move_token(task, documents, counts, token, new)


def _outside(task: Task) -> str:
    return f"it gave a token a topic outside 0 to {len(task.totals) - 1}"


def _problem(
    task: Task, old: np.ndarray, new: np.ndarray, totals: np.ndarray, first: int
) -> str | None:
    n_topics, deltas = len(totals), task.deltas
    if new.max(initial=0) >= n_topics:
        return _outside(task)
    moved = np.bincount(new, minlength=n_topics) - np.bincount(old, minlength=n_topics)
    if not np.array_equal(task.totals, totals + moved):
        return "`task.totals` does not match the tokens' topics. Move tokens by `move_token`"
    is_ragged = deltas.starts[0] == first and (np.diff(deltas.starts) >= 0).all()
    starts, sums = task.tokens.starts - task.tokens.starts[0], np.zeros(n_topics, np.int64)
    fits = is_ragged and deltas.starts[-1] <= len(deltas.cells)
    if not (fits and _are_the_changes(deltas, starts, old, new, sums)):
        return "its deltas do not match the tokens' moves. Call `emit_deltas` once for each word"
    return None


@kernel
def _are_the_changes(
    deltas: SparseRows, starts: np.ndarray, old: np.ndarray, new: np.ndarray, sums: np.ndarray
) -> bool:
    """Whether each word's row is what its tokens' moves add up to, with its topics ascending."""
    for word in range(len(starts) - 1):
        for token in range(starts[word], starts[word + 1]):
            sums[old[token]] -= 1
            sums[new[token]] += 1
        previous = -1
        for cell in cells_of(deltas, word):
            topic = deltas.cells[cell, COLUMN]
            if not previous < topic < len(sums) or sums[topic] != deltas.cells[cell, COUNT]:
                return False
            sums[topic], previous = 0, topic
        for token in range(starts[word], starts[word + 1]):
            if sums[old[token]] or sums[new[token]]:
                return False
    return True
