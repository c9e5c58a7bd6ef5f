"""Batches of a table's rows, as kernels read them and as they travel between ranks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hpcml.kernels import ragged
from hpcml.kernels.compile import inline, kernel
from hpcml.kernels.tally import Tally, take_marks
from hpcml.kernels.vector import prefetch

COLUMN, COUNT = 0, 1


class SparseRows(NamedTuple):
    """Rows of counts. Within a row the columns ascend and no count is zero."""

    starts: np.ndarray  # int64 [rows + 1]
    cells: np.ndarray  # int32 [cells, 2]: COLUMN and COUNT

    @classmethod
    def with_room(cls, rows: int, cells: int) -> "SparseRows":
        """For a kernel to fill. Room that it does not use costs no memory."""
        return cls(np.zeros(rows + 1, np.int64), np.empty((cells, 2), np.int32))

    @classmethod
    def join(cls, parts: Sequence["SparseRows"]) -> "SparseRows":
        if len(parts) == 1:
            return parts[0]
        starts = ragged.join_starts([part.starts for part in parts])
        return cls(starts, np.concatenate([part.cells for part in parts]))

    @classmethod
    def from_dense(cls, matrix: np.ndarray) -> "SparseRows":
        filled = matrix != 0
        cells = np.column_stack([np.nonzero(filled)[1], matrix[filled]]).astype(np.int32)
        return cls(ragged.starts_of(filled.sum(axis=1)), cells)

    def trimmed(self) -> "SparseRows":
        return SparseRows(self.starts, self.cells[: self.starts[-1]])

    def take(self, rows: np.ndarray) -> "SparseRows":
        return SparseRows(*ragged.take(self.starts, self.cells, rows))

    def part(self, first: int, last: int) -> "SparseRows":
        """Consecutive rows, without a copy of their cells."""
        starts = self.starts[first : last + 1]
        return SparseRows(starts - starts[0], self.cells[starts[0] : starts[-1]])

    def size(self) -> int:
        return len(self.cells)

    def row_of_cells(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def add_to(self, matrix: np.ndarray, rows: np.ndarray) -> None:
        places = rows[self.row_of_cells()] * matrix.shape[1] + self.cells[:, COLUMN]
        np.add.at(matrix.reshape(-1), places, self.cells[:, COUNT])


class DenseRows(NamedTuple):
    values: np.ndarray  # [rows, width]

    @classmethod
    def join(cls, parts: Sequence["DenseRows"]) -> "DenseRows":
        return cls(np.concatenate([part.values for part in parts]))

    @classmethod
    def from_dense(cls, matrix: np.ndarray) -> "DenseRows":
        return cls(matrix)

    def take(self, rows: np.ndarray) -> "DenseRows":
        return DenseRows(self.values.take(rows, axis=0))

    def size(self) -> int:
        return self.values.size

    def add_to(self, matrix: np.ndarray, rows: np.ndarray) -> None:
        _add_rows(matrix, rows, self.values)


@kernel
def _add_rows(matrix: np.ndarray, rows: np.ndarray, values: np.ndarray) -> None:
    for i in range(len(rows)):
        prefetch(matrix, rows[min(i + 16, len(rows) - 1)] * matrix.shape[1])
        row, deltas = matrix[np.uint64(rows[i])], values[i]
        for column in range(len(row)):
            row[column] += deltas[column]


@inline
def cells_of(rows: SparseRows, row: Any) -> Any:
    """The indices of a row's cells, unsigned so that numba does not test for negative ones."""
    return range(np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1]))


@inline
def append_cell(cells: np.ndarray, end: int, column: Any, count: Any) -> int:
    """Write a cell at `end`, and return the new end: the same if the count is zero."""
    cells[np.uint64(end), COLUMN], cells[np.uint64(end), COUNT] = column, count
    return end + (count != 0)


@inline
def drain_into_row(tally: Tally, rows: SparseRows, row: int) -> np.ndarray:
    """Move the tally's sums to the next row, which needs one spare cell. Returns the marks."""
    end, marked = rows.starts[row], take_marks(tally)
    for column in marked:
        end = append_cell(rows.cells, end, column, tally.sums[column])
        tally.sums[column] = 0
    rows.starts[row + 1] = end
    return marked
