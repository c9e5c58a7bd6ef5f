"""The word proposal of the Metropolis-Hastings samplers: weights (n_wk + beta) scale[k].

The n_wk part has a sparse alias table, built when the word comes up; the beta part has one dense
table for all words. Both go stale as tokens move, which the acceptance step corrects.

The token's own count is left out. Otherwise the proposal would depend on the topic that the token
has, in a way that the acceptance step does not undo, and rare words would be far off.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, uint32, uint64

from hpcml.kernels import alias
from hpcml.kernels.alias import AliasTable
from hpcml.kernels.compile import inline
from hpcml.kernels.random import below, bits, uniform
from hpcml.kernels.rows import COLUMN, COUNT
from hpcml.lda.samplers.word import Task, add_row

_SPARSE, _DENSE = 0, 1


class WordProposal(NamedTuple):
    scale: np.ndarray
    counts: np.ndarray  # n_wk as it was when the word came up
    sparse: AliasTable
    dense: AliasTable
    masses: np.ndarray  # of the two tables

    @classmethod
    def for_task(cls, task: Task, factor: Any) -> "WordProposal":
        """With scale[k] = factor[k] / (n_k + V beta)."""
        scale = (factor / (task.totals + task.beta_sum)).astype(float32)
        tables = AliasTable.with_room(len(scale)), AliasTable.with_room(len(scale))
        return cls(scale, np.zeros(len(scale), np.int32), *tables, np.zeros(2))


@inline
def _row(task: Task, word: int) -> np.ndarray:
    return task.rows.cells[
        task.rows.starts[task.row_of[word]] : task.rows.starts[task.row_of[word] + 1]
    ]


@inline
def prepare(task: Task, proposal: WordProposal, word: int) -> None:
    """Call for each of the task's words in turn."""
    if word:
        add_row(task, word - 1, -1, proposal.counts)
    else:
        for topic in range(len(proposal.scale)):
            proposal.dense.keep[topic] = task.beta * proposal.scale[topic]
        proposal.masses[_DENSE] = alias.build(proposal.dense, len(proposal.scale))
    add_row(task, word, 1, proposal.counts)
    row = _row(task, word)
    for cell in range(len(row)):
        proposal.sparse.keep[cell] = row[cell, COUNT] * proposal.scale[uint32(row[cell, COLUMN])]
    proposal.masses[_SPARSE] = alias.build(proposal.sparse, len(row))


@inline
def mass_of(proposal: WordProposal, own: Any) -> Any:
    """For a token that had the topic `own` when the word came up."""
    return proposal.masses[_SPARSE] - proposal.scale[own] + proposal.masses[_DENSE]


@inline
def weight_of(task: Task, proposal: WordProposal, own: Any, topic: Any) -> Any:
    return (float32(proposal.counts[topic] - (topic == own)) + task.beta) * proposal.scale[topic]


@inline
def propose(task: Task, proposal: WordProposal, word: int, own: Any, key: Any) -> Any:
    if uniform(key) * mass_of(proposal, own) < proposal.masses[_DENSE]:
        return alias.draw(proposal.dense, len(proposal.scale), bits(key, 1))
    row = _row(task, word)
    while True:  # again if the token drew itself
        key = bits(key, 2)
        topic = uint64(row[alias.draw(proposal.sparse, len(row), key), COLUMN])
        if (topic != own) | (below(bits(key, 1), proposal.counts[own]) != 0):
            return topic
