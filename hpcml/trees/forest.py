"""The model: a list of trees, and their scores for binned rows.

A tree is a list of splits. It starts as leaf 0, and split i moves the rows that go right from its
`leaf` to the new leaf i + 1. Round r's tree for output k is number r * outputs + k.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from hpcml.kernels import ragged
from hpcml.kernels.compile import kernel
from hpcml.kernels.vector import load
from hpcml.trees.rowsets import BIN_SET_BYTES, WORD, are_in, mark_word

_SUMMARY = [("value", "f8"), ("rows", "i8"), ("hessian", "f8")]
LEAF = np.dtype(_SUMMARY)
SPLIT = np.dtype(
    [
        ("leaf", "i8"),
        ("feature", "i8"),
        ("bin", "i8"),
        ("bin_set", "u1", BIN_SET_BYTES),
        ("gain", "f8"),
        *_SUMMARY,
    ]
)
_BLOCK_WORDS = 8


class Forest(NamedTuple):
    starts: np.ndarray  # of each tree's splits
    splits: np.ndarray
    leaves: np.ndarray  # tree t's start at starts[t] + t

    @classmethod
    def of(cls, trees: Sequence[tuple[np.ndarray, np.ndarray]]) -> "Forest":
        splits, leaves = zip(*trees, strict=True)
        return cls(
            ragged.starts_of(list(map(len, splits))), np.concatenate(splits), np.concatenate(leaves)
        )

    def trees(self) -> list[tuple[np.ndarray, np.ndarray]]:
        ends = self.starts[1:]
        splits = np.split(self.splits, ends)
        leaves = np.split(self.leaves, ends + np.arange(len(ends)) + 1)
        return list(zip(splits[:-1], leaves[:-1], strict=True))

    def add_scores(self, bins: np.ndarray, places: np.ndarray, scores: np.ndarray) -> None:
        """To [outputs, rows]. `bins` is [features, rows], with split i's at places[i]."""
        most = int(np.diff(self.starts).max()) + 1
        masks = np.empty((most, _BLOCK_WORDS), uint64)
        leaves = np.zeros(_BLOCK_WORDS * WORD, leaf_dtype(most))
        parents, bin_sets = self.splits["leaf"].copy(), self.splits["bin_set"].copy()
        values = self.leaves["value"].copy()
        _add_scores(self.starts, places, parents, bin_sets, values, bins, masks, leaves, scores)


def leaf_dtype(leaves: int) -> Any:
    return np.uint8 if leaves <= 256 else np.uint16


@kernel
def _add_scores(
    starts: np.ndarray,
    places: np.ndarray,
    parents: np.ndarray,
    bin_sets: np.ndarray,
    values: np.ndarray,
    bins: np.ndarray,
    masks: np.ndarray,
    leaves: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Every split is tried on every row, 64 at a time. That beats a walk, which mispredicts."""
    for first in range(0, scores.shape[1], _BLOCK_WORDS * WORD):
        rows = min(_BLOCK_WORDS * WORD, scores.shape[1] - first)
        words = (rows + WORD - 1) // WORD
        for tree in range(len(starts) - 1):
            start, size = starts[tree], starts[tree + 1] - starts[tree]
            for word in range(words):
                masks[0, word] = ~uint64(0)
            for i in range(size):
                parent, child = masks[parents[start + i]], masks[i + 1]
                own, bin_set = bins[places[start + i]], load(bin_sets[start + i], 0, BIN_SET_BYTES)
                for word in range(words):
                    left = are_in(bin_set, own, uint64(first + word * WORD))
                    parent[word], child[word] = parent[word] & left, parent[word] & ~left
            for word in range(words):
                for leaf in range(size + 1):
                    mark_word(leaves, word * WORD, masks[leaf, word], leaf)
            own_values, own_scores = values[start + tree :], scores[tree % len(scores), first:]
            for row in range(rows):
                own_scores[row] += own_values[leaves[row]]
