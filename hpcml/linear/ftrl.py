"""FTRL-Proximal (McMahan et al. 2013) on one batch of rows, in a checked-out block of its state.

A feature's state is z and n for each model. Its weight follows from them:

    w = -soft_threshold(z, l1) / ((BETA + sqrt(n)) / rate + l2)
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from hpcml.data.tabular.rows import Examples
from hpcml.kernels.compile import inline, kernel
from hpcml.kernels.matrix import cells_of, column_at, value_at
from hpcml.linear.grid import Grid
from hpcml.linear.losses import target_of, value_and_slope

BETA = 1.0
_Z, _N, _WEIGHT, _ROOT = range(4)


class Rule(NamedTuple):
    """For one model."""

    loss: int
    positive: float
    inverse_rate: float
    l1: float
    l2: float


def rules_of(grid: Grid, rate: float) -> list[Rule]:
    columns = zip(grid.positives, grid.l1, grid.l2, strict=True)
    return [Rule(grid.loss, positive, 1 / rate, l1, l2) for positive, l1, l2 in columns]


def weights_of(state: np.ndarray, rules: list[Rule], penalised: bool = True) -> np.ndarray:
    """From [features, 2 models] to [features, models]."""
    weights = np.empty((len(state), len(rules)))
    for model, rule in enumerate(rules):
        working = _working(state, model)
        _weigh_all(working, rule if penalised else rule._replace(l1=0.0, l2=0.0))
        weights[:, model] = working[:, _WEIGHT]
    return weights


def learn(
    batch: Examples, state: np.ndarray, rules: list[Rule], intercept: bool, ranks: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the state's deltas, and each model's summed loss on the rows before it saw them.

    The last row of `state` is the intercept's. Summing the ranks' changes would overshoot on a
    frequent feature, which each rank corrects in full; averaging them would slow a rare one. So a
    rank learns as if all `ranks` had its rows, and then sends its share of the change.
    """
    deltas, losses = np.empty_like(state), np.empty(len(rules))
    for model, rule in enumerate(rules):
        working, pair = _working(state, model), slice(2 * model, 2 * model + 2)
        _weigh_all(working, rule)
        losses[model] = _learn(batch, working, rule, intercept, float(ranks))
        deltas[:, pair] = (working[:, :2] - state[:, pair]) / ranks
    return deltas, losses


def _working(state: np.ndarray, model: int) -> np.ndarray:
    working = np.empty((len(state), 4))
    working[:, :2] = state[:, 2 * model : 2 * model + 2]
    return working


@inline
def _weight(z: float, root: float, rule: Rule) -> float:
    return (min(max(z, -rule.l1), rule.l1) - z) / ((BETA + root) * rule.inverse_rate + rule.l2)


@kernel
def _weigh_all(working: np.ndarray, rule: Rule) -> None:
    for feature in range(len(working)):
        working[feature, _ROOT] = root = np.sqrt(working[feature, _N])
        working[feature, _WEIGHT] = _weight(working[feature, _Z], root, rule)


@inline
def _update(working: np.ndarray, feature: Any, gradient: float, copies: float, rule: Rule) -> None:
    n = working[feature, _N] + copies * gradient * gradient
    root = np.sqrt(n)
    pull = (root - working[feature, _ROOT]) * rule.inverse_rate * working[feature, _WEIGHT]
    z = working[feature, _Z] + copies * gradient - pull
    working[feature, _Z], working[feature, _N] = z, n
    working[feature, _WEIGHT], working[feature, _ROOT] = _weight(z, root, rule), root


@kernel
def _learn(
    batch: Examples, working: np.ndarray, rule: Rule, intercept: bool, copies: float
) -> float:
    matrix, last, losses = batch.matrix, uint64(len(working) - 1), 0.0
    free = Rule(rule.loss, rule.positive, rule.inverse_rate, 0.0, 0.0)
    _update(working, last, 0.0, copies, free)
    for row, weight in enumerate(batch.weights):
        margin = working[last, _WEIGHT]
        for cell in cells_of(matrix, row):
            margin += value_at(matrix, cell) * working[column_at(matrix, row, cell), _WEIGHT]
        target = target_of(rule.loss, batch.targets[row], rule.positive)
        value, slope = value_and_slope(rule.loss, margin, target)
        losses += weight * value
        for cell in cells_of(matrix, row):
            gradient = weight * slope * value_at(matrix, cell)
            _update(working, column_at(matrix, row, cell), gradient, copies, rule)
        if intercept:
            _update(working, last, weight * slope, copies, free)
    return losses
