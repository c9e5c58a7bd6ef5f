"""Rows of features, dense or sparse, and the products that learners take with them."""

from typing import Any, NamedTuple

import numpy as np
from numpy import float64, uint32, uint64

from hpcml.kernels import ragged
from hpcml.kernels.compile import inline, kernel
from hpcml.kernels.vector import LANES, convert, keep_rolled, load, splat, store, total

_WIDE = 2 * LANES  # enough sums under way to hide the latency of each
_NO_COLUMNS, _NO_VALUES = np.zeros(0, np.int32), np.zeros(0, np.float32)


class Matrix(NamedTuple):
    """Row i has the cells from starts[i] to starts[i + 1]. A sparse one may repeat a column."""

    starts: np.ndarray  # int64
    columns: np.ndarray  # int32; empty if dense
    values: np.ndarray  # float32 or float64; empty if all are one
    width: int
    is_dense: bool

    @classmethod
    def dense(cls, array: np.ndarray) -> "Matrix":
        rows, width = array.shape
        values = _frozen(array, np.result_type(array.dtype, np.float32)).reshape(-1)
        return cls(_frozen(np.arange(rows + 1) * width), _frozen(_NO_COLUMNS), values, width, True)

    @classmethod
    def sparse(cls, starts: np.ndarray, columns: np.ndarray, values: Any, width: int) -> "Matrix":
        """Without `values`, all are one."""
        if values is None or (values == 1).all():
            values = _NO_VALUES
        values = _frozen(values, np.result_type(values.dtype, np.float32))
        return cls(_frozen(starts, np.int64), _frozen(columns, np.int32), values, width, False)

    @property
    def rows(self) -> int:
        return len(self.starts) - 1

    @property
    def nbytes(self) -> int:
        return self.starts.nbytes + self.columns.nbytes + self.values.nbytes

    def array(self) -> np.ndarray:
        """A view if the matrix is dense."""
        if self.is_dense:
            return self.values.reshape(self.rows, self.width)
        array = np.zeros((self.rows, self.width), self.values.dtype)
        _spread(self, array)
        return array

    def part(self, first: int, last: int) -> "Matrix":
        starts = self.starts[first : last + 1]
        cells = slice(starts[0], starts[-1])
        return Matrix(
            _frozen(starts - starts[0]), self.columns[cells], self.values[cells], *self[3:]
        )

    def take(self, rows: np.ndarray) -> "Matrix":
        if self.is_dense:
            return Matrix.dense(self.array()[rows])
        values = ragged.take(self.starts, self.values, rows)[1] if len(self.values) else None
        return Matrix.sparse(*ragged.take(self.starts, self.columns, rows), values, self.width)

    def with_columns(self, columns: np.ndarray, width: int) -> "Matrix":
        return self._replace(columns=_frozen(columns, np.int32), width=width)

    def with_values(self, values: np.ndarray) -> "Matrix":
        return self._replace(values=_frozen(values).reshape(-1))

    def compacted(self) -> tuple[np.ndarray, "Matrix"]:
        """The columns that occur, and the matrix of those alone."""
        if self.is_dense:
            return np.arange(self.width), self
        columns, keys = np.empty_like(self.columns), np.empty_like(self.columns)
        found = _renumber(self.columns, np.full(2**16, -1, np.int32), keys, columns)
        if found < 0:
            slots = np.full(2 << len(columns).bit_length(), -1, np.int32)
            found = _renumber(self.columns, slots, keys, columns)
        return keys[:found].astype(np.int64), self.with_columns(columns, found)

    def times(self, right: np.ndarray) -> np.ndarray:
        """The product with a float64 [width, outputs] matrix."""
        if self.is_dense:
            return self.array() @ right
        product = np.zeros((self.rows, right.shape[1]))
        _multiply(self, np.ascontiguousarray(right), product)
        return product


def narrowed(values: np.ndarray) -> np.ndarray:
    """A contiguous copy, as float32 if that loses nothing."""
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32, order="C")
    is_exact = ((narrow == values) | (values != values)).all()
    return narrow if is_exact else values.copy(order="C")


def _frozen(array: np.ndarray, dtype: Any = None) -> np.ndarray:
    """Users' arrays may be read-only. If all are, numba compiles each kernel once."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


@inline
def cells_of(matrix: Matrix, row: Any) -> Any:
    return range(uint64(matrix.starts[uint64(row)]), uint64(matrix.starts[uint64(row + 1)]))


@inline
def column_at(matrix: Matrix, row: Any, cell: Any) -> Any:
    if matrix.is_dense:
        return uint32(cell - uint64(matrix.starts[uint64(row)]))
    return uint32(matrix.columns[cell])


@inline
def value_at(matrix: Matrix, cell: Any) -> float:
    return float64(matrix.values[cell]) if len(matrix.values) else 1.0


@inline
def dot(matrix: Matrix, row: Any, vector: np.ndarray) -> float:
    """Of a row and a float64 vector."""
    result, start = 0.0, matrix.starts[uint64(row)]
    if matrix.is_dense:
        sums, whole = splat(0.0, _WIDE), matrix.width & -_WIDE
        for first in range(0, whole, _WIDE):
            values = convert(load(matrix.values, start + first, _WIDE), float64)
            sums += values * load(vector, first, _WIDE)
        for column in range(uint64(whole), uint64(matrix.width)):
            result += matrix.values[uint64(start) + column] * vector[column]
        return result + total(sums)
    if len(matrix.values):
        for cell in cells_of(matrix, row):
            result += matrix.values[cell] * vector[uint32(matrix.columns[cell])]
    else:
        for cell in cells_of(matrix, row):
            result += vector[uint32(matrix.columns[cell])]
    return result


@inline
def add_row(matrix: Matrix, row: Any, factor: float, vector: np.ndarray) -> None:
    """vector += factor * the row"""
    if matrix.is_dense:
        start = uint64(matrix.starts[uint64(row)])
        for column in range(uint64(matrix.width)):
            vector[column] += factor * matrix.values[start + column]
    elif len(matrix.values):
        for cell in cells_of(matrix, row):
            vector[uint32(matrix.columns[cell])] += factor * matrix.values[cell]
    else:
        for cell in cells_of(matrix, row):
            vector[uint32(matrix.columns[cell])] += factor


@kernel
def _spread(matrix: Matrix, array: np.ndarray) -> None:
    for row in range(len(array)):
        for cell in cells_of(matrix, row):
            if uint32(matrix.columns[cell]) < matrix.width:
                array[row, matrix.columns[cell]] += value_at(matrix, cell)


@kernel
def _renumber(columns: np.ndarray, slots: np.ndarray, keys: np.ndarray, out: np.ndarray) -> int:
    """By first occurrence. Returns how many there are, or -1 if the slots are too few."""
    found, mask = 0, uint64(len(slots) - 1)
    for cell in range(len(columns)):
        column = columns[cell]
        slot = (uint64(uint32(column)) * uint64(0x9E3779B97F4A7C15) >> uint64(32)) & mask
        while slots[slot] >= 0 and keys[uint32(slots[slot])] != column:
            slot = (slot + uint64(1)) & mask
        if slots[slot] < 0:
            if 2 * found > len(slots):
                return -1
            slots[slot], keys[found] = found, column
            found += 1
        out[cell] = slots[slot]
    return found


@kernel
def _multiply(matrix: Matrix, right: np.ndarray, product: np.ndarray) -> None:
    outputs = product.shape[1]
    whole = outputs & -LANES
    for row in range(len(product)):
        for first in range(0, whole, LANES):
            sums = splat(0.0, LANES)
            for cell in cells_of(matrix, row):
                factors = load(right, matrix.columns[cell] * outputs + first, LANES)
                sums += factors * value_at(matrix, cell)
            store(product, row * outputs + first, sums)
        for output in range(whole, outputs):
            result = 0.0
            for cell in cells_of(matrix, row):
                keep_rolled()
                result += right[uint32(matrix.columns[cell]), output] * value_at(matrix, cell)
            product[row, output] = result
