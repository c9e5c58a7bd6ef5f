"""How an owner keeps its rows of a table. Both stores merge by adding."""

from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy import uint64

from hpcml.kernels import ragged
from hpcml.kernels.compile import inline, kernel
from hpcml.kernels.rows import COLUMN, COUNT, DenseRows, SparseRows, append_cell, cells_of
from hpcml.kernels.vector import aligned_zeros, keep_rolled
from hpcml.parallel.world import run_on_threads

_ROWS_TOGETHER = 16  # so that threads seldom share a cache line
THREADED_CELLS = 2**16  # fewer are done before other threads would wake


class Store(Protocol):
    """Rows are named by their local numbers."""

    rows_type: Any
    width: int
    dtype: Any

    def read(self, rows: np.ndarray) -> Any:
        """A copy of the rows."""

    def add(self, rows: np.ndarray, deltas: Any) -> None:
        """A row may be named more than once."""

    def clear(self) -> None:
        """Make all rows zero."""


class DenseStore:
    rows_type = DenseRows

    def __init__(self, n_rows: int, width: int, dtype: Any) -> None:
        self.width, self.dtype = width, dtype
        self.values = aligned_zeros((n_rows, width), dtype)

    def read(self, rows: np.ndarray) -> DenseRows:
        return DenseRows(self.values.take(rows, axis=0))

    def add(self, rows: np.ndarray, deltas: DenseRows) -> None:
        deltas.add_to(self.values, rows)

    def clear(self) -> None:
        self.values[:] = 0


class _Pool(NamedTuple):
    starts: np.ndarray  # of each row's room in `numbers`
    sizes: np.ndarray  # each row's nonzero counts
    numbers: np.ndarray  # a dense row's counts, or a sparse row's cells
    width: int


class CountStore:
    """The hybrid store: dense rows for frequent keys, sorted (column, count) cells for the rest.

    A row whose counts sum to at most n never has more than n cells. So every row gets its room
    once, from one pool, in whichever form is smaller.
    """

    rows_type = SparseRows
    dtype = np.int32

    def __init__(self, row_sums: np.ndarray, width: int, threads: int = 1) -> None:
        self.width = width
        starts = ragged.starts_of(self.room(row_sums, width))
        sizes = np.zeros(len(row_sums), np.int32)
        self._pool = _Pool(starts, sizes, np.zeros(starts[-1], np.int32), width)
        self._merged = np.empty((threads, width + 1, 2), np.int32)

    @staticmethod
    def room(row_sums: np.ndarray, width: int) -> np.ndarray:
        """Each row's size in the pool, in numbers of 4 bytes."""
        return np.minimum(2 * row_sums, width)

    @property
    def sizes(self) -> np.ndarray:
        """Each row's number of cells."""
        return self._pool.sizes

    @property
    def nbytes(self) -> int:
        return self._pool.starts.nbytes + self._pool.sizes.nbytes + self._pool.numbers.nbytes

    def clear(self) -> None:
        self._pool.sizes[:] = self._pool.numbers[:] = 0

    def read(self, rows: np.ndarray) -> SparseRows:
        starts = ragged.starts_of(self.sizes[rows])
        out = SparseRows(starts, np.empty((starts[-1], 2), np.int32))
        ranges = ragged.even_ranges(starts, self._threads_for(out))
        run_on_threads([partial(_read, self._pool, rows, out, *each) for each in ranges])
        return out

    def _threads_for(self, rows: SparseRows) -> int:
        return len(self._merged) if rows.size() >= THREADED_CELLS else 1

    def add(self, rows: np.ndarray, deltas: SparseRows) -> None:
        spaces = self._merged[: self._threads_for(deltas)]
        tasks = [partial(_add, self._pool, rows, deltas, spaces, i) for i in range(len(spaces))]
        if not all(run_on_threads(tasks)):
            raise OverflowError("a row of counts has more cells than its stated sum allows")


@inline
def _room_of(pool: _Pool, row: int) -> np.ndarray:
    return pool.numbers[pool.starts[row] : pool.starts[row + 1]]


@kernel
def _read(pool: _Pool, rows: np.ndarray, out: SparseRows, first: int, last: int) -> None:
    for i in range(first, last):
        room, end = _room_of(pool, rows[i]), out.starts[i]
        if len(room) == pool.width:
            column = uint64(0)
            while end < out.starts[i + 1]:  # and no further, where another thread may write
                end, column = append_cell(out.cells, end, column, room[column]), column + uint64(1)
        else:
            for cell in range(pool.sizes[rows[i]]):
                keep_rolled()
                end = append_cell(out.cells, end, room[2 * cell], room[2 * cell + 1])


@inline
def _merge(room: np.ndarray, size: int, deltas: SparseRows, i: int, merged: np.ndarray) -> int:
    """Sum a sparse row and the i-th delta, both sorted, into `merged`. Returns its size."""
    end, old, cell, last = 0, uint64(0), uint64(deltas.starts[i]), uint64(deltas.starts[i + 1])
    while (old < uint64(2 * size)) & (cell < last):  # which comes next cannot be predicted
        held, given = room[old], deltas.cells[cell, COLUMN]
        from_row, from_delta = held <= given, given <= held
        count = from_row * room[old + uint64(1)] + from_delta * deltas.cells[cell, COUNT]
        end = append_cell(merged, end, min(held, given), count)
        old, cell = old + uint64(2 * from_row), cell + uint64(from_delta)
    for rest in range(old, uint64(2 * size), uint64(2)):
        keep_rolled()
        end = append_cell(merged, end, room[rest], room[rest + uint64(1)])
    for rest in range(cell, last):
        keep_rolled()
        end = append_cell(merged, end, deltas.cells[rest, COLUMN], deltas.cells[rest, COUNT])
    return end


@kernel
def _add(pool: _Pool, rows: np.ndarray, deltas: SparseRows, spaces: np.ndarray, part: int) -> bool:
    """To the rows that fall to one of the threads, each of which has a work space."""
    merged = spaces[part]
    for i, row in enumerate(rows):
        if deltas.starts[i] == deltas.starts[i + 1] or row // _ROWS_TOGETHER % len(spaces) != part:
            continue
        room, size = _room_of(pool, row), pool.sizes[row]
        if len(room) == pool.width:
            for cell in cells_of(deltas, i):
                column = np.uint32(deltas.cells[cell, COLUMN])
                size -= room[column] != 0
                room[column] += deltas.cells[cell, COUNT]
                size += room[column] != 0
        else:
            size = _merge(room, size, deltas, i, merged)
            if 2 * size > len(room):
                return False
            for cell in range(size):
                keep_rolled()
                room[2 * cell], room[2 * cell + 1] = merged[cell, COLUMN], merged[cell, COUNT]
        pool.sizes[row] = size
    return True
