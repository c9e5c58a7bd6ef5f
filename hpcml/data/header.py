"""The names of a table's columns: in a line of text, and as users spell them."""

import csv
import re
from collections.abc import Sequence
from typing import NamedTuple

from hpcml.errors import log

TITLE_LINES = 20
QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_NO_SEPARATOR = "\0"  # which no text file has


class Header(NamedTuple):
    line: int
    separator: str
    names: list[str]

    @classmethod
    def of(cls, line: int, text: str) -> "Header":
        separator = max([_NO_SEPARATOR, *",;\t|"], key=QUOTED.sub("", text).count)
        return cls(line, separator, next(csv.reader([text], delimiter=separator)))

    def width(self) -> int:
        return sum(bool(name.strip()) for name in self.names)

    def note_title(self, file: str) -> None:
        log.info(f"{file}: the header is line {self.line}. What is above it is left out.")


def named(names: Sequence[str], *wanted: str) -> list[str]:
    """The columns with one of these names, in any letter case. One name prefers its own case."""
    loose = [name for name in names if name.strip().lower() in map(str.lower, wanted)]
    return [name for name in loose if name == wanted[0] and len(wanted) == 1] or loose


def listed(names: Sequence[str]) -> str:
    return ", ".join(f"{name!r:.40}" for name in names[:100])
