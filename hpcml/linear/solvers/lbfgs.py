"""L-BFGS on the whole objective. A step is one pass, and one Allreduce of the gradients."""

import numpy as np

from hpcml.linear.quasi_newton import MEMORY, Search, advance
from hpcml.linear.settings import LinearSettings
from hpcml.linear.solvers.base import Solver
from hpcml.runs.snapshots import Snapshot, Stream, replicated


class Lbfgs(Solver):
    @staticmethod
    def numbers_held(width: int, models: int, threads: int, settings: LinearSettings) -> int:
        """A pair is two vectors, and a snapshot copies them."""
        vectors = 4 + 4 * min(MEMORY, settings.steps)
        return Solver.numbers_held(width, models, threads, settings) + vectors * width * models

    def prepare(self) -> None:
        self._searches = [
            Search(point, l1 if l1.any() else None, self.settings.tolerance)
            for point, l1 in zip(self.points, self.objective.l1, strict=True)
        ]

    def step(self, step: int) -> bool:
        are_done = advance(self._searches, self._smooth_part)
        self.points = np.array([search.point for search in self._searches])
        return are_done

    def _smooth_part(self, trials: np.ndarray, models: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        losses, gradients = self.objective.losses(trials, models)
        pull = self.objective.l2[models] * trials
        return losses + np.vecdot(pull, trials) / 2, gradients + pull

    def state(self) -> dict[str, Stream]:
        arrays = {}
        for model, search in enumerate(self._searches):
            arrays[f"vectors_{model}"], arrays[f"numbers_{model}"] = search.state()
        return replicated(arrays, self.world)

    def restore(self, snapshot: Snapshot) -> None:
        for model, search in enumerate(self._searches):
            search.restore(snapshot.read(f"vectors_{model}"), snapshot.read(f"numbers_{model}"))
