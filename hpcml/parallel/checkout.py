"""A worker's own copy of some dense rows of a table, which it changes in place.

As in Yahoo LDA it keeps `rows` and `old`. It sends their difference, and takes in what the other
ranks did without losing what it has done meanwhile.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import uint64

from hpcml.kernels.compile import kernel
from hpcml.kernels.rows import DenseRows
from hpcml.kernels.vector import aligned_zeros
from hpcml.parallel.table import Table


class Checkout:
    """It keeps its memory from one set of keys to the next. `room` is `rows`, and `spare` more."""

    def __init__(self, table: Table, spare: int = 0) -> None:
        self._table, self._spare = table, spare
        self._memory = aligned_zeros((2, 0, table.store.width), table.store.dtype)
        self._coming: tuple[np.ndarray, Callable[[], Any]] | None = None
        self.keys = np.zeros(0, np.int64)
        self.rows, self._old = self._memory

    def take(self, keys: np.ndarray) -> None:
        """Get these keys' rows, in this order. Changes that were not sent are lost."""
        size, (_, held, width) = len(keys) + self._spare, self._memory.shape
        if size > held:
            self._memory = aligned_zeros((2, size * 9 // 8, width), self._memory.dtype)
        self.room = self._memory[0, :size]
        self.keys, (self.rows, self._old) = keys, self._memory[:, : len(keys)]
        for part, at in zip(*self._table.fetch_parts(keys)(), strict=True):
            _rebase(self.rows, self._old, at, part.values, False)

    def send(self, places: np.ndarray, adjust: Callable[[np.ndarray, np.ndarray], Any]) -> None:
        """Add these rows' changes to the table. Collective in lockstep.

        `adjust(deltas, places)` may first change some of them in place.
        """
        self.receive()

        def deltas_at(at: np.ndarray) -> DenseRows:
            deltas = np.empty((len(at), self.rows.shape[1]), self.rows.dtype)
            _take_changes(self.rows, self._old, places[at], deltas)
            adjust(deltas, places[at])
            return DenseRows(deltas)

        self._table.add_parts(self.keys[places], deltas_at)

    def changes(self) -> np.ndarray:
        """The length of each row's change that has not been sent."""
        return np.linalg.norm(self.rows - self._old, axis=1)

    def refresh(self, places: np.ndarray) -> None:
        """Start to get these rows again. The next `send` or `receive` takes them in."""
        self._coming = places, self._table.fetch_parts(self.keys[places])
        if self._table.lockstep:
            self.receive()

    def receive(self) -> None:
        if self._coming:
            (places, parts), self._coming = self._coming, None
            for part, at in zip(*parts(), strict=True):
                _rebase(self.rows, self._old, places[at], part.values, True)


@kernel
def _take_changes(
    rows: np.ndarray, old: np.ndarray, places: np.ndarray, deltas: np.ndarray
) -> None:
    for i in range(len(places)):
        row, before, delta = rows[uint64(places[i])], old[uint64(places[i])], deltas[i]
        for column in range(len(row)):
            delta[column], before[column] = row[column] - before[column], row[column]


@kernel
def _rebase(
    rows: np.ndarray, old: np.ndarray, places: np.ndarray, fresh: np.ndarray, keep_changes: bool
) -> None:
    for i in range(len(places)):
        row, before, new = rows[uint64(places[i])], old[uint64(places[i])], fresh[i]
        for column in range(len(row)):
            row[column] = (
                new[column] + (row[column] - before[column]) if keep_changes else new[column]
            )
            before[column] = new[column]
