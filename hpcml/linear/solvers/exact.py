"""Ridge regression by the normal equations."""

from functools import partial

import numpy as np

from hpcml.linear.settings import LinearSettings
from hpcml.linear.solvers.base import Solver
from hpcml.parallel.resources import blas_threads


class NormalEquations(Solver):
    """One Allreduce sums the rows' outer products, and serves every penalty."""

    @staticmethod
    def numbers_held(width: int, models: int, threads: int, settings: LinearSettings) -> int:
        """Each thread sums a matrix, and a singular one takes the most to solve."""
        matrices = max(7, 1 + 2 * threads)
        return Solver.numbers_held(width, models, threads, settings) + matrices * width**2

    def step(self, step: int) -> bool:
        objective, moments = self.objective, self.objective.moments
        scatter = objective.rows.scatter(moments, centred=objective.intercept) / moments.weight
        _, gradients = objective.losses(self.points, self.models)
        with blas_threads(objective.rows.threads):
            tasks = [partial(self._solve, scatter, gradients[i], i) for i in range(len(gradients))]
            self.points[:, :-1] = self.world.compute(tasks)
        self.world.agreed(self.points)
        return True

    def _solve(self, scatter: np.ndarray, gradient: np.ndarray, model: int) -> np.ndarray:
        units, l2 = self.objective.units[model, :-1], self.objective.l2[model, :-1]
        hessian = scatter * units * units[:, None]
        hessian[np.diag_indices_from(hessian)] += np.where(units, l2, 1)
        if l2[units > 0].min(initial=1) > 1e-13:
            return np.linalg.solve(hessian, -gradient[:-1])
        return np.linalg.pinv(hessian, 1e-14, hermitian=True) @ -gradient[:-1]
