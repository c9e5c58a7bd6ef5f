"""What the rows show of themselves before they can be encoded: levels, classes, means, width."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from hpcml.data.tabular.records import Coded, Layout, Records, Task
from hpcml.kernels.compile import kernel
from hpcml.kernels.matrix import Matrix

MAX_CLASSES = 1000


@dataclass
class Survey:
    """Sets stop growing once they are past their limits."""

    rows: int = 0
    sums: np.ndarray = field(default_factory=lambda: np.zeros((2, 1)))  # dense values, and counts
    levels: list[set[str]] = field(default_factory=list)
    classes: set[str | float] = field(default_factory=set)
    lowest_index: int = 1
    width: int = 0

    @classmethod
    def of(cls, records: Records, layout: Layout, task: Task, most_levels: int) -> "Survey":
        check(records, layout)
        numbers, survey = records.numbers, cls(records.numbers.rows)
        if numbers.is_dense:
            survey.sums = np.zeros((2, numbers.width))
            _add_columns(numbers, *survey.sums)
        elif records.is_libsvm:
            survey.lowest_index, survey.width = int(numbers.columns.min(initial=1)), numbers.width
        if most_levels:
            survey.levels = [set(column.present()) for column in records.categories]
        if task == "classification" and isinstance(records.labels, Coded):
            survey.classes = set(records.labels.present())
        elif task == "classification" and records.labels is not None:
            survey.classes = set(np.unique(records.labels)[: MAX_CLASSES + 1].tolist())
        return survey

    @classmethod
    def join(cls, parts: Iterable["Survey"], most_levels: int) -> "Survey":
        whole = cls()
        for part in parts:
            whole.add(part, most_levels)
        return whole

    def add(self, part: "Survey", most_levels: int) -> None:
        self.rows, self.sums = self.rows + part.rows, self.sums + part.sums
        self.lowest_index = min(self.lowest_index, part.lowest_index)
        self.width = max(self.width, part.width)
        self.levels += [set() for _ in part.levels[len(self.levels) :]]
        for levels, more in zip(self.levels, part.levels, strict=False):
            levels.update(more if self.n_levels <= most_levels else ())
        self.classes.update(part.classes if len(self.classes) <= MAX_CLASSES else ())

    @property
    def n_levels(self) -> int:
        return sum(map(len, self.levels))

    def level_bytes(self, ranks: int) -> float:
        """What one category costs a rank: in all ranks' surveys, the encoding and the manifest."""
        some = [level for levels in self.levels for level in islice(levels, 100)]
        return (ranks + 2) * (100 + 1.5 * sum(map(len, some)) / max(len(some), 1))


def check(records: Records, layout: Layout) -> None:
    """Refuse rows whose label or weight cannot be used."""
    labels, missing = records.labels, "the label is missing or infinite. Remove such rows"
    if layout.label and isinstance(labels, Coded):
        records.refuse((np.diff(labels.levels.starts) == 0)[labels.codes], missing)
    elif layout.label and labels is not None:
        records.refuse(~np.isfinite(labels), missing)
    if records.weights is not None:
        is_usable = (records.weights >= 0) & np.isfinite(records.weights)
        records.refuse(~is_usable, "a weight must be a number, and not negative")


@kernel
def _add_columns(matrix: Matrix, sums: np.ndarray, counts: np.ndarray) -> None:
    for start in matrix.starts[:-1]:
        for column in range(np.uint64(matrix.width)):
            value = matrix.values[np.uint64(start) + column]
            sums[column] += value if np.isfinite(value) else 0.0
            counts[column] += 1.0 if np.isfinite(value) else 0.0
