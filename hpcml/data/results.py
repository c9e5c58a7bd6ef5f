"""Results as text: CSV and other tools' line formats. Arrow formats the numbers."""

import io
from collections.abc import Iterable, Sequence
from csv import writer as csv_writer
from functools import partial
from typing import IO, Any

import numpy as np
import pyarrow as pa
from pyarrow import compute, csv

from hpcml.kernels.strings import Strings
from hpcml.parallel.world import World

_TEXT = pa.large_string()


def as_text(values: Any) -> pa.Array:
    if isinstance(values, Strings):
        buffers = [None, pa.py_buffer(values.starts), pa.py_buffer(values.data)]
        return pa.Array.from_buffers(_TEXT, values.size(), buffers)
    return pa.scalar(values, _TEXT) if isinstance(values, str) else pa.array(values).cast(_TEXT)


def joined(fields: Sequence[Any], separator: str) -> pa.Array:
    """Row by row, the fields with `separator` between them. A string stands for a whole column."""
    return compute.binary_join_element_wise(*map(as_text, [*fields, separator]))


def joined_rows(starts: np.ndarray, items: Any, separator: str) -> pa.Array:
    """Each row of a ragged array as one text."""
    rows = pa.LargeListArray.from_arrays(starts, as_text(items))
    return compute.binary_join(rows, as_text(separator))


def without_spaces(texts: Strings) -> pa.Array:
    """For formats whose fields are parted by white space. It becomes an underscore."""
    return compute.replace_substring_regex(as_text(texts), r"[\s\pZ]|^$", "_")


def write_lines(file: IO[bytes], lines: pa.Array) -> None:
    file.write(joined_rows(np.array([0, len(lines)]), joined([lines, ""], "\n"), "")[0].as_buffer())


def write_header(file: IO[bytes], names: Iterable[str]) -> None:
    line = io.StringIO()
    csv_writer(line, lineterminator="\n").writerow(names)
    file.write(line.getvalue().encode())


def named_or_numbered(ids: Strings, first: int, rows: int) -> pa.Array:
    """The rows' ids, and for those without one their numbers."""
    numbers = _as_array(np.arange(first, first + rows))
    if not len(ids.data):
        return numbers
    has_id = compute.binary_length(as_text(ids)).cast(pa.bool_())
    return compute.if_else(has_id, inert(as_text(ids)), numbers.cast(_TEXT))


def _as_array(column: Any) -> pa.Array:
    """By its buffer, since Arrow's own conversion imports pandas."""
    if isinstance(column, Strings):
        return inert(as_text(column))
    if not isinstance(column, np.ndarray):
        return column
    buffers = [None, pa.py_buffer(np.ascontiguousarray(column))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(column.dtype), len(column), buffers)


def write_rows(file: IO[bytes], columns: Sequence[Any]) -> None:
    table = pa.Table.from_arrays(list(map(_as_array, columns)), [""] * len(columns))
    csv.write_csv(table, file, csv.WriteOptions(include_header=False))


def write_batches(file: IO[bytes], batches: Iterable[Sequence[Any]], threads: int) -> None:
    """Each as by `write_rows`. Formatting the numbers is the work, and the threads share it."""

    def formatted(columns: Sequence[Any]) -> pa.Buffer:
        write_rows(text := pa.BufferOutputStream(), columns)
        return text.getvalue()

    file.writelines(World().ahead((partial(formatted, each) for each in batches), threads))


def inert(texts: pa.Array) -> pa.Array:
    """A text that a spreadsheet would take for a formula gets an apostrophe in front."""
    is_formula = compute.match_substring_regex(texts, r"^(\s*[=+\-@]|[\t\r])")
    is_number = compute.match_substring_regex(texts, r"^[+-]?\d+(\.\d+)?$")
    return compute.if_else(compute.and_not(is_formula, is_number), joined(["'", texts], ""), texts)
