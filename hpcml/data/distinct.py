"""Counting distinct values in little memory, for a job that cannot hold them."""

import numpy as np

from hpcml.kernels.random import key_of
from hpcml.parallel.world import World

_KEPT = 2**17  # which gives a standard error of 0.3%


class DistinctCounter:
    """It keeps the smallest hashes (Bar-Yossef et al. 2002), and is exact while it has all."""

    def __init__(self) -> None:
        self._smallest = np.zeros(0, np.uint64)

    def add(self, values: np.ndarray) -> None:
        """`values` are whole numbers, or hashes."""
        self._keep(key_of(values.astype(np.uint64)))

    def count(self) -> int:
        if len(self._smallest) < _KEPT:
            return len(self._smallest)
        return _KEPT * 2**64 // int(self._smallest[-1])

    def count_on_all(self, world: World) -> int:
        """Collective. The values that any rank has."""
        whole = DistinctCounter()
        for hashes in world.allgather(self._smallest):
            whole._keep(hashes)
        return whole.count()

    def _keep(self, hashes: np.ndarray) -> None:
        if len(self._smallest) == _KEPT:
            hashes = hashes[hashes < self._smallest[-1]]
        hashes = np.sort(np.concatenate([self._smallest, hashes]))
        is_first = np.ones(len(hashes), bool)
        is_first[1:] = hashes[1:] != hashes[:-1]
        self._smallest = hashes[is_first][:_KEPT].copy()
