"""L-BFGS (Liu and Nocedal 1989), orthant-wise under an L1 penalty (Andrew and Gao 2007)."""

import math
from collections import deque
from collections.abc import Callable

import numpy as np

from hpcml.linear.objective import soft_threshold

MEMORY = 20  # pairs of a move and the change in the gradient
_WINDOW, _WINDOW_SHARE = 15, 0.1  # the last moves, over which the descent is judged
_SUFFICIENT = 1e-4  # of the decrease that the slope promises


class Search:
    """One minimisation, driven from outside: give `observe` the smooth part's value at `trial`.

    So several searches can share a pass over the data, and a snapshot can fall after any pass.
    """

    def __init__(self, start: np.ndarray, l1: np.ndarray | None, tolerance: float) -> None:
        self._l1, self._tolerance = l1, tolerance
        self.point = self.trial = start
        self.is_done = False
        self._gradient = self.slope = self._direction = np.zeros_like(start)
        self._step = 1.0
        self._values: list[float] = []
        self._pairs: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=MEMORY)

    def observe(self, value: float, gradient: np.ndarray) -> None:
        if self._l1 is not None:
            value += self._l1 @ abs(self.trial)
        move = self.trial - self.point
        promised = float(self.slope @ move)
        if not self._values or value <= self._values[-1] + _SUFFICIENT * promised:
            self._accept(value, gradient, move)
        elif -promised <= 1e-15 * self._values[-1]:  # rounding hides whatever is left
            self.is_done = not self._pairs
            self._pairs.clear()
            self._turn()
        else:  # to the least of the parabola, within bounds
            excess = value - self._values[-1] - promised
            self._step *= (
                min(max(-promised / (2 * excess), 1e-3), 0.5) if math.isfinite(excess) else 0.01
            )
        self._aim()
        if self.is_done:
            self._pairs.clear()

    def _accept(self, value: float, gradient: np.ndarray, move: np.ndarray) -> None:
        change = gradient - self._gradient
        if self._l1 is not None:
            change *= move != 0
        if (curvature := move @ change) > 0:
            self._pairs.append((move / curvature**0.5, change / curvature**0.5))
        self.point, self._gradient = self.trial, gradient
        self._values.append(value)
        self._turn()
        earlier = self._values[: -max(_WINDOW, int(_WINDOW_SHARE * len(self._values)))]
        has_stalled = bool(earlier) and earlier[-1] - value <= self._tolerance * value
        is_flat = self.slope @ self.slope <= self._tolerance**2 * value
        self.is_done = is_flat or has_stalled

    def _turn(self) -> None:
        self.slope, self._step = self._gradient, 1.0
        if self._l1 is not None:  # the steepest slope of the whole
            at_zero = soft_threshold(self._gradient, self._l1)
            self.slope = np.where(
                self.point, self._gradient + self._l1 * np.sign(self.point), at_zero
            )
        direction, factors = -self.slope, []
        for move, change in reversed(self._pairs):  # each pair has a product of one
            factors.append(move @ direction)
            direction -= factors[-1] * change
        if self._pairs:
            direction /= self._pairs[-1][1] @ self._pairs[-1][1]
        for move, change in self._pairs:
            direction += (factors.pop() - change @ direction) * move
        self._direction = direction

    def _aim(self) -> None:
        self.trial = self.point + self._step * self._direction
        if self._l1 is not None:
            orthant = np.where(self.point, self.point, -self.slope)
            self.trial[(self.trial * orthant <= 0) & (self._l1 > 0)] = 0

    def state(self) -> tuple[np.ndarray, np.ndarray]:
        """Vectors, and numbers."""
        vectors = [self.point, self._gradient, *(vector for pair in self._pairs for vector in pair)]
        return np.array(vectors), np.array([self.is_done, self._step, *self._values])

    def restore(self, vectors: np.ndarray, numbers: np.ndarray) -> None:
        # Copies, since a view would keep all the old pairs in memory beside the new.
        self.point, self._gradient, *pairs = (vector.copy() for vector in vectors)
        self._pairs.extend(zip(pairs[::2], pairs[1::2], strict=True))
        self._values.extend(numbers[2:].tolist())
        self._turn()
        self.is_done, self._step = bool(numbers[0]), float(numbers[1])
        self._aim()


def advance(
    searches: list[Search],
    evaluate: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]],
) -> bool:
    """One pass for all that are not done. `evaluate` takes their trials and their numbers."""
    models = np.flatnonzero([not search.is_done for search in searches])
    if len(models):
        values, gradients = evaluate(np.array([searches[i].trial for i in models]), models)
        for model, value, gradient in zip(models, values.tolist(), gradients, strict=True):
            searches[model].observe(value, gradient)
    return all(search.is_done for search in searches)
