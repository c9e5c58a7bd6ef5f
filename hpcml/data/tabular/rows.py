"""Rows in memory, and sums over all ranks' rows that are safe from columns with large means."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy import uint32, uint64

from hpcml.errors import InputError
from hpcml.kernels.compile import kernel
from hpcml.kernels.matrix import Matrix, add_row, cells_of, value_at
from hpcml.parallel.resources import blas_threads
from hpcml.parallel.world import World

_BLAS_CELLS = 2**21  # of a block of centred rows
_FEW_COLUMNS = 2**22  # which get a mark each, however few of them are used


class Examples(NamedTuple):
    """Consecutive rows."""

    matrix: Matrix
    targets: np.ndarray
    weights: np.ndarray

    def part(self, first: int, last: int) -> "Examples":
        rows = slice(first, last)
        return Examples(self.matrix.part(first, last), self.targets[rows], self.weights[rows])


class Moments(NamedTuple):
    weight: float  # of all rows
    means: np.ndarray
    variances: np.ndarray
    present: np.ndarray  # the share of the weight that is in rows with the column
    is_full: np.ndarray  # whether every row has the column, and has it once

    @property
    def is_constant(self) -> np.ndarray:
        return self.variances <= (1e-14 * self.means) ** 2


class Rows:
    """A rank's examples, in the columns that any rank uses. Making one is collective."""

    def __init__(self, batches: list[Examples], width: int, world: World, threads: int) -> None:
        self.batches, self.world, self.threads = batches, world, threads
        self.is_dense = all(world.allgather(all(batch.matrix.is_dense for batch in batches)))
        self.count = sum(world.allgather(sum(batch.matrix.rows for batch in batches)))
        cells = max(world.allgather(sum(len(batch.matrix.columns) for batch in batches)))
        has_dense = any(world.allgather(any(batch.matrix.is_dense for batch in batches)))
        # `features` has each column's number in the encoding.
        is_marked = has_dense or width <= _FEW_COLUMNS + cells
        self.features = self._marked_columns(width) if is_marked else self._sorted_columns()
        self.width = len(self.features)
        if self.width < width:
            place_of: Any = partial(np.searchsorted, self.features)
            if is_marked:
                places = np.zeros(width, np.int32)
                places[self.features] = np.arange(self.width, dtype=np.int32)
                place_of = places.take
            world.compute(
                [partial(self._renumber, i, place_of) for i in range(len(batches))], threads
            )

    @staticmethod
    def bytes_to_make(width: int, cells: int) -> int:
        """The most that finding the columns takes, for a rank with so many sparse cells."""
        return min(17 * width, 17 * cells + 5 * _FEW_COLUMNS)

    def _marked_columns(self, width: int) -> np.ndarray:
        is_used = np.full(width, any(batch.matrix.is_dense for batch in self.batches), np.uint8)
        self.sums((), partial(_mark_columns, is_used), shared=False)
        return np.flatnonzero(self.world.max(is_used))

    def _sorted_columns(self) -> np.ndarray:
        """For columns that are too many to have a mark each."""

        def distinct(parts: list[np.ndarray]) -> np.ndarray:
            columns = np.concatenate([np.zeros(0, np.int32), *parts])
            columns.sort()
            return columns[np.diff(columns, prepend=np.int32(-1)) > 0]

        own = distinct([batch.matrix.columns for batch in self.batches])
        return distinct(self.world.allgather(own)).astype(np.int64)

    def _renumber(self, index: int, place_of: Callable[[np.ndarray], np.ndarray]) -> None:
        matrix = self.batches[index].matrix
        matrix = matrix.with_columns(place_of(matrix.columns), self.width)
        self.batches[index] = self.batches[index]._replace(matrix=matrix)

    def sums(
        self, shape: Any, add: Callable[[Examples, np.ndarray], Any], shared: bool = True
    ) -> np.ndarray:
        """What `add` puts into zeros for every batch: of all ranks if `shared`, or of this one."""

        def add_some(batches: Sequence[Examples]) -> np.ndarray:
            sums = np.zeros(shape)
            for batch in batches:
                add(batch, sums)
            return sums

        threads = max(min(self.threads, len(self.batches)), 1)
        tasks = [partial(add_some, self.batches[thread::threads]) for thread in range(threads)]
        sums, *others = self.world.compute(tasks, threads)
        for other in others:
            sums += other
        return self.world.sum(sums) if shared else sums

    def moments(self) -> Moments:
        """Collective. Where a mean dwarfs the spread, a second pass measures from that mean."""
        weight = float(self.sums(1, lambda batch, sums: np.add(sums, batch.weights.sum(), sums))[0])
        with self.world.together():
            if not weight:
                raise InputError("The weights of all rows to train on are zero.")
        means = np.zeros(self.width)
        for _ in range(2):
            sums = self.sums((5, self.width), partial(_add_moments, means)) / weight
            present, first, second, repeated, _ = sums
            absent = np.where(abs(1 - present) < 1e-12, 0, 1 - present)
            error = first - absent * means
            means, variances = means + error, second + absent * means**2 - error**2
            if (means**2 <= 1e4 * variances).all():
                break
        return Moments(
            weight, means, np.maximum(variances, 0), present, (absent == 0) & (repeated == 0)
        )

    def scatter(self, moments: Moments, centred: bool = True) -> np.ndarray:
        """Collective. The weighted sum of the rows' outer products, in one reduction.

        A sparse column that every row has is centred first. The others cannot cancel badly.
        """
        shift = np.where(self.is_dense or moments.is_full, moments.means, 0)
        with blas_threads(1):
            scatter = self.sums((self.width, self.width), partial(_add_scatter, shift))
        scatter += scatter.T
        rest = moments.means - shift
        scatter -= np.outer(rest, moments.weight * rest)
        if not centred:
            scatter += np.outer(moments.means, moments.weight * moments.means)
        return scatter


def _add_scatter(shift: np.ndarray, batch: Examples, half: np.ndarray) -> None:
    """`half` and its transpose add up to the scatter."""
    if not batch.matrix.is_dense:
        _add_pairs(shift, batch, half)
        return
    step = max(_BLAS_CELLS // len(shift), 2048)
    block, product = np.empty((min(step, batch.matrix.rows), len(shift))), np.empty_like(half)
    for first in range(0, batch.matrix.rows, step):
        centred = block[: batch.matrix.rows - first]
        _centre(batch, first, shift, centred)
        half += np.matmul(centred.T, centred, product)


@kernel
def _centre(batch: Examples, first: int, shift: np.ndarray, block: np.ndarray) -> None:
    for row in range(len(block)):
        start = uint64(batch.matrix.starts[first + row])
        factor = np.sqrt(batch.weights[first + row] / 2)
        for column in range(uint64(len(shift))):
            block[row, column] = (batch.matrix.values[start + column] - shift[column]) * factor


@kernel
def _add_pairs(shift: np.ndarray, batch: Examples, half: np.ndarray) -> None:
    matrix = batch.matrix
    for row in range(len(batch.weights)):
        for cell in cells_of(matrix, row):
            column = uint32(matrix.columns[cell])
            value = value_at(matrix, cell) - shift[column]
            weighted = value * batch.weights[row]
            half[column, column] += weighted * value / 2
            for earlier in range(uint64(matrix.starts[row]), cell):
                other = uint32(matrix.columns[earlier])
                half[column, other] += weighted * (value_at(matrix, earlier) - shift[other])


@kernel
def _mark_columns(is_used: np.ndarray, batch: Examples, _: np.ndarray) -> None:
    for column in batch.matrix.columns:
        if not is_used[uint32(column)]:  # threads share it, and would fight over its cache lines
            is_used[uint32(column)] = 1


@kernel
def _add_moments(centre: np.ndarray, batch: Examples, sums: np.ndarray) -> None:
    matrix, present, first, second = batch.matrix, sums[0], sums[1], sums[2]
    repeated, this_row = sums[3], sums[4]
    for row, weight in enumerate(batch.weights):
        if matrix.is_dense:
            start = uint64(matrix.starts[row])
            for column in range(uint64(len(centre))):
                offset = matrix.values[start + column] - centre[column]
                present[column] += weight
                first[column] += weight * offset
                second[column] += weight * offset * offset
            continue
        add_row(matrix, row, 1.0, this_row)
        for cell in cells_of(matrix, row):
            feature = uint32(matrix.columns[cell])
            if this_row[feature] == 0:
                repeated[feature] += weight
                continue
            offset, this_row[feature] = this_row[feature] - centre[feature], 0
            present[feature] += weight
            first[feature] += weight * offset
            second[feature] += weight * offset * offset
