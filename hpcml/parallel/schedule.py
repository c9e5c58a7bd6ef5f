"""The order in which a rank turns to its peers."""

from collections.abc import Callable, Collection
from typing import Protocol

import numpy as np

from hpcml.kernels.random import key_of
from hpcml.own_classes import import_class


class Schedule(Protocol):
    """Each rank makes one, as Class(rank, ranks)."""

    def next_peer(self, wanted: Collection[int]) -> int:
        """Which of the ranks that this one has requests for it should turn to now."""


def schedule_named(name: str) -> Callable[[int, int], Schedule]:
    return RandomWalk if name == "random" else import_class(name, Schedule)


class RandomWalk(Schedule):
    """Each rank walks its own random permutation of the ranks, and draws a new one every lap.

    So the ranks spread over the owners with no coordination, and no peer waits for over two laps.
    """

    def __init__(self, rank: int, ranks: int) -> None:
        self._rank, self._ranks = rank, ranks
        self._laps = 0
        self._ahead: list[int] = []

    def next_peer(self, wanted: Collection[int]) -> int:
        while True:
            if not self._ahead:
                self._laps += 1
                hashes = key_of(self._rank, self._laps, np.arange(self._ranks))
                self._ahead = np.argsort(hashes).tolist()
            peer = self._ahead.pop()
            if peer in wanted:
                return peer
