"""The stores that only users' tables have: sparse rows of any numbers, and Python objects."""

import pickle
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from hpcml.kernels import ragged
from hpcml.kernels.compile import kernel


class ValueRows(NamedTuple):
    """As in a CSR matrix, with each row's columns ascending."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    @classmethod
    def join(cls, parts: Sequence["ValueRows"]) -> "ValueRows":
        starts, *others = zip(*parts, strict=True)
        return cls(ragged.join_starts(starts), *map(np.concatenate, others))

    def take(self, rows: np.ndarray) -> "ValueRows":
        starts, columns = ragged.take(self.starts, self.columns, rows)
        return ValueRows(starts, columns, ragged.take(self.starts, self.values, rows)[1])


class SparseStore:
    """Rows lie in one pool. A changed one is written anew at its end, and a full pool is packed."""

    rows_type = ValueRows

    def __init__(self, n_rows: int, width: int, dtype: Any) -> None:
        self.width, self.dtype, self._end = width, dtype, 0
        self._spans = np.zeros((n_rows, 2), np.int64)  # each row's start and end
        self._columns, self._values = np.empty(0, np.int64), np.empty(0, dtype)

    def read(self, rows: np.ndarray) -> ValueRows:
        return ValueRows(self._spans.reshape(-1), self._columns, self._values).take(2 * rows)

    def add(self, rows: np.ndarray, deltas: ValueRows) -> None:
        done = 0
        while done < len(rows):
            done, self._end = _add(
                self._spans, self._columns, self._values, self._end, rows, deltas, done
            )
            if done < len(rows):
                self._pack(len(deltas.columns))

    def clear(self) -> None:
        self._spans[:] = self._end = 0

    def _pack(self, more: int) -> None:
        starts, *arrays = self.read(np.arange(len(self._spans)))
        self._spans[:, 0], self._spans[:, 1], self._end = starts[:-1], starts[1:], int(starts[-1])
        self._columns, self._values = (
            np.pad(each, (0, self._end + more + len(starts))) for each in arrays
        )


@kernel
def _add(
    spans: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    end: int,
    rows: np.ndarray,
    deltas: ValueRows,
    first: int,
) -> tuple[int, int]:
    """Returns how many rows are done, which is fewer than all if the pool is full, and its end."""
    for i in range(first, len(rows)):
        old = spans[rows[i], 0]
        old_end = spans[rows[i], 1]
        new = deltas.starts[i]
        new_end = deltas.starts[i + 1]
        if end + old_end - old + new_end - new > len(columns):
            return i, end
        spans[rows[i], 0] = end
        while old < old_end or new < new_end:
            from_old = old < old_end and (new == new_end or columns[old] <= deltas.columns[new])
            from_new = new < new_end and (old == old_end or deltas.columns[new] <= columns[old])
            columns[end], values[end] = columns[old] if from_old else deltas.columns[new], 0
            if from_old:
                values[end] += values[old]
            if from_new:
                values[end] += deltas.values[new]
            end, old, new = end + (values[end] != 0), old + from_old, new + from_new
        spans[rows[i], 1] = end
    return len(rows), end


class ObjectRows(NamedTuple):
    """Objects, pickled to go from rank to rank. They are never written to a file."""

    starts: np.ndarray
    data: np.ndarray

    @classmethod
    def of(cls, objects: Iterable[Any]) -> "ObjectRows":
        pickles = list(map(pickle.dumps, objects))
        starts = ragged.starts_of(list(map(len, pickles)))
        return cls(starts, np.frombuffer(bytearray().join(pickles), np.uint8))

    @classmethod
    def join(cls, parts: Sequence["ObjectRows"]) -> "ObjectRows":
        starts, data = zip(*parts, strict=True)
        return cls(ragged.join_starts(starts), np.concatenate(data))

    def take(self, rows: np.ndarray) -> "ObjectRows":
        return ObjectRows(*ragged.take(self.starts, self.data, rows))

    @property
    def values(self) -> np.ndarray:
        pickles = (self.data[start:end].data for start, end in pairwise(self.starts))
        return np.fromiter(map(pickle.loads, pickles), object)


class ObjectStore:
    rows_type = ObjectRows
    width, dtype = 1, object

    def __init__(self, n_rows: int) -> None:
        self.values = np.full(n_rows, None)

    def read(self, rows: np.ndarray) -> ObjectRows:
        return ObjectRows.of(self.values[rows])
