"""Which rank owns which row.

Word ids are sorted by frequency, so contiguous ranges would overload rank 0. Keys are dealt
instead: each lap of P consecutive keys gives one to every rank, from the rank that the lap's hash
names. So the shares are equal, and keys in any regular pattern are spread too.
"""

from typing import Any

import numpy as np
from numpy import uint64

from hpcml.kernels.compile import inline, kernel
from hpcml.kernels.random import below, bits


@inline
def _first_owner(lap: Any, ranks: Any) -> Any:
    return uint64(below(bits(uint64(0), lap), ranks))


@kernel
def _find_owners(keys: np.ndarray, ranks: int, owners: np.ndarray) -> None:
    for i in range(len(keys)):
        lap, place = divmod(uint64(keys[i]), uint64(ranks))
        owner = place + _first_owner(lap, ranks)
        owners[i] = owner - uint64(ranks) * uint64(owner >= uint64(ranks))


@kernel
def _find_keys(laps: np.ndarray, rank: int, ranks: int, keys: np.ndarray) -> None:
    for i in range(len(laps)):
        place = rank - np.int64(_first_owner(uint64(laps[i]), ranks))
        keys[i] = laps[i] * ranks + place + ranks * (place < 0)


def owners_of(keys: np.ndarray, ranks: int) -> np.ndarray:
    owners = np.empty(len(keys), np.uint32)
    _find_owners(_as_keys(keys), ranks, owners)
    return owners


def group_by_owner(keys: np.ndarray, ranks: int) -> dict[int, np.ndarray]:
    """For each rank that owns any of `keys`, their ascending positions in `keys`."""
    if ranks == 1:
        return {0: np.arange(len(keys))} if len(keys) else {}
    return positions_by_rank(owners_of(keys, ranks), ranks)


def positions_by_rank(owners: np.ndarray, ranks: int) -> dict[int, np.ndarray]:
    """For each rank that is among `owners`, its ascending positions there."""
    order, ends = np.empty(len(owners), np.int64), np.zeros(ranks + 1, np.int64)
    _sort_by_owner(owners, ends, order)
    bounds = [0, *ends[:ranks].tolist()]
    return {
        rank: order[bounds[rank] : bounds[rank + 1]]
        for rank in range(ranks)
        if bounds[rank] < bounds[rank + 1]
    }


def _as_keys(keys: np.ndarray) -> np.ndarray:
    return np.require(keys, np.int64, ["C", "W"])


@kernel
def _sort_by_owner(owners: np.ndarray, ends: np.ndarray, order: np.ndarray) -> None:
    for owner in owners:
        ends[owner + uint64(1)] += 1
    for rank in range(1, len(ends)):
        ends[rank] += ends[rank - 1]
    for position in range(len(owners)):
        order[uint64(ends[owners[position]])] = position
        ends[owners[position]] += 1


def shares_of(whole: range, n: int) -> list[range]:
    """Consecutive and equal, for what needs no hashing to be balanced."""
    return [whole[len(whole) * i // n : len(whole) * (i + 1) // n] for i in range(n)]


class Shard:
    """One rank's share of the keys 0 to n_keys - 1, numbered from 0 in ascending order."""

    def __init__(self, n_keys: int, rank: int, ranks: int) -> None:
        self._rank, self._ranks = rank, ranks
        whole_laps = n_keys // ranks
        self.size = whole_laps + int(self.keys_of(np.array([whole_laps]))[0] < n_keys)

    def keys(self) -> np.ndarray:
        return self.keys_of(np.arange(self.size))

    def keys_of(self, rows: np.ndarray) -> np.ndarray:
        keys = np.empty(len(rows), np.int64)
        _find_keys(_as_keys(rows), self._rank, self._ranks, keys)
        return keys

    def rows_of(self, keys: np.ndarray) -> np.ndarray:
        return np.floor_divide(keys, self._ranks, dtype=np.int64)
