"""What every reader of tables makes of its input."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

import numpy as np

from hpcml.data.tabular.settings import ColumnSettings
from hpcml.errors import InputError
from hpcml.kernels.matrix import Matrix
from hpcml.kernels.strings import Strings
from hpcml.parallel.world import World

Task = Literal["classification", "regression"] | None
ROW_BYTES, CELL_BYTES = 64, 32  # at the peak of parsing
TEXT_COPIES = 5  # that parsing makes


class Coded(NamedTuple):
    """Row i holds the text levels[codes[i]]. A missing value is the empty text."""

    codes: np.ndarray
    levels: Strings

    def present(self) -> list[str]:
        return self.levels.take(np.flatnonzero(np.bincount(self.codes))).tolist()


@dataclass
class Layout:
    """What part each column plays. Only `named` data has names for its features."""

    kind: Literal["named", "matrix", "libsvm", "vw"]
    numeric: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)
    order: list[str] = field(default_factory=list)  # both kinds, as they came
    width: int = 0  # the numeric columns; of LIBSVM, as far as the survey has seen
    label: str | None = None  # None if labels are not wanted
    label_is_text: bool = False
    weight: str | None = None
    id: str | None = None
    hash_bits: int = 0


@dataclass
class Records:
    """Consecutive rows."""

    numbers: Matrix  # NaN where missing
    where: Callable[[int], str]  # the file and line of a row
    categories: list[Coded] = field(default_factory=list)
    labels: np.ndarray | Coded | None = None
    weights: np.ndarray | None = None
    ids: Strings | None = None
    is_libsvm: bool = False  # whose indices may start at 1
    remarks: Counter[str] = field(default_factory=Counter)  # for the user, with {} for the count

    @property
    def nbytes(self) -> int:
        """With room for a target and a weight for each row."""
        texts = [*(column.levels for column in self.categories), self.ids or ()]
        size = self.numbers.nbytes + self.numbers.rows * (16 + 4 * len(self.categories))
        return size + sum(array.nbytes for strings in texts for array in strings)

    def refuse(self, is_bad: np.ndarray, problem: str) -> None:
        """If any row is."""
        if is_bad.any():
            raise InputError(f"{self.where(int(is_bad.argmax()))}: {problem}.")


class Density(NamedTuple):
    """What it costs to read a source, for each byte of its size."""

    bytes: float  # at the peak of parsing
    rows: float
    grain: float  # the least of its size that can be read at a time
    buffers: int = 0  # bytes that its reader holds, whatever is read

    @classmethod
    def of_rows(cls, size: int, rows: int, row_bytes: float, buffers: int = 0) -> "Density":
        """For a source that can go straight to any row."""
        rows = max(rows, 1)
        return cls(rows * (ROW_BYTES + row_bytes) / size, rows / size, size / rows, buffers)


class Source(Protocol):
    """A file, or data in memory. A file is not opened until it is needed."""

    name: str
    size: int

    def layout(self, settings: ColumnSettings, task: Task) -> Layout:
        """For a new model."""

    def adapted(self, layout: Layout) -> Layout:
        """The layout by which to read a model's features from here, or an InputError."""

    def read(self, begin: int, end: int, layout: Layout) -> Callable[[], Records]:
        """The rows that belong to this part of `size`. Parts that tile it give each once.

        The result does the parsing, and may be called on another thread.
        """

    def density(self) -> Density:
        """Judged from the source's start or its metadata."""

    def release(self) -> None:
        """Free what the reader holds. It can still be read."""


def tell(remarks: Counter[str], world: World) -> None:
    """Collective."""
    for remark, count in sum(world.allgather(remarks), Counter[str]()).items():
        world.note(remark.format(f"{count:,}"))


def rows_in(begin: int, end: int, size: int, rows: int) -> range:
    """The rows of a source that can go straight to any of them."""
    return range(begin * rows // size, end * rows // size)


def where_among(source: str, rows: range, row: int) -> str:
    """For the records of such rows."""
    return f"{source}, row {rows.start + row + 1:,}"


def refuse_names(settings: ColumnSettings, source: str, *more: str) -> None:
    """For data whose columns have none."""
    for name in ("categorical", "ignore", "id_column", *more):
        if getattr(settings, name, None):
            option = name.replace("_", "-")
            raise InputError(f"{source} has no named columns, so --{option} cannot apply.")


def other_kind(source: str, kind: str, layout: Layout) -> InputError:
    words = {"named": "a table", "matrix": "a matrix", "libsvm": "LIBSVM", "vw": "Vowpal Wabbit"}
    return InputError(
        f"{source} is {words[kind]} data, which does not go with the model's: {words[layout.kind]}."
    )
