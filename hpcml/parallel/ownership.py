"""Which rank owns which row.

Word ids are sorted by frequency, so contiguous ranges would overload rank 0. Keys are dealt into
buckets instead, and a bucket's owner is the rank with the lowest hash(bucket, rank).
"""

from functools import cache

import numpy as np

from hpcml.kernels.random import key_of

BUCKETS = 2**14


@cache
def _bucket_owners(ranks: int) -> np.ndarray:
    buckets = np.arange(BUCKETS)
    lowest, owners = key_of(0, buckets), np.zeros(BUCKETS, np.min_scalar_type(ranks))
    for rank in range(1, ranks):
        hashes = key_of(rank, buckets)
        owners[hashes < lowest] = rank
        lowest = np.minimum(hashes, lowest)
    return owners


def owners_of(keys: np.ndarray, ranks: int) -> np.ndarray:
    return _bucket_owners(ranks)[keys & (BUCKETS - 1)]


def group_by_owner(keys: np.ndarray, ranks: int) -> dict[int, np.ndarray]:
    """For each rank that owns any of `keys`, their ascending positions in `keys`."""
    owners = owners_of(keys, ranks)
    groups = np.split(np.argsort(owners, kind="stable"), np.cumsum(np.bincount(owners))[:-1])
    return {owner: positions for owner, positions in enumerate(groups) if len(positions)}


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
        return keys // BUCKETS * len(self._buckets) + self._places[keys & (BUCKETS - 1)]
