"""LIBSVM and Vowpal Wabbit text. docs/tables.md describes them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy import uint32, uint64

from hpcml.data.tabular.lines import LineSource
from hpcml.data.tabular.records import Layout, Records, Task, other_kind, refuse_names
from hpcml.data.tabular.scanning import (
    BAR,
    COLON,
    ONE,
    PADDING,
    SPACE,
    after_spaces,
    is_line_end,
    line_end,
    name_end,
    number,
    whole_number,
)
from hpcml.data.tabular.settings import MAX_HASH_BITS, ColumnSettings
from hpcml.errors import InputError
from hpcml.kernels import ragged
from hpcml.kernels.compile import inline, kernel
from hpcml.kernels.matrix import Matrix, narrowed
from hpcml.kernels.murmur import murmur
from hpcml.kernels.strings import Strings

_COMMENT, _QUOTE, _Q = b"#'q"
_FAILED = uint64(0)  # no line ends at 0, since the text starts with a newline


class _Parsed(NamedTuple):
    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    tags: np.ndarray  # [rows, 2]: each one's start and end in the text

    @classmethod
    def with_room(cls, size: int) -> "_Parsed":
        """What is not used costs no memory."""
        starts, tags = np.empty(size, np.int64), np.empty((size, 2), np.int64)
        values, labels, weights = np.empty((3, size))
        return cls(starts, np.empty(size, np.int32), values, labels, weights, tags)


class SparseText(LineSource):
    kind: Literal["libsvm", "vw"]
    form: str

    def layout(self, settings: ColumnSettings, task: Task) -> Layout:
        refuse_names(settings, self.name, "crosses", "label", "weight")
        return Layout(self.kind, label=task and "label")

    def adapted(self, layout: Layout) -> Layout:
        if layout.kind != self.kind:
            raise other_kind(self.name, self.kind, layout)
        return replace(layout)

    def read(self, begin: int, end: int, layout: Layout) -> Callable[[], Records]:
        text = b"".join([b"\n", *self.file.blocks(begin, end), b"\n" * (1 + PADDING)])
        return partial(self._records, text, begin, end, layout)

    def _records(self, text: bytes, begin: int, end: int, layout: Layout) -> Records:
        data, parsed = np.frombuffer(text, np.uint8), _Parsed.with_room(len(text) // 2)
        mask = 2**layout.hash_bits - 1
        rows, failed_at = _parse(data, self.kind == "vw", mask, parsed)
        if failed_at:
            where = self.at_line(begin, self.file.decoded(text[:failed_at]).count("\n"))
            line = self.file.decoded(text[failed_at:].splitlines()[0])
            raise InputError(f"{where}: {line!r:.80} does not have the form `{self.form}`.")
        starts = parsed.starts[: rows + 1].copy()
        columns, values = parsed.columns[: starts[-1]].copy(), parsed.values[: starts[-1]]
        width = mask + 1 if self.kind == "vw" else int(columns.max(initial=0)) + 1
        matrix = Matrix.sparse(
            starts, columns, None if (values == 1).all() else narrowed(values), width
        )
        records = Records(
            matrix, partial(self.where, begin, end, 0), is_libsvm=self.kind == "libsvm"
        )
        records.labels, records.weights = parsed.labels[:rows].copy(), parsed.weights[:rows].copy()
        if self.kind == "vw" and not layout.label:
            tags = parsed.tags[:rows].reshape(-1)
            records.ids = Strings(*ragged.take(tags, data.copy(), np.arange(0, 2 * rows, 2)))
        return records


class Libsvm(SparseText):
    kind, form = "libsvm", f"label index:value ..., with indices below 2^{MAX_HASH_BITS}"


class VowpalWabbit(SparseText):
    kind, form = "vw", "label [weight] ['tag]|namespace feature[:value] ..."


@inline
def _libsvm_line(text: np.ndarray, at: Any, row: int, out: _Parsed) -> Any:
    cell = uint64(out.starts[row])
    if text[name_end(text, at)] != COLON:
        out.labels[row], end = number(text, at)
        if text[end] > SPACE:
            return _FAILED
        at = after_spaces(text, end)
    if text[at] == _Q:  # qid:N
        at = after_spaces(text, name_end(text, name_end(text, at) + ONE))
    while not is_line_end(text[at]) and text[at] != _COMMENT:
        index, colon = whole_number(text, at)
        if colon == at or text[colon] != COLON or index >= 2**MAX_HASH_BITS:
            return _FAILED
        out.values[cell], end = number(text, colon + ONE)
        if end == colon + ONE or (text[end] > SPACE and text[end] != _COMMENT):
            return _FAILED
        out.columns[cell], cell, at = index, cell + ONE, after_spaces(text, end)
    out.starts[row + 1] = cell
    return line_end(text, at)


@inline
def _vw_label(text: np.ndarray, at: Any, row: int, out: _Parsed) -> Any:
    """Up to the first bar. A tag touches it, or starts with a quote."""
    numbers = 0
    while text[at] != BAR:
        end = name_end(text, at)
        if text[at] == _QUOTE or (text[end] == BAR and numbers):
            while text[end] > SPACE and text[end] != BAR:
                end += ONE
            out.tags[row, 0], out.tags[row, 1] = at + uint64(text[at] == _QUOTE), end
        else:
            value, after = number(text, at)
            if after != end or end == at or numbers == 2:
                return _FAILED
            (out.weights if numbers else out.labels)[row] = value
            numbers += 1
        at = after_spaces(text, end)
    return at


@inline
def _vw_line(text: np.ndarray, at: Any, row: int, mask: int, out: _Parsed) -> Any:
    cell, seed, scale = uint64(out.starts[row]), uint32(0), 1.0
    at = _vw_label(text, at, row, out)
    while not is_line_end(text[at]):
        is_namespace = text[at] == BAR
        start = at + uint64(is_namespace)
        end = name_end(text, start)
        value, hashed = 1.0, murmur(text, start, end, uint32(0) if is_namespace else seed)
        if text[end] == COLON:
            colon = end
            value, end = number(text, colon + ONE)
            if end == colon + ONE or (text[end] > SPACE and text[end] != BAR):
                return _FAILED
        if is_namespace:
            seed, scale = hashed, value
        elif end == at:
            return _FAILED
        else:
            out.columns[cell], out.values[cell] = hashed & mask, scale * value
            cell += ONE
        at = after_spaces(text, end)
    out.starts[row + 1] = cell
    return at


@kernel
def _parse(text: np.ndarray, is_vw: bool, mask: int, out: _Parsed) -> tuple[int, Any]:
    """Returns the number of rows, and where a line starts that cannot be read, if one does."""
    row, at, out.starts[0] = 0, ONE, 0
    while at < uint64(len(text) - PADDING):
        start = after_spaces(text, at)
        if is_line_end(text[start]) or text[start] == _COMMENT:
            at = line_end(text, start) + ONE
            continue
        out.labels[row], out.weights[row] = np.nan, 1.0
        out.tags[row, 0] = out.tags[row, 1] = 0
        end = (
            _vw_line(text, start, row, mask, out) if is_vw else _libsvm_line(text, start, row, out)
        )
        if end == _FAILED:
            return row, at
        row, at = row + 1, end + ONE
    return row, uint64(0)
