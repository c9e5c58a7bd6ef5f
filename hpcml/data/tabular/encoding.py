"""How records become a model's features and targets. It is stored in the run.

A row's features are its numbers, then a column for each known category, then the hashed slots.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hpcml.data.header import named
from hpcml.data.tabular.records import Coded, Layout, Records, Task
from hpcml.data.tabular.survey import MAX_CLASSES, Survey
from hpcml.errors import InputError
from hpcml.kernels.compile import kernel
from hpcml.kernels.matrix import Matrix
from hpcml.kernels.murmur import murmur_of
from hpcml.kernels.ragged import starts_of
from hpcml.kernels.strings import MISSING, Numbering, Strings

_UNKNOWN_INDICES = "{} values have indices that the model does not know."
UNKNOWN_CATEGORIES = "{} values are categories that the model does not know."


@dataclass
class Encoding:
    layout: Layout
    means: list[float]  # which stand in for the missing values of dense columns
    levels: list[list[str]] | None  # of each categorical column; None if they are hashed
    crosses: list[list[int]]  # of categorical columns
    classes: list[Any] | None
    lowest_index: int  # of LIBSVM's

    @classmethod
    def of(
        cls, layout: Layout, survey: Survey, task: Task, crosses: list[str], hashed: bool
    ) -> "Encoding":
        if not survey.rows:
            raise InputError("The input has no rows.")
        if layout.kind == "libsvm":
            layout.width = survey.width - survey.lowest_index
        means = survey.sums[0] / np.maximum(survey.sums[1], 1)
        levels = None if hashed else [sorted(levels) for levels in survey.levels]
        places = [[_place(layout, name) for name in cross.split("*")] for cross in crosses]
        classes = _classes(survey) if task == "classification" else None
        return cls(layout, means.tolist(), levels, places, classes, survey.lowest_index)

    @classmethod
    def from_saved(cls, fields: dict[str, Any]) -> "Encoding":
        encoding = cls(**fields)
        encoding.layout = Layout(**fields["layout"])
        return encoding

    def saved(self) -> dict[str, Any]:
        return vars(self) | {"layout": asdict(self.layout)}

    @cached_property
    def width(self) -> int:
        is_hashing = self.crosses or (self.levels is None and self.layout.categorical)
        slots = 2**self.layout.hash_bits if is_hashing or self.layout.kind == "vw" else 0
        return int(self._level_starts[-1]) + slots

    @property
    def nbytes(self) -> int:
        """The categories, as the manifest's text, as objects and as tables to look them up in."""
        return sum(150 * len(levels) + 4 * sum(map(len, levels)) for levels in self.levels or ())

    def names(self, features: np.ndarray) -> Iterator[str]:
        layout, known = self.layout, self._known_names
        first_slot = self._level_starts[-1]
        first_number = self.lowest_index * (layout.kind == "libsvm")
        for feature in features.tolist():
            if feature >= first_slot:
                yield f"slot {feature - first_slot}"
            else:
                yield known[feature] if known else str(feature + first_number)

    def numbers(self, records: Records) -> Matrix:
        """The numeric features. LIBSVM's may have columns beyond the model's."""
        matrix, width = records.numbers, self.layout.width
        if not records.is_libsvm:
            return matrix
        columns = matrix.columns - self.lowest_index
        if unknown := int((columns.view(np.uint32) >= width).sum()):
            records.remarks[_UNKNOWN_INDICES] += unknown
        return matrix.with_columns(columns, width)

    def codes(self, records: Records, column: int) -> np.ndarray:
        """Each row's place among the column's levels, or MISSING."""
        coded = records.categories[column]
        codes = self._numberings[column].find(coded.levels.spans())[coded.codes]
        if unknown := int((codes == MISSING).sum()):
            records.remarks[UNKNOWN_CATEGORIES] += unknown
        return codes

    def matrix(self, records: Records) -> Matrix:
        """A feature that the model does not know may have any column outside its width."""
        numbers = self._filled(self.numbers(records), records)
        if not self.layout.categorical:
            return numbers
        columns = np.empty(
            (numbers.rows, numbers.width + len(records.categories) + len(self.crosses)), np.int32
        )
        columns[:, : numbers.width] = np.arange(numbers.width)
        for place, features in enumerate(self._category_features(records), numbers.width):
            columns[:, place] = features
        values = None
        if numbers.width:
            values = np.ones(columns.shape, numbers.values.dtype)
            values[:, : numbers.width] = numbers.array()
            values = values.reshape(-1)
        starts = np.arange(numbers.rows + 1) * columns.shape[1]
        return Matrix.sparse(starts, columns.reshape(-1), values, self.width)

    def targets(self, records: Records) -> np.ndarray:
        """The labels, or the numbers of their classes."""
        labels = records.labels
        assert labels is not None
        if isinstance(labels, Coded):
            if self.classes is None:
                raise InputError(f"{records.where(0)}: the labels must be numbers.")
            numbers = {name: number for number, name in enumerate(self.classes)}
            targets = np.array(
                [numbers.get(level, -1.0) for level in labels.levels.tolist()], float
            )
            targets = targets[labels.codes]
        elif self.classes is None:
            return labels
        else:
            targets = np.full(len(labels), -1.0)
            for number, label in enumerate(self.classes):
                targets += (number + 1) * (labels == label)
        records.refuse(targets < 0, f"the label is not one of the model's, {self.classes[:10]}")
        return targets

    @cached_property
    def _known_names(self) -> list[str]:
        known = list(self.layout.numeric)
        for name, levels in zip(self.layout.categorical, self.levels or (), strict=False):
            known += [f"{name}={level}" for level in levels]
        return known

    @cached_property
    def _level_starts(self) -> np.ndarray:
        return self.layout.width + starts_of([len(levels) for levels in self.levels or ()])

    @cached_property
    def _numberings(self) -> list[Numbering]:
        return [Numbering(Strings.of(levels)) for levels in self.levels or ()]

    def _filled(self, numbers: Matrix, records: Records) -> Matrix:
        if not _count_non_finite(numbers):
            return numbers
        is_infinite = np.zeros(numbers.rows, bool)
        is_infinite[
            np.searchsorted(numbers.starts[1:], np.flatnonzero(np.isinf(numbers.values)), "right")
        ] = True
        records.refuse(is_infinite, "a value is infinite. Leave it empty, or give a number")
        values = numbers.array() if numbers.is_dense else numbers.values
        is_missing = np.isnan(values)
        stand_in = "their column's mean" if numbers.is_dense else "zero"
        records.remarks[f"{{}} missing values count as {stand_in}."] += int(is_missing.sum())
        return numbers.with_values(
            np.where(is_missing, self.means if numbers.is_dense else 0, values)
        )

    def _category_features(self, records: Records) -> Iterator[np.ndarray]:
        """As in Vowpal Wabbit, a category's hash is seeded with that of its column's name."""
        first_slot, mask = self._level_starts[-1], 2**self.layout.hash_bits - 1
        seeds = murmur_of(Strings.of(self.layout.categorical)).tolist()
        hashes = {}
        for column, coded in enumerate(records.categories):
            if self.levels is None or any(column in cross for cross in self.crosses):
                hashes[column] = murmur_of(coded.levels, seeds[column])[coded.codes]
            if self.levels is None:
                yield first_slot + (hashes[column] & mask)
            else:
                codes = self.codes(records, column)
                yield np.where(codes == MISSING, MISSING, codes + self._level_starts[column])
        for cross in self.crosses:
            mixed = np.zeros(records.numbers.rows, np.uint32)
            for column in cross:
                mixed = (mixed ^ mixed >> 15 ^ hashes[column]) * np.uint32(0x9E3779B1)
            yield first_slot + (mixed >> 32 - self.layout.hash_bits)


def _place(layout: Layout, name: str) -> int:
    found = named(layout.categorical, name.strip())
    if not found:
        raise InputError(f"--crosses names {name!r}, which is not one of the features.")
    return layout.categorical.index(found[0])


def _classes(survey: Survey) -> list[Any]:
    classes: list[Any] = sorted(survey.classes)
    are_numbers = not isinstance(classes[0], str)
    if len(classes) > MAX_CLASSES or (are_numbers and any(label % 1 for label in classes)):
        raise InputError(
            f"The labels must be at most {MAX_CLASSES:,} classes, as texts or whole numbers. "
            "For quantities, give --loss squared."
        )
    if len(classes) < 2:
        raise InputError(f"All rows have the label {classes[0]!r}, which makes only one class.")
    if are_numbers:
        return [int(label) for label in classes]
    folded = {label.casefold(): label for label in classes}
    for label in classes:
        if len(label) > 1 and (other := folded[label.casefold()]) != label:
            raise InputError(f"The labels {label!r} and {other!r} differ only in case. Mend one.")
    return classes


@kernel
def _count_non_finite(matrix: Matrix) -> int:
    count = 0
    for cell in range(len(matrix.values)):
        count += not np.isfinite(matrix.values[cell])
    return count
