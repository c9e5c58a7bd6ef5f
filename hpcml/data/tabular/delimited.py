"""CSV, TSV and Criteo's logs. The header gives the separator, and Arrow reads the rest."""

import csv
import re
import statistics
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import pyarrow as pa
from pyarrow import csv as arrow_csv

from hpcml.data.files import Cursor
from hpcml.data.header import TITLE_LINES, Header, named
from hpcml.data.tabular.lines import LineSource
from hpcml.data.tabular.named import (
    LABEL_NAMES,
    UNNAMED,
    NamedSource,
    records_of,
    wanted_columns,
)
from hpcml.data.tabular.records import Layout, Records, Task
from hpcml.data.tabular.settings import ColumnSettings
from hpcml.errors import InputError

_MISSING = [*arrow_csv.ConvertOptions().null_values, "?", "-", "None", "na", "Na", "NAN"]
_MISSING += [" " + text for text in _MISSING]
_DECIMAL_COMMA = re.compile(rb"(?<![^;\t|\n])-?(0,\d+|\d+,\d\d?|\d+,\d{4,})(?![^;\t|\r\n])")
_EMPTY_ROW = re.compile(rb"\n[ \t,;|]+(?=\r?\n|\r?\Z)")
_NUMBER = re.compile(r"\s*[-+]?[\d.,]+(e[-+]?\d+)?\s*", re.IGNORECASE)
_TEXT = pa.dictionary(pa.int32(), pa.string())


class Delimited(LineSource, NamedSource):
    row_pattern = re.compile(r"[\s,;|]*[^\s,;|]")

    def layout(self, settings: ColumnSettings, task: Task) -> Layout:
        if any(line.strip() for line in self._head[: max(self._header.line - 1, 0)]):
            self._header.note_title(self.name)
        return super().layout(settings, task)

    def read(self, begin: int, end: int, layout: Layout) -> Callable[[], Records]:
        # The first part takes in the header, however small the parts are.
        least = 3 + sum(len(line.encode()) + 2 for line in self._head[: self._header.line])
        begin, end = begin and max(begin, least), max(end, least)
        blocks = self._quoted.part(begin, end) if self._quoted else self.file.blocks(begin, end)
        return partial(self._records, b"".join(blocks), begin, end, layout)

    @cached_property
    def sample(self) -> pa.Table:
        return self._table(self._first_block, 0, self.size)

    @cached_property
    def _first_block(self) -> bytes:
        return next((block for _, block in self._whole_rows(0)), b"")

    @cached_property
    def _head(self) -> list[str]:
        return self.file.decoded(self._first_block).split("\n")

    @cached_property
    def _quoted(self) -> Cursor[bytes] | None:
        """Seen from the middle of a file, a quoted line end looks like a real one."""
        is_needed = any(line.count('"') % 2 for line in self._head)
        return Cursor(self._whole_rows) if is_needed else None

    def _whole_rows(self, _: int) -> Iterator[tuple[int, bytes]]:
        """Blocks that do not end within quotes, each with its place."""
        place, blocks = 0, self.file.blocks()
        for block in blocks:
            for _ in range(16):  # or else the quote is a stray one
                block += next(blocks, b"") if block.count(b'"') % 2 else b""
            yield min(place, self.size - 1), block
            place += len(block)

    @cached_property
    def _header(self) -> Header:
        """Its line is 0 if the file has none."""
        csv.field_size_limit(2**31 - 1)
        lines = enumerate(self._head[:TITLE_LINES], 1)
        candidates = [Header.of(number, line) for number, line in lines if line.strip()]
        if self.settings.header != "no":
            candidates = [header for header in candidates if not self._is_title(header)]
        if not candidates:
            raise InputError(
                f"{self.name} has no header with columns parted by commas, semicolons or tabs."
            )
        first = candidates[0]
        if self.settings.header == "no":
            return Header(0, first.separator, [str(n + 1) for n in range(len(first.names))])
        names = [name.strip() for name in first.names]
        if self.settings.header == "auto" and not self._are_names(names):
            raise InputError(
                f"{self.name}, line {first.line}: this has numbers, so it may be a header or a "
                "row. Give --header yes or --header no."
            )
        while not names[-1]:
            names.pop()
        return first._replace(
            names=names + [f"{UNNAMED}{n}" for n in range(len(names), len(first.names))]
        )

    def _is_title(self, header: Header) -> bool:
        """It has one cell, or far fewer than the rows below it."""
        below = [line for line in self._head[header.line :][:100] if line.strip()]
        fields = [len(next(csv.reader([line], delimiter=header.separator))) for line in below]
        usual = statistics.median_low(fields or [len(header.names)])
        return header.width() < 2 or (not self._quoted and not 1 < usual <= len(header.names) + 1)

    def _are_names(self, cells: list[str]) -> bool:
        numbers = [cell for cell in cells if _NUMBER.fullmatch(cell)]
        label = getattr(self.settings, "label", None) or "label"
        labels = named(cells, *LABEL_NAMES[:2], label)
        has_label = any(name not in numbers for name in labels)
        is_counting = len(numbers) > 2 and numbers == [str(n) for n in range(len(numbers))]
        return not numbers or has_label or is_counting

    @cached_property
    def _decimal_point(self) -> str:
        has_commas = self._header.separator != "," and _DECIMAL_COMMA.search(self._first_block)
        return "," if has_commas else "."

    def _records(self, text: bytes, begin: int, end: int, layout: Layout) -> Records:
        types = dict.fromkeys(wanted_columns(layout), _TEXT)
        numeric = [*layout.numeric, *filter(None, [layout.weight])]
        for name in numeric + ([layout.label] if layout.label else []):
            seen = self.sample.schema.field(name).type
            if seen == pa.bool_() or pa.types.is_temporal(seen):
                types[name] = seen
            elif name in numeric or not layout.label_is_text:
                types[name] = pa.float64()
        table = self._table(text, begin, end, column_types=types, include_columns=list(types))
        where = partial(self.where, begin, end, 0 if begin else self._header.line)
        return records_of(table, layout, where)

    def _table(self, text: bytes, begin: int, end: int, **columns: Any) -> pa.Table:
        line, separator, names = self._header
        if not begin:
            text = re.sub(rb"\A(?:[^\r\n]*(?:\r\n|\r|\n|\Z)){%d}" % line, b"", text)
        rows = _EMPTY_ROW.sub(b"\n", b"\n" + text)
        try:
            return arrow_csv.read_csv(
                pa.py_buffer(rows),
                arrow_csv.ReadOptions(
                    use_threads=False, block_size=len(rows) + 1, column_names=names
                ),
                arrow_csv.ParseOptions(delimiter=separator, newlines_in_values=True),
                arrow_csv.ConvertOptions(
                    null_values=_MISSING, decimal_point=self._decimal_point, **columns
                ),
            )
        except pa.ArrowInvalid as error:
            self.file.decoded(text)  # which would name bytes that are not text
            raise self._explained(str(error), begin, end) from None

    def _explained(self, message: str, begin: int, end: int) -> InputError:
        row, column = re.search(r"Row #(\d+): ", message), re.search(r"column #(\d+)", message)
        skipped = 0 if begin else self._header.line
        where = self.where(begin, end, skipped, int(row[1]) - 1) if row else self.name
        cause = f"{message[row.end() if row else 0 :]:.200}"
        if column:
            name = self._header.names[int(column[1])]
            return InputError(
                f"{where}: {name!r} was taken for numbers ({cause}). Mend the value, or train "
                f"with --categorical {name}."
            )
        return InputError(
            f"{where}: the row cannot be read ({cause}). Put text in double quotes and on one "
            "line, and check that the file is whole."
        )


class Criteo(Delimited):
    """A label, which test files lack, 13 counts and 26 categories."""

    always_categorical = tuple(f"C{n}" for n in range(1, 27))

    @cached_property
    def _header(self) -> Header:
        names = ["label", *(f"I{n}" for n in range(1, 14)), *self.always_categorical]
        return Header(0, "\t", names[self._head[0].count("\t") < len(names) - 1 :])
