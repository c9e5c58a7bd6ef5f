"""Consensus ADMM. A step is some passes of L-BFGS on each rank's own rows, and one merge."""

from functools import partial

import numpy as np

from hpcml.linear.quasi_newton import MEMORY, Search, advance
from hpcml.linear.settings import LinearSettings
from hpcml.linear.solvers.base import Solver
from hpcml.parallel.consensus import Admm, average
from hpcml.runs.snapshots import Snapshot, Stream, replicated

_FIRST_RHO = 0.1  # beside curvatures of about one
_BALANCING_STEPS = 200  # the method is known to converge only once rho stays put


class ConsensusAdmm(Solver):
    @staticmethod
    def numbers_held(width: int, models: int, threads: int, settings: LinearSettings) -> int:
        vectors = 8 + 2 * min(MEMORY, settings.local_steps)
        return Solver.numbers_held(width, models, threads, settings) + vectors * width * models

    def prepare(self) -> None:
        self._own = self.points.copy()
        self._admms = [
            Admm(point, _FIRST_RHO, self.objective.share, self.world) for point in self.points
        ]
        self._scales = self.objective.values(self.points)

    def step(self, step: int) -> bool:
        searches = [Search(own, None, 0) for own in self._own]
        for _ in range(self.settings.local_steps + 1):
            if advance(searches, self._own_problem):
                break
        self._own, slopes = np.array([search.point for search in searches]), []
        unsolved = np.array([search.slope @ search.slope for search in searches])
        unsolved = average(unsolved, self.objective.share, self.world) ** 0.5
        for model, admm in enumerate(self._admms):
            residuals = admm.merge(self._own[model], partial(self.objective.shrink, models=model))
            slopes.append(max(*residuals, unsolved[model]))
            if step <= _BALANCING_STEPS:
                admm.balance(residuals)
        self.points = np.array([admm.consensus for admm in self._admms])
        if self.is_flat(np.array(slopes), self._scales):  # which were those of an earlier point
            self._scales = self.objective.values(self.points)
        return self.is_flat(np.array(slopes), self._scales)

    def _own_problem(self, trials: np.ndarray, models: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        losses, gradients = self.objective.own_losses(trials, models)
        offsets = trials - [self._admms[model].anchor for model in models]
        pull = offsets * [[self._admms[model].rho] for model in models]
        return losses + np.vecdot(pull, offsets) / 2, gradients + pull

    def state(self) -> dict[str, Stream]:
        own = np.array([[self._own, [admm.dual for admm in self._admms]]])
        rhos = np.array([admm.rho for admm in self._admms])
        return super().state() | replicated({"rhos": rhos}, self.world) | {"own": Stream.of(own)}

    def restore(self, snapshot: Snapshot) -> None:
        """A dual belongs to a rank's rows, so on another number of ranks it starts anew."""
        super().restore(snapshot)
        self._own, duals, rank = self.points.copy(), self.objective.zeros(), self.world.rank
        if snapshot.ranks == self.world.size:
            [(self._own, duals)] = snapshot.read("own", rank, rank + 1)
        for admm, *saved in zip(
            self._admms, self.points, duals, snapshot.read("rhos"), strict=True
        ):
            admm.consensus, admm.dual, admm.rho = saved
