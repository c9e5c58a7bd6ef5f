"""The model as one thread sees it while it samples the tokens of one word after another."""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, float64, uint32, uint64

from hpcml.kernels.compile import inline
from hpcml.kernels.rows import COLUMN, COUNT, SparseRows, cells_of, drain_into_row
from hpcml.kernels.tally import Tally, add
from hpcml.kernels.vector import aligned_full, round_up
from hpcml.lda.samplers.search import FAN_OUT, SumTree, add_to_tree, rebuild_tree
from hpcml.lda.tokens import Tokens

_VECTOR_GAIN = 4  # redoing all K weights in vectors costs as much as K / 4 single ones


class Task(NamedTuple):
    """The unit of work: one block's tokens of one slice of the vocabulary.

    A sampler changes the tokens' topics and `totals`, and fills `deltas`, a row for each word.
    """

    tokens: Tokens
    rows: SparseRows  # n_wk of the slice, which other threads read too
    row_of: np.ndarray  # for each of the tokens' words
    totals: np.ndarray  # n_k, as float64
    alpha: np.ndarray  # float32, padded as by `topic_vector`
    beta: np.float32
    beta_sum: np.float32
    key: np.uint64  # of the random stream; a token's slot is its index there
    deltas: SparseRows


def topic_vector(n_topics: int, values: Any = 0) -> np.ndarray:
    """float32 values by topic, then zeros: for the topic K of padding, and to fill a vector."""
    vector = aligned_full(round_up(n_topics + 1, FAN_OUT), 0, float32)
    vector[:n_topics] = values
    return vector


@inline
def slots_of(task: Task, word: int) -> Any:
    return range(uint64(task.tokens.starts[word]), uint64(task.tokens.starts[word + 1]))


@inline
def add_row(task: Task, word: int, sign: int, counts: np.ndarray) -> None:
    for cell in cells_of(task.rows, task.row_of[word]):
        counts[uint32(task.rows.cells[cell, COLUMN])] += sign * task.rows.cells[cell, COUNT]


@inline
def count_token(task: Task, counts: Tally, topic: Any, change: int) -> None:
    """`counts` is the current word's n_wk, as one dense vector."""
    add(counts, topic, change)
    task.totals[topic] += change


@inline
def word_factor(task: Task, counts: Tally, topic: Any, less: int = 0) -> Any:
    """(n_wk + beta) / (n_k + V beta), with `less` tokens left out."""
    in_word, in_all = float32(counts.sums[topic] - less), float32(task.totals[topic] - less)
    return (in_word + task.beta) / (in_all + task.beta_sum)


@inline
def emit_deltas(task: Task, word: int, counts: Tally) -> np.ndarray:
    """Write the word's row of deltas, and zero `counts`. Returns the topics that were touched."""
    add_row(task, word, -1, counts.sums)
    return drain_into_row(counts, task.deltas, word)


class WordView(NamedTuple):
    """The current word's counts, its factors q[k], and the sums of alpha[k] q[k], kept in step."""

    counts: Tally
    q: np.ndarray
    tree: SumTree

    @classmethod
    def for_task(cls, task: Task, with_tree: bool) -> "WordView":
        n_topics = len(task.totals)
        tree = SumTree.over(n_topics) if with_tree else SumTree.none()
        return cls(Tally.zeros(n_topics), topic_vector(n_topics), tree)


@inline
def _refresh(task: Task, view: WordView, topic: Any) -> None:
    q = word_factor(task, view.counts, topic)
    change = (float64(q) - float64(view.q[topic])) * float64(task.alpha[topic])
    view.q[topic] = q
    add_to_tree(view.tree, uint64(topic), change)


@inline
def change_count(task: Task, view: WordView, topic: Any, change: int) -> None:
    count_token(task, view.counts, topic, change)
    _refresh(task, view, topic)


@inline
def _refresh_row(task: Task, view: WordView, word: int) -> None:
    for cell in cells_of(task.rows, task.row_of[word]):
        _refresh(task, view, uint32(task.rows.cells[cell, COLUMN]))


@inline
def _row_size(task: Task, word: int) -> int:
    return task.rows.starts[task.row_of[word] + 1] - task.rows.starts[task.row_of[word]]


@inline
def turn_to(task: Task, view: WordView, word: int) -> None:
    """Finish the word before, and take up this one. Only their nonzero topics are touched."""
    touched = emit_deltas(task, word - 1, view.counts) if word else view.counts.marked[:0]
    add_row(task, word, 1, view.counts.sums)
    n_topics = len(task.totals)
    if word and (_row_size(task, word - 1) + _row_size(task, word)) * _VECTOR_GAIN < n_topics:
        for topic in touched:
            _refresh(task, view, topic)
        _refresh_row(task, view, word - 1)
        _refresh_row(task, view, word)
    else:
        for topic in range(n_topics):
            view.q[topic] = word_factor(task, view.counts, topic)
        rebuild_tree(view.tree, view.q, task.alpha)


@inline
def finish(task: Task, view: WordView) -> None:
    emit_deltas(task, len(task.row_of) - 1, view.counts)
