"""A table's rows as its owners saved them in a snapshot. Any one process can read them."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from hpcml.kernels.random import key_of
from hpcml.parallel.ownership import owners_of, positions_by_rank
from hpcml.parallel.table import in_key_order
from hpcml.runs.snapshots import Snapshot

_BUCKETS = 2**14  # of format version 1


class SavedShards:
    """A rank's file is opened when a row of it is first needed, or by `open_all`."""

    def __init__(self, snapshot: Snapshot, rows_type: Any, names: Sequence[str]) -> None:
        """`names` are the snapshot's arrays that make a `rows_type`."""
        self._snapshot, self._rows_type, self._names = snapshot, rows_type, names
        self.opened: dict[int, Any] = {}

    def open_all(self) -> "SavedShards":
        """For a reader that must outlive the snapshot."""
        for rank in range(self._snapshot.ranks):
            self._part(rank)
        return self

    def get(self, keys: np.ndarray) -> Any:
        """A copy of the rows, in the order of `keys`."""
        ranks = self._snapshot.ranks
        if self._snapshot.manifest["version"] == 1:
            owners, rows = _located_in_version_1(keys, ranks)
        else:
            owners, rows = owners_of(keys, ranks), keys // ranks
        groups = positions_by_rank(owners, ranks) or {0: np.zeros(0, np.int64)}
        parts = [self._part(rank).take(rows[at]) for rank, at in groups.items()]
        return in_key_order(parts, list(groups.values()))

    def _part(self, rank: int) -> Any:
        if rank not in self.opened:
            self.opened[rank] = self._rows_type(*self._snapshot.mapped(rank, self._names))
        return self.opened[rank]


def _located_in_version_1(keys: np.ndarray, ranks: int) -> tuple[np.ndarray, np.ndarray]:
    """Each key's rank and row. Keys were dealt into buckets, and a rank owned whole buckets."""
    owners, places, owned = _buckets_in_version_1(ranks)
    laps, buckets = np.divmod(keys, _BUCKETS)
    return owners[buckets], laps * owned[owners[buckets]] + places[buckets]


@cache
def _buckets_in_version_1(ranks: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each bucket's owner and its place among that owner's, and each rank's number of buckets.

    The owner was the rank with the lowest hash(rank, bucket).
    """
    buckets = np.arange(_BUCKETS)
    lowest, owners = key_of(0, buckets), np.zeros(_BUCKETS, np.uint32)
    for rank in range(1, ranks):
        hashes = key_of(rank, buckets)
        owners[hashes < lowest] = rank
        lowest = np.minimum(hashes, lowest)
    places = np.empty(_BUCKETS, np.int64)
    for positions in positions_by_rank(owners, ranks).values():
        places[positions] = np.arange(len(positions))
    return owners, places, np.bincount(owners, minlength=ranks)
