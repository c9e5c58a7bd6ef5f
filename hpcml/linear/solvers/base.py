"""What a solver is."""

import numpy as np

from hpcml.linear.objective import Objective
from hpcml.linear.settings import LinearSettings
from hpcml.runs.snapshots import Snapshot, Stream, replicated


class Solver:
    """All its calls are collective, and leave the same `points` on every rank."""

    def __init__(self, objective: Objective, settings: LinearSettings) -> None:
        self.objective, self.settings, self.world = objective, settings, objective.world
        self.points = objective.zeros()
        self.models = np.arange(len(self.points))
        self.prepare()

    @staticmethod
    def numbers_held(width: int, models: int, threads: int, settings: LinearSettings) -> int:
        """The most float64 values at any time, with the columns' moments."""
        return ((14 + threads) * models + 6 + 4 * threads) * width

    def prepare(self) -> None:
        pass

    def step(self, step: int) -> bool:
        """True once all models are at their optimum."""
        raise NotImplementedError

    def state(self) -> dict[str, Stream]:
        return replicated({"points": self.points}, self.world)

    def restore(self, snapshot: Snapshot) -> None:
        self.points = snapshot.read("points")

    def is_flat(self, slopes: np.ndarray, values: np.ndarray) -> bool:
        """The gap is slope^2 / 2 over the least curvature, which is taken to be 1e-4."""
        return bool((slopes**2 <= 2e-4 * self.settings.tolerance * values).all())
