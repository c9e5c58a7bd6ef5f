"""Rows of unequal length in one array: row i is data[starts[i] : starts[i + 1]]."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from hpcml.kernels.compile import kernel
from hpcml.kernels.vector import keep_rolled

_ROW_WORK = 4


def starts_of(lengths: np.ndarray | Sequence[int]) -> np.ndarray:
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=starts[1:])
    return starts


def join_starts(parts: Sequence[np.ndarray]) -> np.ndarray:
    """The starts of several ragged arrays laid end to end."""
    return starts_of(np.concatenate([np.diff(starts) for starts in parts]))


def take(starts: np.ndarray, data: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The starts and data of the chosen rows, in the order given."""
    sources = starts[rows]
    targets = starts_of(starts[rows + 1] - sources)
    taken = np.empty((targets[-1], *data.shape[1:]), data.dtype)
    _copy_rows(_as_integers(data), sources, _as_integers(taken), targets)
    return targets, taken


def batches(starts: np.ndarray, size: int) -> Iterator[tuple[int, int]]:
    """Ranges of whole rows with about `size` items in each, and never more than `size` rows."""
    first = 0
    while first < len(starts) - 1:
        fitting = int(np.searchsorted(starts, starts[first] + size, "right")) - 1
        last = min(max(fitting, first + 1), first + size)
        yield first, last
        first = last


def even_ranges(starts: np.ndarray, n: int) -> list[tuple[int, int]]:
    """At most n ranges of whole rows that are equal work, where a row itself costs a few items."""
    work = starts - starts[0] + _ROW_WORK * np.arange(len(starts))
    cuts = np.searchsorted(work, np.arange(1, n) * (work[-1] / n)).tolist()
    return list(pairwise(sorted({0, *cuts, len(starts) - 1}))) or [(0, 0)]


def _as_integers(array: np.ndarray) -> np.ndarray:
    """One for each item, which may itself be a short vector."""
    return array.reshape(-1).view(f"u{array.itemsize * math.prod(array.shape[1:])}")


@kernel
def _copy_rows(data: np.ndarray, sources: np.ndarray, out: np.ndarray, targets: np.ndarray) -> None:
    for row in range(len(sources)):
        source, target = np.uint64(sources[row]), np.uint64(targets[row])
        for i in range(np.uint64(targets[row + 1]) - target):
            keep_rolled()  # most rows are short
            out[target + i] = data[source + i]
