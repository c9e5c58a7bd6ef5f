"""Merging ranks' own copies of a small model: by averaging, and by ADMM (Boyd et al. 2011).

A rank's `share` is its part of all the data. Each merge is collective: one Allreduce of the model.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hpcml.parallel.world import World

_IMBALANCE = 3  # between the residuals, at which rho changes


def average(values: np.ndarray, share: float, world: World) -> np.ndarray:
    return world.sum(share * values)


class Residuals(NamedTuple):
    """Both in the units of a gradient, and both zero at the optimum."""

    primal: float  # how far the ranks are from agreeing
    dual: float  # how far the consensus has just moved


class Admm:
    """Each rank minimises its own mean loss plus rho / 2 |w - anchor|^2, and then all merge."""

    def __init__(self, consensus: np.ndarray, rho: float, share: float, world: World) -> None:
        self.consensus, self.rho = consensus, rho
        self.dual = np.zeros_like(consensus)  # lambda / rho
        self.share, self._world = share, world

    @property
    def anchor(self) -> np.ndarray:
        return self.consensus - self.dual

    def merge(
        self, own: np.ndarray, shrink: Callable[[np.ndarray, float], np.ndarray] | None = None
    ) -> Residuals:
        """`shrink(point, step)` is the proximal map of a penalty on the consensus."""
        before, mean = self.consensus, average(own + self.dual, self.share, self._world)
        self.consensus = shrink(mean, 1 / self.rho) if shrink else mean
        gap, move = own - self.consensus, self.consensus - before
        self.dual += gap
        [disagreement] = average(np.array([gap @ gap]), self.share, self._world)
        return Residuals(self.rho * disagreement**0.5, self.rho * float(move @ move) ** 0.5)

    def balance(self, residuals: Residuals) -> None:
        """A greater rho pulls the ranks together, and a smaller one lets the consensus move."""
        too_loose = residuals.primal > _IMBALANCE * residuals.dual
        too_tight = residuals.dual > _IMBALANCE * residuals.primal
        factor = 2.0 if too_loose else 0.5 if too_tight and self.rho > 1e-8 else 1.0
        self.rho, self.dual = self.rho * factor, self.dual / factor
