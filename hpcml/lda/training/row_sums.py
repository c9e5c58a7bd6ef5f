"""Summing several threads' sparse rows, on those threads. Each sums a range of the rows."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy import uint32, uint64

from hpcml.kernels import ragged
from hpcml.kernels.compile import kernel
from hpcml.kernels.rows import COLUMN, COUNT, SparseRows, append_cell, cells_of, drain_into_row
from hpcml.kernels.tally import Tally, add
from hpcml.parallel.world import World

_SCAN_GAIN = 4  # a scan of so many columns costs as much as marking one cell


class Addends(NamedTuple):
    """Parts that each have some of the rows, laid end to end in one array."""

    stack: SparseRows  # with unused room between the parts
    places: np.ndarray  # int32 [parts, rows]: where in `stack`, or its last row, which is empty
    firsts: np.ndarray  # each part's first row in `stack`

    @classmethod
    def with_room(cls, n_rows: int, rows: Sequence[int], cells: Sequence[int]) -> "Addends":
        """For parts with so many rows, and at most so many cells. Unused room costs no memory."""
        firsts, offsets = ragged.starts_of(np.add(rows, 1)), ragged.starts_of(cells)
        starts = np.empty(firsts[-1] + 2, np.int64)
        starts[firsts], starts[-1] = offsets, offsets[-1]
        stack = SparseRows(starts, np.empty((offsets[-1], 2), np.int32))
        return cls(stack, np.empty((len(rows), n_rows), np.int32), firsts)

    @classmethod
    def of(cls, parts: Sequence[SparseRows]) -> "Addends":
        """Of parts that each have all rows."""
        n_rows = len(parts[0].starts) - 1
        addends = cls.with_room(n_rows, [n_rows] * len(parts), [part.size() for part in parts])
        for index, part in enumerate(parts):
            own = addends.part(index, np.arange(n_rows))
            own.starts[:] = own.starts[0] + part.starts
            own.cells[own.starts[0] : own.starts[-1]] = part.cells
        return addends

    def part(self, index: int, rows: np.ndarray) -> SparseRows:
        """For one thread to fill, with these rows of the sum. Its starts do not begin at zero."""
        first, end = self.firsts[index : index + 2]
        self.places[index] = self.firsts[-1]
        self.places[index, rows] = np.arange(first, end - 1, dtype=np.int32)
        starts = self.stack.starts[first:end]
        starts[1:] = starts[0]
        return SparseRows(starts, self.stack.cells)

    def summed(
        self, width: int, ranges: Sequence[tuple[int, int]], world: World, threads: int
    ) -> SparseRows:
        """`ranges` divide the rows among the threads."""
        if len(self.places) == 1:
            return world.compute([partial(self.stack.take, self.places[0])], threads)[0]
        pieces = world.compute([partial(self._sum, width, *each) for each in ranges], threads)
        if len(pieces) == 1:
            return pieces[0]
        offsets = ragged.starts_of([piece.size() for piece in pieces]).tolist()
        whole = SparseRows.with_room(self.places.shape[1], offsets[-1])

        def copy(piece: SparseRows, first: int, offset: int) -> None:
            np.add(piece.starts[1:], offset, whole.starts[first + 1 : first + len(piece.starts)])
            whole.cells[offset : offset + piece.size()] = piece.cells

        jobs = zip(pieces, ranges, offsets, strict=False)
        world.compute(
            [partial(copy, piece, rows[0], offset) for piece, rows, offset in jobs], threads
        )
        return whole

    def _sum(self, width: int, first: int, last: int) -> SparseRows:
        sizes = np.zeros(last - first, np.int64)
        _count_cells(self, first, sizes)
        out = SparseRows.with_room(len(sizes), int(np.minimum(sizes, width).sum()) + 1)
        _sum_rows(self, first, sizes, Tally.zeros(width), out)
        return out.trimmed()


@kernel
def _count_cells(addends: Addends, first: int, sizes: np.ndarray) -> None:
    starts = addends.stack.starts
    for part in range(len(addends.places)):
        for row in range(len(sizes)):
            place = uint32(addends.places[part, uint64(first + row)])
            sizes[row] += starts[place + uint32(1)] - starts[place]


@kernel
def _sum_rows(
    addends: Addends, first: int, sizes: np.ndarray, tally: Tally, out: SparseRows
) -> None:
    """A row with many cells is summed without marks, and then all its columns are scanned."""
    cells, sums = addends.stack.cells, tally.sums
    for row in range(len(sizes)):
        is_dense = _SCAN_GAIN * sizes[row] > len(sums)
        for part in range(len(addends.places)):
            own = cells_of(addends.stack, uint32(addends.places[part, uint64(first + row)]))
            if is_dense:
                for cell in own:
                    sums[uint32(cells[cell, COLUMN])] += cells[cell, COUNT]
            else:
                for cell in own:
                    add(tally, uint32(cells[cell, COLUMN]), cells[cell, COUNT])
        if is_dense:
            end = out.starts[row]
            for column in range(len(sums)):
                end, sums[column] = append_cell(out.cells, end, column, sums[column]), 0
            out.starts[row + 1] = end
        else:
            drain_into_row(tally, out, row)
