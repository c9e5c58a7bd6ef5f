"""CSV and TSV files.

Only the header decides the separator. Sniffing the rows as well can mistake one of them for the
header, and lose all before it, since the rows are prose full of commas and quotes.
"""

import csv
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from hpcml.data.batch import Batch, Lexicon, grouped
from hpcml.data.header import QUOTED, TITLE_LINES, Header
from hpcml.data.readers.records import Columns
from hpcml.data.readers.text import FileSource
from hpcml.errors import InputError, log


class Delimited(FileSource):
    """One rank reads a whole file: in the middle, a quoted line end looks like a real one."""

    def batches(self, begin: int, end: int, lexicon: Lexicon) -> Iterator[Batch]:
        if begin:
            return
        csv.field_size_limit(2**31 - 1)
        header, columns = self._find_header()
        rows = self._rows(header)
        places = {name: header.names.index(name) for name in columns if name}
        for batch in grouped(rows, lambda row: sum(map(len, row)) + 50 * len(row)):
            values = {name: [row[place] for row in batch] for name, place in places.items()}
            yield from columns.batches(values, lexicon)

    def _lines(self, after: int = 0) -> Iterator[str]:
        return islice((line for lines in self.file.lines() for line in lines), after, None)

    def _find_header(self) -> tuple[Header, Columns]:
        """The first line that names the text's column. A title above it must have fewer cells."""
        failure, title_width = InputError(f"{self.name} has no header."), 0
        for number, text in enumerate(islice(self._lines(), TITLE_LINES), 1):
            header = Header.of(number, text)
            if header.width() > title_width:
                try:
                    columns = Columns.among(header.names, self.settings, self.name)
                except InputError as error:
                    failure, title_width = error if title_width < 2 else failure, header.width()
                    continue
                if title_width:
                    header.note_title(self.name)
                return header, columns
        raise failure

    def _rows(self, header: Header) -> Iterator[list[str]]:
        width, line, blanks = len(header.names), header.line, 0
        try:
            for lines_read, row in self._parsed(header):
                if width > 1 and not "".join(row).strip():
                    blanks += 1
                elif len(row) < width > 1 or any(row[width:]):
                    raise csv.Error(f"it has {len(row)} fields, and the header {width}")
                else:
                    yield row or [""]
                line = header.line + lines_read
        except csv.Error as error:
            raise InputError(
                f"{self.name}, line {line + 1:,}: the row cannot be read ({error}). Put text in "
                "double quotes, double the quotes within it, and check that the file is whole."
            ) from None
        if blanks:
            log.info(f"{self.name}: left out {blanks:,} row(s) with nothing in any column.")

    def _parsed(self, header: Header) -> Iterable[tuple[int, Any]]:
        """Rows, each after the number of lines read. Many TSV files have no quoting at all."""
        tabs = len(header.names) - 1
        if header.separator == "\t" and all(
            line.count("\t") == tabs for line in self._lines(header.line) if line
        ):
            return enumerate(
                (list(map(_unquoted, line.split("\t"))) for line in self._lines(header.line)), 1
            )
        lines = (line + "\n" for line in self._lines(header.line))
        reader = csv.reader(lines, delimiter=header.separator, strict=True)
        return ((reader.line_num, row) for row in reader)


def _unquoted(field: str) -> str:
    quoted = QUOTED.fullmatch(field)
    return quoted[1].replace('""', '"') if quoted else field
