"""The losses, and their gradients as integers, whose sums do not depend on the order of adding."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy import float32, int32, int64, uint32, uint64

from hpcml.kernels.compile import inline, kernel
from hpcml.kernels.elementary import decay, sigmoid, softplus
from hpcml.parallel.ownership import shares_of
from hpcml.parallel.world import World

SQUARED, LOGISTIC, SOFTMAX = range(3)
_BLOCK = 512
_FULL = range(2**28, 2**31 - 2**24)  # the sum of all rows' magnitudes
_LARGEST = float32(2**31 - 2**10)
_MOST_SHIFT = 100


def probabilities(scores: np.ndarray) -> np.ndarray:
    """From [outputs, rows] to [rows, classes]. One output is the second class's log odds."""
    scores = np.vstack([np.zeros_like(scores), scores]) if len(scores) == 1 else scores
    odds = np.exp(scores - scores.max(axis=0))
    return (odds / odds.sum(axis=0)).T


def row_losses(loss: int, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The squared error, or the log loss. `scores` is [outputs, rows]."""
    losses = np.empty(len(targets))
    _row_losses(loss, scores, targets, losses)
    return losses


@kernel
def _row_losses(loss: int, scores: np.ndarray, targets: np.ndarray, losses: np.ndarray) -> None:
    if loss == SQUARED:
        for row in range(len(losses)):
            losses[row] = (np.float64(scores[0, row]) - targets[row]) ** 2
    elif loss == LOGISTIC:
        for row in range(len(losses)):
            losses[row] = softplus((1 - 2 * np.float64(targets[row])) * scores[0, row])
    else:
        for row in range(len(losses)):
            top, odds = -np.inf, 0.0
            for own in scores:
                top = max(top, own[row])
            for own in scores:
                odds += decay(own[row] - top)
            losses[row] = np.log(odds) + top - scores[int(targets[row]), row]


def exact_sum(values: np.ndarray, world: World) -> float:
    """Collective, and the same however the values are divided: in two digits of fixed point."""
    [largest] = world.max(np.array([abs(values).max(initial=0)], np.float64))
    shift = 30 - math.frexp(largest)[1]
    low, high = np.modf(np.ldexp(values, shift, dtype=np.float64))
    sums = world.sum(np.array([high.astype(int64).sum(), (low * 2**30).astype(int64).sum()]))
    return math.ldexp(int(sums[0]) + int(sums[1]) / 2**30, -shift)


class Labelled(NamedTuple):
    """The rows that a rank trains on."""

    numbers: np.ndarray  # uint32: their places in the input
    targets: np.ndarray  # float32: the class, or the label less the mean
    weights: np.ndarray  # float32; empty if all are one
    scores: np.ndarray  # float32 [outputs, rows]


class Gradients:
    """Each row's gradient and hessian in one int64, rounded up or down at random, without bias.

    They are scaled by powers of two, so that all rows' magnitudes nearly fill 31 bits. A scale that
    turns out not to fit is mended, and the pass is done again.
    """

    def __init__(
        self, loss: int, rows: Labelled, sharers: World, world: World, threads: int
    ) -> None:
        """`sharers` are the ranks that divide the rows."""
        self._loss, self._rows, self._sharers, self._world = loss, rows, sharers, world
        size = len(rows.targets)
        self.packed = np.empty(size, int64)
        self.shifts = np.full((len(rows.scores), 2), 10)  # of each output's gradient and hessian
        self._normalisers = np.empty((2, size if loss == SOFTMAX else 0), float32)
        self._parts = [(part.start, part.stop) for part in shares_of(range(size), threads)]

    def start_round(self) -> None:
        if self._loss == SOFTMAX:
            self._on_threads(partial(_normalise, self._rows.scores, *self._normalisers))

    def compute(self, output: int, key: int) -> None:
        """Collective."""
        while True:
            scales = np.ldexp(float32(1), self.shifts[output])
            pack = partial(
                _pack,
                self._loss,
                self._rows,
                output,
                self._normalisers,
                scales,
                uint32(key % 2**32),
                self.packed,
            )
            sums = self._on_threads(lambda *part: pack(np.empty((2, _BLOCK), float32), *part))  # noqa: B023
            before = self.shifts[output].copy()
            for i, total in enumerate(self._sharers.sum(np.sum(sums, axis=0)).tolist()):
                if total not in _FULL:
                    self.shifts[output, i] = min(before[i] + 30 - total.bit_length(), _MOST_SHIFT)
            if (self.shifts[output] == before).all():
                return

    def _on_threads(self, task: Any) -> list[Any]:
        return self._world.compute([partial(task, *part) for part in self._parts], len(self._parts))


@kernel
def _normalise(
    scores: np.ndarray, tops: np.ndarray, sums: np.ndarray, begin: int, end: int
) -> None:
    for row in range(uint64(begin), uint64(end)):
        tops[row], sums[row] = scores[0, row], 0
    for own in scores:
        for row in range(uint64(begin), uint64(end)):
            tops[row] = max(tops[row], own[row])
    for own in scores:
        for row in range(uint64(begin), uint64(end)):
            sums[row] += decay(np.float64(own[row] - tops[row]))


@inline
def _derive(
    loss: int,
    rows: Labelled,
    output: int,
    normalisers: np.ndarray,
    first: Any,
    size: Any,
    out: np.ndarray,
) -> None:
    scores, targets, gradients, hessians = rows.scores[output], rows.targets, out[0], out[1]
    if loss == SQUARED:
        for i in range(size):
            gradients[i], hessians[i] = scores[first + i] - targets[first + i], 1
    elif loss == LOGISTIC:
        for i in range(size):
            chance = sigmoid(np.float64(scores[first + i]))
            gradients[i], hessians[i] = chance - targets[first + i], chance * (1 - chance)
    else:
        factor = len(rows.scores) / (len(rows.scores) - 1)
        tops = normalisers[0]
        sums = normalisers[1]
        for i in range(size):
            chance = decay(np.float64(scores[first + i] - tops[first + i])) / sums[first + i]
            gradients[i] = chance - (targets[first + i] == output)
            hessians[i] = factor * chance * (1 - chance)
    for i in range(size if len(rows.weights) else uint64(0)):
        gradients[i] *= rows.weights[first + i]
        hessians[i] *= rows.weights[first + i]


@inline
def _rounded(value: Any, noise: Any) -> Any:
    """With 16 bits of noise."""
    value = min(max(value, -_LARGEST), _LARGEST)
    return int32(np.floor(value + float32(int32(noise)) * float32(2**-16)))


@kernel
def _pack(
    loss: int,
    rows: Labelled,
    output: int,
    normalisers: np.ndarray,
    scales: np.ndarray,
    key: Any,
    packed: np.ndarray,
    space: np.ndarray,
    begin: int,
    end: int,
) -> tuple[int, int]:
    """Returns the sums of the magnitudes."""
    all_gradients = all_hessians = 0
    gradients, hessians, gradient_scale, hessian_scale = space[0], space[1], scales[0], scales[1]
    for first in range(uint64(begin), uint64(end), uint64(_BLOCK)):
        size = min(uint64(_BLOCK), uint64(end) - first)
        _derive(loss, rows, output, normalisers, first, size, space)
        for i in range(size):
            noise = uint32(rows.numbers[first + i] * uint32(0x9E3779B1) + key)
            noise = uint32(uint32(noise ^ noise >> uint32(15)) * uint32(0x85EBCA6B))
            gradient = _rounded(gradients[i] * gradient_scale, noise >> uint32(16))
            hessian = _rounded(hessians[i] * hessian_scale, noise & uint32(0xFFFF))
            packed[first + i] = (int64(gradient) << 32) + hessian
            all_gradients += abs(gradient)
            all_hessians += hessian
    return all_gradients, all_hessians
