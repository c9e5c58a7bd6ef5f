"""What the formats with a row a line share."""

import re
from itertools import islice
from pathlib import Path

from hpcml.data.files import BLOCK, TextFile
from hpcml.data.tabular.records import CELL_BYTES, ROW_BYTES, TEXT_COPIES, Density
from hpcml.data.tabular.settings import FileSettings

_SEPARATORS = b",;|\t "


class LineSource:
    row_pattern = re.compile(r"\s*[^\s#]")  # the start of a line that is a row

    def __init__(self, path: Path, settings: FileSettings) -> None:
        self.file, self.settings = TextFile(path, settings.encoding), settings
        self.name, self.size = str(path), path.stat().st_size

    def density(self) -> Density:
        text, stored, can_seek = self.file.first_block()
        rows = max(text.count(b"\n"), text.count(b"\r"), 1)
        cells = rows + max(map(text.count, _SEPARATORS))
        cost = TEXT_COPIES * len(text) + CELL_BYTES * cells + ROW_BYTES * rows
        grain = stored / rows if can_seek else stored
        if can_seek and self.has_rows_of_several_lines(text):  # which are read in whole blocks
            grain = min(BLOCK, self.size)
        return Density(cost / stored, rows / stored, grain)

    def has_rows_of_several_lines(self, text: bytes) -> bool:
        return False

    def release(self) -> None:
        self.file.release()

    def where(self, begin: int, end: int, skipped: int, row: int) -> str:
        """The line of a row of the part from `begin` to `end`. This reads the file again."""
        file = TextFile(self.file.path, self.settings.encoding)
        lines = enumerate((line for lines in file.lines(begin, end) for line in lines), 1)
        rows = (n for n, line in islice(lines, skipped, None) if self.row_pattern.match(line))
        return self.at_line(begin, next(islice(rows, row, None), 1))

    def at_line(self, begin: int, line: int) -> str:
        return f"{self.name}, line {self.file.lines_before(begin) + line:,}"
