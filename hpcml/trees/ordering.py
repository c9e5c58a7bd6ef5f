"""Putting rows that share a leaf next to one another.

Trees split alike, so the nodes of later ones then fill whole words of bits and whole cache lines.
On a long, narrow table that saves a third of the time. No sum depends on the order of the rows.
"""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np
from numpy import uint32

from hpcml.kernels.compile import kernel
from hpcml.kernels.ragged import starts_of
from hpcml.parallel.world import run_on_threads

_WORTHWHILE_ROWS = 2**12  # for each feature


def is_due(rounds: int, features: int, rows: int) -> bool:
    """After 1, 4, 16, ... rounds of a job."""
    return (
        rows >= _WORTHWHILE_ROWS * features
        and rounds.bit_count() == 1
        and rounds.bit_length() % 2 == 1
    )


def sort_by_leaf(
    leaf_of_row: np.ndarray, shards: Sequence[range], vectors: Iterable[np.ndarray]
) -> None:
    """In place, and stably. Each shard is sorted by itself, so that all keep a like mix of rows."""
    vectors = [vector.view(f"u{vector.itemsize}") for vector in vectors if len(vector)]
    run_on_threads([partial(_sort, leaf_of_row, slice(s.start, s.stop), vectors) for s in shards])


def _sort(leaf_of_row: np.ndarray, rows: slice, vectors: list[np.ndarray]) -> None:
    leaves = leaf_of_row[rows]
    places, room = np.empty(len(leaves), uint32), np.empty(len(leaves), np.uint64)
    _find_places(leaves, starts_of(np.bincount(leaves)), places)
    for vector in vectors:
        moved = room.view(vector.dtype)[: len(leaves)]
        _scatter(vector[rows], places, moved)
        vector[rows] = moved


@kernel
def _find_places(leaves: np.ndarray, ends: np.ndarray, places: np.ndarray) -> None:
    for row, leaf in enumerate(leaves):
        places[row] = ends[leaf]
        ends[leaf] += 1


@kernel
def _scatter(values: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(places)):
        out[places[row]] = values[row]
