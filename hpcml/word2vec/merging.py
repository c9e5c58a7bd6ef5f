"""How much of a change to a row counts, when several ranks or threads have changed it at once.

Changes that each went a little way should add up. Changes that each went all the way to where the
row settles should be averaged, or their sum overshoots and diverges. Which it is depends on the
direction: the loss is steep along the few that the other side's vectors share, and flat along the
rest. So each direction gets its own factor, from how far the row has settled along it:

    settled = pairs * learning rate * curvature
    factor = (2 + settled) / (2 + workers * settled)
"""

import numpy as np
from numpy import float32

from hpcml.kernels.compile import inline, kernel
from hpcml.kernels.vector import LANES, keep_rolled, load, splat, store, total
from hpcml.word2vec.skipgram import Block

_STEEP_DIRECTIONS, _SAMPLED_ROWS = 16, 256
_NEGLIGIBLE = 0.03  # a difference between factors


class Merger:
    """It tracks the steep directions of both sides: the contexts' rows and the centres'.

    `uses` is [1 + senses, words]: in how many pairs each of the block's rows is.
    """

    def __init__(self, block: Block, uses: np.ndarray, dim: int, workers: int) -> None:
        self._rows, self._n_words, self._workers = block.rows, uses.shape[1], float32(workers)
        steep = min(_STEEP_DIRECTIONS, dim)
        self._directions = np.tile(np.eye(steep, block.columns, dtype=float32), (2, 1, 1))
        self._curvatures = np.zeros((2, steep), float32)
        contexts, centres = _sample(uses[:1]), self._n_words + _sample(uses[1:])
        self._partners = block.places.flat[np.array([centres, contexts])]

    def follow(self, variance: float) -> None:
        """Some subspace iteration. A target's mean squared error estimates the sigmoid's slope."""
        samples = np.nan_to_num(self._rows[self._partners, : self._directions.shape[2]])
        for side, partners in enumerate(samples):
            for _ in range(1 if self._curvatures[side].any() else 3):
                image = partners.T @ (partners @ self._directions[side].T)
                basis, triangle = np.linalg.qr(image + 1e-12 * self._directions[side].T)
                self._directions[side] = basis.T
            self._curvatures[side] = variance * abs(triangle.diagonal()) / len(partners)

    def damp(self, deltas: np.ndarray, keys: np.ndarray, efforts: np.ndarray) -> None:
        """In place. A row's effort is its pairs times the learning rate."""
        sides, room = (keys >= self._n_words).view(np.uint8), np.empty(_STEEP_DIRECTIONS, float32)
        _damp(deltas, sides, efforts, self._directions, self._curvatures, self._workers, room)


def _sample(weights: np.ndarray) -> np.ndarray:
    """Flat indices, evenly by weight."""
    ends = weights.cumsum(dtype=float)
    return np.searchsorted(ends, (np.arange(_SAMPLED_ROWS) + 0.5) / _SAMPLED_ROWS * ends[-1])


@inline
def _factor(settled: float32, workers: float32) -> float32:
    return (float32(2) + settled) / (float32(2) + workers * settled)


@kernel
def _damp(
    deltas: np.ndarray,
    sides: np.ndarray,
    efforts: np.ndarray,
    directions: np.ndarray,
    curvatures: np.ndarray,
    workers: float32,
    changes: np.ndarray,
) -> None:
    """The flat directions are all taken to be as steep as the last of the steep ones."""
    for row, delta in enumerate(deltas):
        own, steepness = directions[sides[row]], curvatures[sides[row]]
        flat = _factor(efforts[row] * steepness[-1], workers)
        steep = 0
        for index in range(len(own)):
            excess = _factor(efforts[row] * steepness[index], workers) - flat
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
