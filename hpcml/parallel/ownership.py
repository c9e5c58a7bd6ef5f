"""Which rank owns which row.

Word ids are sorted by frequency, so contiguous ranges would overload rank 0. Keys are dealt into
buckets instead, and a bucket's owner is the rank with the lowest hash(bucket, rank).
"""

from functools import cache

import numpy as np

from hpcml.kernels.compile import kernel
from hpcml.kernels.random import key_of

BUCKETS = 2**14


@cache
def _bucket_owners(ranks: int) -> np.ndarray:
    buckets = np.arange(BUCKETS)
    lowest, owners = key_of(0, buckets), np.zeros(BUCKETS, np.uint32)
    for rank in range(1, ranks):
        hashes = key_of(rank, buckets)
        owners[hashes < lowest] = rank
        lowest = np.minimum(hashes, lowest)
    return owners


def owners_of(keys: np.ndarray, ranks: int) -> np.ndarray:
    return _bucket_owners(ranks)[keys & (BUCKETS - 1)]


def group_by_owner(keys: np.ndarray, ranks: int) -> dict[int, np.ndarray]:
    """For each rank that owns any of `keys`, their ascending positions in `keys`."""
    if ranks == 1:
        return {0: np.arange(len(keys))} if len(keys) else {}
    order, ends = np.empty(len(keys), np.int64), np.zeros(ranks + 1, np.int64)
    _sort_by_owner(_as_keys(keys), _bucket_owners(ranks), ends, order)
    groups = np.split(order, ends[: ranks - 1])
    return {owner: positions for owner, positions in enumerate(groups) if len(positions)}


def _as_keys(keys: np.ndarray) -> np.ndarray:
    return np.require(keys, np.int64, ["C", "W"])


@kernel
def _sort_by_owner(
    keys: np.ndarray, owners: np.ndarray, ends: np.ndarray, order: np.ndarray
) -> None:
    for key in keys:
        ends[owners[np.uint64(key & BUCKETS - 1)] + np.uint64(1)] += 1
    for rank in range(1, len(ends)):
        ends[rank] += ends[rank - 1]
    for position in range(len(keys)):
        owner = owners[np.uint64(keys[position] & BUCKETS - 1)]
        order[np.uint64(ends[owner])] = position
        ends[owner] += 1


def shares_of(whole: range, n: int) -> list[range]:
    """Consecutive and equal, for what needs no hashing to be balanced."""
    return [whole[len(whole) * i // n : len(whole) * (i + 1) // n] for i in range(n)]


class Shard:
    """One rank's share of the keys 0 to n_keys - 1, numbered from 0 in ascending order."""

    def __init__(self, n_keys: int, rank: int, ranks: int) -> None:
        owned = _bucket_owners(ranks) == rank
        self._buckets, self._places = np.flatnonzero(owned), np.cumsum(owned) - 1
        laps, rest = divmod(n_keys, BUCKETS)
        self.size = laps * len(self._buckets) + int(owned[:rest].sum())

    def keys(self) -> np.ndarray:
        return self.keys_of(np.arange(self.size))

    def keys_of(self, rows: np.ndarray) -> np.ndarray:
        laps, places = np.divmod(rows, max(len(self._buckets), 1))
        return laps * BUCKETS + self._buckets[places]

    def rows_of(self, keys: np.ndarray) -> np.ndarray:
        rows = np.empty(len(keys), np.int64)
        _find_rows(_as_keys(keys), self._places, len(self._buckets), rows)
        return rows


@kernel
def _find_rows(keys: np.ndarray, places: np.ndarray, buckets: int, rows: np.ndarray) -> None:
    for i in range(len(keys)):
        lap, bucket = divmod(np.uint64(keys[i]), np.uint64(BUCKETS))
        rows[i] = np.int64(lap) * buckets + places[bucket]
