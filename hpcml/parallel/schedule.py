"""The order in which a rank turns to its peers."""

from collections.abc import Container

import numpy as np

from hpcml.kernels.random import key_of


class RandomWalk:
    """Each rank walks its own random permutation of the ranks, and draws a new one every lap.

    So the ranks spread over the owners with no coordination, and no peer waits for over two laps.
    """

    def __init__(self, rank: int, ranks: int) -> None:
        self._rank, self._ranks = rank, ranks
        self._laps = 0
        self._ahead: list[int] = []

    def next_peer(self, wanted: Container[int]) -> int:
        """The next rank on the walk that is in `wanted`, which must hold one."""
        while True:
            if not self._ahead:
                self._laps += 1
                hashes = key_of(self._rank, self._laps, np.arange(self._ranks))
                self._ahead = np.argsort(hashes).tolist()
            peer = self._ahead.pop()
            if peer in wanted:
                return peer
