"""CSV, TSV and Criteo's logs. The header gives the separator, and Arrow reads the rest."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from hpcml.data.files import Cursor
from hpcml.data.header import Header
from hpcml.data.tabular.first_line import find_header
from hpcml.data.tabular.lines import LineSource
from hpcml.data.tabular.named import NamedSource, records_of, wanted_columns
from hpcml.data.tabular.records import Layout, Records, Task
from hpcml.data.tabular.settings import ColumnSettings
from hpcml.data.tabular.vectors import MISSING_TEXTS, as_texts
from hpcml.errors import InputError

_MISSING = [*MISSING_TEXTS, "-nan", "NAN", "na", "None", "-", "."]
_MISSING += [" " + text for text in _MISSING]
_EMPTY_ROW = re.compile(rb"\n[ \t,;|]+(?=\r?\n|\r?\Z)")
_WITH_COMMA = re.compile(r"[-+]?\d+(,\d+)?([eE][-+]?\d+)?")
_GROUPED = re.compile(r"-?\d{1,3}|-?[1-9]\d{0,2}[.,]\d{3}")  # whose mark may part the thousands
_TEXT = pa.dictionary(pa.int32(), pa.string())


class Delimited(LineSource, NamedSource):
    row_pattern = re.compile(r"[\s,;|]*[^\s,;|]")

    def layout(self, settings: ColumnSettings, task: Task) -> Layout:
        if any(line.strip() for line in self._head[: max(self._header.line - 1, 0)]):
            self._header.note_title(self.name)
        return super().layout(settings, task)

    def read(self, begin: int, end: int, layout: Layout) -> Callable[[], Records]:
        # The first part takes in the header, however small the parts are.
        begin = max(begin, self._header_bytes) if begin else 0
        end = max(end, self._header_bytes)
        blocks = self._quoted.part(begin, end) if self._quoted else self.file.blocks(begin, end)
        return partial(self._records, b"".join(blocks), begin, end, layout)

    def has_rows_of_several_lines(self, text: bytes) -> bool:
        return b'"' in text and any(line.count(b'"') % 2 for line in text.splitlines())

    def release(self) -> None:
        """Of the file's start, only the columns' types stay."""
        super().release()
        if "sample" in vars(self):
            vars(self)["sample"] = pa.Table.from_batches([], self.sample.schema)
        if cursor := vars(self).get("_quoted"):
            cursor.release()
        for name in ("_first_block", "_head"):
            vars(self).pop(name, None)

    @cached_property
    def _header_bytes(self) -> int:
        return 3 + sum(len(line.encode()) + 2 for line in self._head[: self._header.line])

    @cached_property
    def sample(self) -> pa.Table:
        table = self._table(
            self._first_block, 0, self.size, column_types=dict.fromkeys(self._decimal_commas, _TEXT)
        )
        return self._with_numbers(table, self._decimal_commas)

    @cached_property
    def _first_block(self) -> bytes:
        return next((block for _, block in self._whole_rows(0)), b"")

    @cached_property
    def _head(self) -> list[str]:
        return self.file.decoded(self._first_block).split("\n")

    @cached_property
    def _quoted(self) -> Cursor[bytes] | None:
        """Seen from the middle of a file, a quoted line end looks like a real one."""
        is_needed = self.has_rows_of_several_lines(self._first_block)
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
        return find_header(self._head, self.name, self.settings)

    @cached_property
    def _decimal_commas(self) -> list[str]:
        """The columns that have them. Where 1,050 may be a thousand, it stays a text."""
        types, found = dict.fromkeys(self._header.names, _TEXT), []
        if self._header.separator == "," and b'"' not in self._first_block:
            return []
        table = self._table(self._first_block, 0, self.size, column_types=types)
        for name, column in zip(table.column_names, table.columns, strict=True):
            cells = set(as_texts(column, {}).levels.tolist()).difference(_MISSING)
            if all(map(_GROUPED.fullmatch, cells)):
                dotted = sum("." in cell for cell in cells)
                if self._header.separator == ";" and 2 < dotted < len(cells):
                    raise InputError(
                        f"{self.name}: the points in {name!r} may part the thousands. Save the "
                        "numbers without such marks."
                    )
            elif all(map(_WITH_COMMA.fullmatch, cells)) and any("," in cell for cell in cells):
                found.append(name)
        return found if len(types) == len(self._header.names) else []

    def _with_numbers(self, table: pa.Table, names: Iterable[str]) -> pa.Table:
        """In place of the texts with decimal commas in these columns."""
        for name in names:
            codes, levels = as_texts(table[name], {",": "."})
            try:
                values = np.array(
                    [np.nan if text in _MISSING else float(text) for text in levels.tolist()]
                )
            except ValueError as error:
                raise InputError(
                    f"{self.name}: {name!r} was taken for numbers ({error})."
                ) from None
            table = table.set_column(table.column_names.index(name), name, pa.array(values[codes]))
        return table

    def _records(self, text: bytes, begin: int, end: int, layout: Layout) -> Records:
        types, with_commas = dict.fromkeys(wanted_columns(layout), _TEXT), []
        numeric = [*layout.numeric, layout.weight, None if layout.label_is_text else layout.label]
        for name in filter(None, numeric):
            seen = self.sample.schema.field(name).type
            if name in self._decimal_commas:
                with_commas.append(name)
            else:
                types[name] = (
                    seen if seen == pa.bool_() or pa.types.is_temporal(seen) else pa.float64()
                )
        table = self._table(text, begin, end, column_types=types, include_columns=list(types))
        where = partial(self.where, begin, end, 0 if begin else self._header.line)
        records = records_of(self._with_numbers(table, with_commas), layout, where)
        if text.count(b"\n") + (not text.endswith(b"\n")) > len(table):
            empty = sum(bool(row.strip()) for row in _EMPTY_ROW.findall(b"\n" + text))
            records.remarks["{} rows with nothing in any column are left out."] += empty
        return records

    def _table(self, text: bytes, begin: int, end: int, **columns: Any) -> pa.Table:
        line, separator, names = self._header
        if not begin:
            text = re.sub(rb"\A(?:[^\r\n]*(?:\r\n|\r|\n|\Z)){%d}" % line, b"", text)
        rows = _EMPTY_ROW.sub(b"\n", b"\n" + text)
        try:
            table = arrow_csv.read_csv(
                pa.py_buffer(rows),
                arrow_csv.ReadOptions(
                    use_threads=False, block_size=len(rows) + 1, column_names=names
                ),
                arrow_csv.ParseOptions(delimiter=separator, newlines_in_values=True),
                arrow_csv.ConvertOptions(null_values=_MISSING, **columns),
            )
        except pa.ArrowInvalid as error:
            self.file.decoded(text)  # which would name bytes that are not text
            raise self._explained(str(error), begin, end) from None
        if b'"' in text and text.rstrip().count(b"\n") >= len(table):
            self._check_quotes(text, begin)
        return table

    def _check_quotes(self, text: bytes, begin: int) -> None:
        """Arrow lets a quote that is never closed swallow the rows after it."""
        lines = io.StringIO(self.file.decoded(text))
        reader, done = csv.reader(lines, delimiter=self._header.separator, strict=True), 0
        try:
            for _ in reader:
                done = reader.line_num
        except csv.Error:
            line = done + 1 + (0 if begin else self._header.line)
            raise InputError(
                f"{self.at_line(begin, line)}: a quote is not closed. Put text in double quotes, "
                "and double the quotes within it."
            ) from None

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
