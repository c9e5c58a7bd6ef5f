"""The objective of the solvers that hold their rows, in coordinates that need no tuning.

A point has a row for each model, with the intercept last. Its features are centred, and scaled so
that the curvature along each is about one. Neither changes the optimum, and a sparse row stays so.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy import uint64

from hpcml.data.tabular.rows import Examples, Rows
from hpcml.errors import InputError
from hpcml.kernels.compile import kernel
from hpcml.kernels.matrix import add_row, dot
from hpcml.linear.grid import Grid
from hpcml.linear.losses import LOGISTIC, MOST_CURVATURE, SQUARED, target_of, value_and_slope

_BLOCK_ROWS, _BLOCK_CELLS = 256, 2**13  # a block's rows stay in the cache for their second reading


class Minibatch(NamedTuple):
    """Every `stride`th row."""

    first: int
    stride: int


_ALL_ROWS = Minibatch(0, 1)


class Objective:
    """The weighted mean loss, plus the penalties over the total weight.

    Making one is collective.
    """

    def __init__(self, rows: Rows, grid: Grid, intercept: bool) -> None:
        self.rows, self.grid, self.world, self.intercept = rows, grid, rows.world, intercept
        self.moments = moments = rows.moments()
        self.share = sum(batch.weights.sum() for batch in rows.batches) / moments.weight
        self._centres = moments.means * intercept
        self.mean_targets = rows.sums(grid.size, self._add_targets) / moments.weight
        curvature, self._start = self._best_constant()
        variances = np.where(moments.is_constant, moments.means**2, moments.variances)
        diagonal = np.outer(curvature, variances) + grid.l2[:, None] / moments.weight
        is_free = ~(moments.is_constant & intercept) & (variances > 0)
        units = is_free / np.sqrt(np.where(is_free, diagonal, 1))
        self.units = np.column_stack([units, intercept / np.sqrt(curvature)])
        penalised = np.column_stack([units, np.zeros(grid.size)])
        self.l1 = penalised * grid.l1[:, None] / moments.weight
        self.l2 = penalised**2 * grid.l2[:, None] / moments.weight

    def zeros(self) -> np.ndarray:
        """The point at which each model predicts the best constant."""
        return np.zeros_like(self.units)

    def coefficients(
        self, points: np.ndarray, models: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        """Of the features as they are given."""
        plain = points * self.units[models]
        plain[:, -1] += self._start[models] - plain[:, :-1] @ self._centres
        return plain

    def losses(self, points: np.ndarray, models: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Collective, by one Allreduce. The mean loss of some models, and its gradient."""
        return self._losses(points, models, _ALL_ROWS, self.moments.weight, shared=True)

    def own_losses(
        self, points: np.ndarray, models: np.ndarray, rows: Minibatch = _ALL_ROWS
    ) -> tuple[np.ndarray, np.ndarray]:
        """Local. Over the minibatches of one stride, these average to the mean over the rank."""
        weight = self.share * self.moments.weight / rows.stride
        return self._losses(points, models, rows, weight or 1, shared=False)

    def values(self, points: np.ndarray) -> np.ndarray:
        """Collective. With the penalties."""
        losses, _ = self.losses(points, np.arange(len(points)))
        return losses + (self.l2 * points**2 / 2 + self.l1 * abs(points)).sum(axis=1)

    def shrink(
        self, points: np.ndarray, step: np.ndarray | float, models: int | slice = slice(None)
    ) -> np.ndarray:
        """The proximal map of the penalties."""
        return soft_threshold(points, step * self.l1[models]) / (1 + step * self.l2[models])

    def steepest_curvature(self, rows: Minibatch | None = None) -> np.ndarray:
        """[models, 1]: a little over the most that the loss can have; without `rows`, collective.

        The squared loss with no targets has the same Hessian everywhere, so its gradient serves
        for a power iteration.
        """
        vectors = np.random.default_rng(0).normal(size=self.units.shape)
        weight = self.moments.weight * (self.share / rows.stride if rows else 1)
        for _ in range(12):
            plain = self.coefficients(vectors / _norms(vectors))
            plain[:, -1] -= self._start
            add = partial(_add_curvature, plain, self.grid.positives, rows or _ALL_ROWS)
            sums = self.rows.sums((len(plain), plain.shape[1] + 1), add, shared=rows is None)
            vectors = self._gradients(sums / (weight or 1), slice(None))
        return 1.1 * MOST_CURVATURE[self.grid.loss] * _norms(vectors)

    def _losses(
        self, points: np.ndarray, models: np.ndarray, rows: Minibatch, weight: float, shared: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        plain, positives = self.coefficients(points, models), self.grid.positives[models]
        add = partial(_add_gradients, self.grid.loss, plain, positives, rows)
        sums = self.rows.sums((len(plain), plain.shape[1] + 1), add, shared)
        sums /= weight
        return sums[:, -1].copy(), self._gradients(sums, models)

    def _gradients(self, sums: np.ndarray, models: np.ndarray | slice) -> np.ndarray:
        sums[:, :-2] -= sums[:, -2:-1] * self._centres
        return sums[:, :-1] * self.units[models]

    def _add_targets(self, batch: Examples, sums: np.ndarray) -> None:
        if self.grid.loss == SQUARED:
            sums += (batch.weights * batch.targets).sum()
        else:
            classes = np.bincount(batch.targets.astype(int), batch.weights, self.grid.outputs + 1)
            sums += 2 * classes[self.grid.positives.astype(int)] - classes.sum()

    def _best_constant(self) -> tuple[np.ndarray, np.ndarray]:
        """The loss's curvature there, and the margin."""
        if self.grid.loss != LOGISTIC:
            curvature = np.full(self.grid.size, MOST_CURVATURE[self.grid.loss])
            return curvature, self.mean_targets * self.intercept
        chance = np.clip((1 + self.mean_targets * self.intercept) / 2, 1e-9, 1 - 1e-9)
        return chance * (1 - chance), np.log(chance / (1 - chance))


def soft_threshold(values: np.ndarray, limits: np.ndarray) -> np.ndarray:
    return values - np.clip(values, -limits, limits)


def diverged() -> InputError:
    return InputError("The solver diverged. Give a smaller --step-size, or another --solver.")


def _norms(vectors: np.ndarray) -> np.ndarray:
    return np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-300


def _add_curvature(
    plain: np.ndarray, positives: np.ndarray, rows: Minibatch, batch: Examples, sums: np.ndarray
) -> None:
    _add_gradients(SQUARED, plain, positives, rows, batch._replace(targets=0 * batch.weights), sums)


def _add_gradients(
    loss: int,
    plain: np.ndarray,
    positives: np.ndarray,
    rows: Minibatch,
    batch: Examples,
    sums: np.ndarray,
) -> None:
    """A row of `sums` has the gradient of the weights and of the intercept, and then the loss."""
    block = max(_BLOCK_CELLS // plain.shape[1], 8) if batch.matrix.is_dense else _BLOCK_ROWS
    _add_blocks(loss, plain, positives, rows, batch, sums, np.empty((4, min(block, _BLOCK_ROWS))))


@kernel
def _add_blocks(
    loss: int,
    plain: np.ndarray,
    positives: np.ndarray,
    rows: Minibatch,
    batch: Examples,
    sums: np.ndarray,
    space: np.ndarray,
) -> None:
    """In three loops to a block, so that the one with the exponentials is vectorised."""
    margins, targets, values, slopes = space[0], space[1], space[2], space[3]
    for first in range(rows.first, len(batch.weights), rows.stride * len(margins)):
        size = min(len(margins), -((first - len(batch.weights)) // rows.stride))
        for model in range(len(plain)):
            weights, gradient = plain[model], sums[model]
            for i in range(size):
                row = uint64(first + i * rows.stride)
                margins[i] = dot(batch.matrix, row, weights) + weights[-1]
                targets[i] = target_of(loss, batch.targets[row], positives[model])
            if loss == LOGISTIC:  # as a constant, or the loop would branch
                for i in range(size):
                    values[i], slopes[i] = value_and_slope(LOGISTIC, margins[i], targets[i])
            else:
                for i in range(size):
                    values[i], slopes[i] = value_and_slope(loss, margins[i], targets[i])
            total_slope = total_value = 0.0
            for i in range(size):
                row = uint64(first + i * rows.stride)
                slope = batch.weights[row] * slopes[i]
                add_row(batch.matrix, row, slope, gradient)
                total_slope += slope
                total_value += batch.weights[row] * values[i]
            gradient[-2] += total_slope
            gradient[-1] += total_value
