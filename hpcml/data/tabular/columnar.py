"""Parquet files, and data frames in memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hpcml.data.parquet import open_parquet, sizes_of
from hpcml.data.tabular.arrays import Beside
from hpcml.data.tabular.named import NamedSource, records_of, wanted_columns
from hpcml.data.tabular.records import (
    CELL_BYTES,
    TEXT_COPIES,
    Density,
    Layout,
    Records,
    rows_in,
    where_among,
)
from hpcml.data.tabular.settings import FileSettings
from hpcml.errors import InputError
from hpcml.kernels.ragged import starts_of
from hpcml.parallel.budget import release_mapped_pages

_BATCH_ROWS = range(2**10, 2**14)


class Parquet(NamedSource):
    """A part that starts within a row group costs the decoding of that group's earlier rows."""

    def __init__(self, path: Path, _: FileSettings) -> None:
        self._path, self.name, self.size = path, str(path), path.stat().st_size
        self.release()

    def release(self) -> None:
        vars(self).pop("_file", None)
        self._batches: Iterator[pa.RecordBatch] = iter(())
        self._batch: Any = ()
        self._first = 0  # the batch's first row
        self._columns: list[str] = []

    @cached_property
    def sample(self) -> pa.Table:
        return pa.Table.from_batches([], self._file.schema_arrow)

    def read(self, begin: int, end: int, layout: Layout) -> Callable[[], Records]:
        rows = rows_in(begin, end, self.size, self._file.metadata.num_rows)
        schema = self.sample.select(wanted_columns(layout)).schema
        with self._explaining():
            table = pa.Table.from_batches(list(self._slices(rows, schema.names)), schema)
        return partial(records_of, table, layout, partial(where_among, self.name, rows))

    def density(self) -> Density:
        sizes, metadata = sizes_of(self._file), self._file.metadata
        row_bytes = CELL_BYTES * metadata.num_columns + TEXT_COPIES * (
            sizes.row_bytes - 8 * metadata.num_columns
        )
        return Density.of_rows(self.size, metadata.num_rows, row_bytes, sizes.buffers)

    @cached_property
    def _file(self) -> Any:
        with self._explaining():
            return open_parquet(self._path)

    @cached_property
    def _batch_rows(self) -> int:
        """Of a wide table, enough that the work on each column outweighs its overhead."""
        return max(sizes_of(self._file).batch_rows(_BATCH_ROWS.stop), _BATCH_ROWS.start)

    @cached_property
    def _group_starts(self) -> np.ndarray:
        groups = range(self._file.num_row_groups)
        return starts_of([self._file.metadata.row_group(group).num_rows for group in groups])

    def _slices(self, rows: range, columns: list[str]) -> Iterator[pa.RecordBatch]:
        group = int(np.searchsorted(self._group_starts, rows.start, "right")) - 1
        is_near = self._group_starts[group] - len(self._batch) <= self._first <= rows.start
        if rows and not (is_near and columns == self._columns):
            groups = range(group, self._file.num_row_groups)
            self._batches = self._file.iter_batches(
                self._batch_rows, groups, columns, use_threads=False
            )
            self._batch, self._first, self._columns = (), int(self._group_starts[group]), columns
        while rows:
            if (skipped := rows.start - self._first) < len(self._batch):
                yield (part := self._batch.slice(skipped, len(rows)).select(columns))
                rows = rows[len(part) :]
            else:
                self._first, self._batch = self._first + len(self._batch), next(self._batches)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{self.name} cannot be read as Parquet: {error}") from None


class Columns(NamedSource):
    """Vectors of one length that can be sliced: Arrow's, numpy's or HDF5's."""

    def __init__(self, name: str, size: int, vectors: dict[str, Any], beside: Beside) -> None:
        self.name, self.size, self._vectors, self._beside = name, size, vectors, beside
        self._rows = len(next(iter(vectors.values())))
        self.has_own_labels = beside.labels is not None
        beside.check(name, self._rows)

    @cached_property
    def sample(self) -> pa.Table:
        return self._table(range(0), list(self._vectors))

    def read(self, begin: int, end: int, layout: Layout) -> Callable[[], Records]:
        self.release()
        rows = rows_in(begin, end, self.size, self._rows)
        table = self._table(
            rows, [name for name in wanted_columns(layout) if name in self._vectors]
        )
        where = partial(where_among, self.name, rows)
        features = replace(layout, label=None) if self.has_own_labels else layout
        return lambda: self._beside.added_to(records_of(table, features, where), rows)

    def density(self) -> Density:
        row_bytes = CELL_BYTES * len(self._vectors) + 2 * self.size / max(self._rows, 1)
        return Density.of_rows(self.size, self._rows, row_bytes)

    def release(self) -> None:
        """The vectors of a .npy file share one map."""
        release_mapped_pages(next(iter(self._vectors.values())))

    def form(self) -> str:
        """How Arrow's vectors read their `buffers`. A slice of a table has all of the table's."""
        return str(
            [
                (name, str(vector.type), [(chunk.offset, len(chunk)) for chunk in vector.chunks])
                for name, vector in self._vectors.items()
            ]
        )

    def buffers(self) -> list[Any]:
        """All the bytes of Arrow's vectors."""
        arrays = [chunk for vector in self._vectors.values() for chunk in vector.chunks]
        arrays += [array.dictionary for array in arrays if pa.types.is_dictionary(array.type)]
        return [buffer for array in arrays for buffer in array.buffers() if buffer]

    def _table(self, rows: range, names: list[str]) -> pa.Table:
        return pa.table({name: self._vectors[name][rows.start : rows.stop] for name in names})


def from_frame(frame: Any, beside: Beside) -> Columns:
    """Of pandas, polars or Arrow."""
    try:
        is_pandas = hasattr(frame, "iloc")
        table = pa.Table.from_pandas(frame, preserve_index=False) if is_pandas else pa.table(frame)
    except (pa.ArrowException, ValueError, TypeError) as error:
        raise InputError(
            f"X's columns must be dense, with one type each, and distinct names: {error}"
        ) from None
    if not table.num_columns:
        raise InputError("X has no columns.")
    return Columns("X", table.nbytes + 1, dict(zip(table.column_names, table, strict=True)), beside)
