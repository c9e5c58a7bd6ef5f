"""Matrices, whose columns have no names: in memory, in .npy files and in HDF5."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hpcml.data.tabular.records import (
    CELL_BYTES,
    Coded,
    Density,
    Layout,
    Records,
    Task,
    other_kind,
    refuse_names,
    rows_in,
    where_among,
)
from hpcml.data.tabular.settings import ColumnSettings
from hpcml.errors import InputError
from hpcml.kernels.matrix import Matrix
from hpcml.kernels.strings import Strings
from hpcml.parallel.budget import release_mapped_pages


class Beside(NamedTuple):
    """Labels and weights that come apart from the features, as vectors that can be sliced."""

    labels: Any = None
    weights: Any = None

    def added_to(self, records: Records, rows: range) -> Records:
        if self.labels is not None:
            records.labels = _as_labels(np.asarray(self.labels[rows.start : rows.stop]))
        if self.weights is not None:
            records.weights = np.array(self.weights[rows.start : rows.stop], np.float64)
        return records

    def check(self, source: str, rows: int) -> None:
        for what, vector in zip(self._fields, self, strict=True):
            if vector is not None and vector.shape != (rows,):
                raise InputError(
                    f"{source} has {rows:,} rows, but its {what} have the shape {vector.shape}."
                )


def _as_labels(values: np.ndarray) -> np.ndarray | Coded:
    if values.dtype.kind in "biuf":
        return values.astype(np.float64)
    levels, codes = np.unique(values, return_inverse=True)
    texts = (
        level.decode(errors="replace") if isinstance(level, bytes) else level for level in levels
    )
    return Coded(codes, Strings.of(map(str, texts)))


class ArraySource:
    """`matrix` can be sliced by rows: numpy's, HDF5's, or scipy's CSR."""

    def __init__(self, name: str, size: int, matrix: Any, beside: Beside) -> None:
        self.name, self.size, self._matrix, self._beside = name, size, matrix, beside
        if matrix.dtype.kind not in "biuf" or len(matrix.shape) != 2:
            raise InputError(
                f"{name} must be a matrix of numbers, not {matrix.dtype} of shape {matrix.shape}."
            )
        beside.check(name, matrix.shape[0])
        self.width = matrix.shape[1]

    def layout(self, settings: ColumnSettings, task: Task) -> Layout:
        refuse_names(settings, self.name, "crosses")
        return self.adapted(Layout("matrix", width=self.width, label=task and "y"))

    def adapted(self, layout: Layout) -> Layout:
        if layout.kind == "vw" or layout.categorical:
            raise other_kind(self.name, "matrix", layout)
        if self.width != layout.width:
            raise InputError(
                f"{self.name} has {self.width} features, and the model {layout.width}."
            )
        if layout.label and self._beside.labels is None:
            raise InputError(f"{self.name} has no labels. Name their dataset or file with --label.")
        return replace(layout, kind="matrix")

    def read(self, begin: int, end: int, layout: Layout) -> Callable[[], Records]:
        self.release()
        rows = rows_in(begin, end, self.size, self._matrix.shape[0])
        where = partial(where_among, self.name, rows)
        return lambda: self._beside.added_to(Records(self._part(rows), where), rows)

    def density(self) -> Density:
        rows = self._matrix.shape[0]
        cells = self._matrix.nnz / max(rows, 1) if hasattr(self._matrix, "nnz") else self.width
        return Density.of_rows(self.size, rows, CELL_BYTES * cells)

    def release(self) -> None:
        for array in (self._matrix, *self._beside):
            release_mapped_pages(array)

    def _part(self, rows: range) -> Matrix:
        whole = self._matrix
        if not hasattr(whole, "indptr"):
            return Matrix.dense(whole[rows.start : rows.stop])
        starts = whole.indptr[rows.start : rows.stop + 1]
        cells = slice(starts[0], starts[-1])
        return Matrix.sparse(
            starts - starts[0], whole.indices[cells], whole.data[cells], whole.shape[1]
        )
