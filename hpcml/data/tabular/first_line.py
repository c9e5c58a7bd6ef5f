"""Finding the header among the first lines of a CSV file."""

import csv
import re
import statistics
from itertools import islice

from hpcml.data.header import TITLE_LINES, Header, named
from hpcml.data.tabular.named import LABEL_NAMES, UNNAMED
from hpcml.data.tabular.settings import FileSettings
from hpcml.errors import InputError

_NUMBER = re.compile(r"\s*[-+]?[\d.,]+(e[-+]?\d+)?\s*", re.IGNORECASE)
_ROWS_SEEN = 100


def find_header(lines: list[str], file: str, settings: FileSettings) -> Header:
    """Its line is 0 if the file has none."""
    csv.field_size_limit(2**31 - 1)
    numbered = enumerate(lines[:TITLE_LINES], 1)
    candidates = [Header.of(number, line) for number, line in numbered if line.strip()]
    is_narrow = all(
        len(each.names) == 1 and " " not in each.names[0].strip() for each in candidates
    )
    if settings.header != "no" and not is_narrow:
        candidates = [header for header in candidates if not _is_title(header, lines)]
    if not candidates:
        raise _no_columns(file)
    header = candidates[0]._replace(separator=",") if is_narrow else candidates[0]
    if not header.separator.strip("\0"):
        raise _no_columns(file)
    if settings.header == "no":
        return Header(0, header.separator, [str(n + 1) for n in range(len(header.names))])
    names, rows = [name.strip() for name in header.names], _rows_below(header, lines)
    if settings.header == "auto" and not _are_names(names, rows, getattr(settings, "label", None)):
        raise InputError(
            f"{file}, line {header.line}: this looks like the rows below it, so it may be a header "
            "or a row. Give --header yes or --header no."
        )
    if rows and all(len(row) == len(names) + 1 for row in rows):
        has_row_names = any(row[-1].strip() for row in rows)  # as R writes them
        names = ["", *names] if has_row_names else [*names, ""]
    last = max((n for n, name in enumerate(names) if name), default=0)
    return header._replace(
        names=[name if n <= last else f"{UNNAMED}{n}" for n, name in enumerate(names)]
    )


def _no_columns(file: str) -> InputError:
    return InputError(f"{file} has no line with columns parted by commas, semicolons or tabs.")


def _rows_below(header: Header, lines: list[str]) -> list[list[str]]:
    rows = csv.reader((line + "\n" for line in lines[header.line :]), delimiter=header.separator)
    return list(islice((row for row in rows if "".join(row).strip()), _ROWS_SEEN))


def _is_title(header: Header, lines: list[str]) -> bool:
    """It has one cell, or far fewer than the rows, or fewer than a line of names below it."""
    rows = _rows_below(header, lines)
    usual = statistics.median_low(map(len, rows or [header.names]))
    if header.width() < 2 or not 1 < usual <= len(header.names) + 1:
        return True
    are_words = [all(cell.strip() and not _NUMBER.fullmatch(cell) for cell in row) for row in rows]
    return header.width() < usual and are_words[:1] == [True] and not any(are_words[1:])


def _are_names(cells: list[str], rows: list[list[str]], label: str | None) -> bool:
    numbers = [cell for cell in cells if _NUMBER.fullmatch(cell)]
    if any(name not in numbers for name in named(cells, *LABEL_NAMES[:2], label or "label")):
        return True
    if numbers:
        return len(numbers) > 2 and numbers == [str(n) for n in range(len(numbers))]
    recurring = {
        n for row in rows for n, cell in enumerate(row) if [cell.strip()] == cells[n : n + 1]
    }
    return 2 * len(recurring) <= len(cells)
