"""How much of a rank's change to a row counts, when all ranks have changed it at once.

Changes that each went a little way should add up. Changes that each went all the way to where the
row settles should be averaged, or their sum overshoots and diverges. Which it is depends on the
direction: the loss is steep along the few that the other side's vectors share, and flat along the
rest. So each direction gets its own factor, from how far the row has settled along it:

    settled = pairs * learning rate * curvature
    factor = (2 + settled) / (2 + ranks * settled)
"""

import numpy as np
from numpy import float32

from hpcml.kernels.compile import inline, kernel
from hpcml.kernels.vector import LANES, keep_rolled, load, splat, store, total

_STEEP_DIRECTIONS = 16
_NEGLIGIBLE = 0.03  # a difference between factors


class Merger:
    """It tracks the steep directions of both sides: the contexts' rows and the centres'."""

    def __init__(self, dim: int, columns: int, ranks: int) -> None:
        self._ranks, steep = ranks, min(_STEEP_DIRECTIONS, dim)
        self._directions = np.zeros((2, steep, columns), float32)
        self._directions[:] = np.eye(steep, columns)
        self._curvatures = np.zeros((2, steep), float32)

    def follow(self, samples: np.ndarray, variance: float) -> None:
        """One step of subspace iteration. `samples` is [side, rows, columns], drawn by their use.

        `variance` is the mean squared error of a target, which estimates the sigmoid's slope.
        """
        for side, partners in enumerate(
            np.nan_to_num(samples[::-1, :, : self._directions.shape[2]])
        ):
            image = partners.T @ (partners @ self._directions[side].T)
            basis, triangle = np.linalg.qr(image + 1e-12 * self._directions[side].T)
            self._directions[side] = basis.T
            self._curvatures[side] = variance * abs(triangle.diagonal()) / len(partners)

    def damp(self, deltas: np.ndarray, sides: np.ndarray, efforts: np.ndarray) -> None:
        """In place. A row's effort is its pairs times the learning rate."""
        _damp(
            deltas,
            sides,
            efforts,
            self._directions,
            self._curvatures,
            float32(self._ranks),
            np.empty(_STEEP_DIRECTIONS, float32),
        )


@inline
def _factor(settled: float32, ranks: float32) -> float32:
    return (float32(2) + settled) / (float32(2) + ranks * settled)


@kernel
def _damp(
    deltas: np.ndarray,
    sides: np.ndarray,
    efforts: np.ndarray,
    directions: np.ndarray,
    curvatures: np.ndarray,
    ranks: float32,
    changes: np.ndarray,
) -> None:
    """The flat directions are all taken to be as steep as the last of the steep ones."""
    for row, delta in enumerate(deltas):
        own, steepness = directions[sides[row]], curvatures[sides[row]]
        flat = _factor(efforts[row] * steepness[-1], ranks)
        steep = 0
        for index in range(len(own)):
            excess = _factor(efforts[row] * steepness[index], ranks) - flat
            if excess > -_NEGLIGIBLE * flat:  # as for most rows, which are rare words
                break
            direction, sums = own[index], splat(float32(0), LANES)
            for column in range(0, len(direction), LANES):
                keep_rolled()
                sums += load(delta, column, LANES) * load(direction, column, LANES)
            changes[index], steep = total(sums) * excess, index + 1
        for column in range(0, len(delta), LANES):
            damped = load(delta, column, LANES) * flat
            for each in range(steep if column < own.shape[1] else 0):
                keep_rolled()
                damped += load(own[each], column, LANES) * changes[each]
            store(delta, column, damped)
